"""The training loop: seeded, checkpointed, on a GPU if there is one."""

import io
import math
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import torch
from torch.utils.data import DataLoader

from oop_dist.executors.progress import Progress
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_workflows.training.batches import Batch, Views
from oop_workflows.training.losses import losses
from oop_workflows.training.network import Model
from oop_workflows.training.recipe import Recipe
from oop_workflows.training.views import Photo

_SECONDS_A_CHECKPOINT = 60


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fresh_model(seed: int) -> Model:
    torch.manual_seed(seed)
    return Model(pretrained=True)


def descend(model: Model, photos: Sequence[Photo], recipe: Recipe, checkpoint: Path, progress: bool) -> None:
    """Train `model` in place, going on from `checkpoint` if it exists."""
    device = best_device()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    model.to(device).to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = _optimiser(model)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
    loader = DataLoader(
        Views(photos, recipe.seed),
        recipe.batch_size,
        sampler=range(done * recipe.batch_size, recipe.steps * recipe.batch_size),
        num_workers=max(len(os.sched_getaffinity(0)) - 2, 0) if device.type == "cuda" else 0,
        pin_memory=device.type == "cuda",
        worker_init_fn=lambda _: cv2.setNumThreads(0),
    )
    backpropagate = _Replay(model) if device.type == "cuda" else partial(_backpropagate, model)
    saved = time.monotonic()
    with Progress("Training", recipe.steps - done, progress) as bar:
        for step, batch in enumerate(loader, done + 1):
            torch.manual_seed(recipe.seed * recipe.steps + step)
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * group["pace"] * _rate(step / recipe.steps)
            backpropagate(batch)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            # The fused optimiser skips a step whose gradient is not finite, without waiting for the device.
            optimiser.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            optimiser.step()
            if time.monotonic() - saved > _SECONDS_A_CHECKPOINT or step == recipe.steps:
                _save(model, optimiser, step, checkpoint)
                saved = time.monotonic()
            bar.advance()
    model.cpu().eval()


def _save(model: Model, optimiser: torch.optim.AdamW, step: int, checkpoint: Path) -> None:
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise OopError("Training diverged; try a lower --learning-rate.")
    content = io.BytesIO()
    torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "done": step}, content)
    Storage().write(str(checkpoint), content.getvalue())


def _backpropagate(model: Model, batch: Batch) -> None:
    model.zero_grad()
    torch.stack(list(losses(model, batch).values())).sum().backward()


class _Replay:
    """`_backpropagate` as a CUDA graph, because launching its thousands of small kernels takes longer than they run."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph = model, torch.cuda.CUDAGraph()
        self.batch: Batch | None = None

    def __call__(self, batch: Batch) -> None:
        if self.batch is None:
            self.batch, stream = Batch(*(field.cuda() for field in batch)), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                _backpropagate(self.model, self.batch)  # cuDNN chooses its algorithms on a first call
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                _backpropagate(self.model, self.batch)
        for field, new in zip(self.batch, batch, strict=True):
            field.copy_(new, non_blocking=True)
        self.graph.replay()


def _optimiser(model: Model) -> torch.optim.AdamW:
    """The backbone learns more slowly, so that it keeps what it knows of objects that the labels lack."""
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault((0.3 if "backbone" in name else 1.0, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    settings = [{"params": params, "pace": pace, "weight_decay": decay} for (pace, decay), params in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.98), fused=True)


def _rate(progress: float) -> float:
    return min(progress / 0.03, 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
