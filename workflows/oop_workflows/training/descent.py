"""The training loop: seeded, checkpointed, on a GPU if there is one."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import torch
from torch.utils.data import DataLoader

from oop_workflows.training.batches import Batch, Views
from oop_workflows.training.losses import losses
from oop_workflows.training.network import Model
from oop_workflows.training.views import Photo

_SECONDS_A_CHECKPOINT = 60


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def descend(
    model: Model,
    photos: Sequence[Photo],
    recipe: Recipe,
    checkpoint: Path,
    report: Callable[[int, dict[str, float]], None],
) -> None:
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
    for step, batch in enumerate(loader, done + 1):
        torch.manual_seed(recipe.seed * recipe.steps + step)
        for group in optimiser.param_groups:
            group["lr"] = recipe.learning_rate * group["pace"] * _rate(step / recipe.steps)
        terms = backpropagate(batch)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        # The fused optimiser skips a step whose gradient is not finite, without waiting for the device.
        optimiser.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        optimiser.step()
        if step % 10 == 0 or step == recipe.steps:
            report(step, {name: term.item() for name, term in terms.items()} | {"gradient": norm.item()})
        if time.monotonic() - saved > _SECONDS_A_CHECKPOINT or step == recipe.steps:
            unfinished = checkpoint.with_name(f".{checkpoint.name}")
            torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "done": step}, unfinished)
            unfinished.replace(checkpoint)
            saved = time.monotonic()
    model.cpu().eval()


def _backpropagate(model: Model, batch: Batch) -> dict[str, torch.Tensor]:
    model.zero_grad()
    terms = losses(model, batch)
    torch.stack(list(terms.values())).sum().backward()
    return {name: term.detach() for name, term in terms.items()}


class _Replay:
    """`_backpropagate` as a CUDA graph, because launching its thousands of small kernels takes longer than they run."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph = model, torch.cuda.CUDAGraph()
        self.batch: Batch | None = None

    def __call__(self, batch: Batch) -> dict[str, torch.Tensor]:
        if self.batch is None:
            self.batch, stream = Batch(*(field.cuda() for field in batch)), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                _backpropagate(self.model, self.batch)  # cuDNN chooses its algorithms on a first call
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.terms = _backpropagate(self.model, self.batch)
        for field, new in zip(self.batch, batch, strict=True):
            field.copy_(new, non_blocking=True)
        self.graph.replay()
        return self.terms


def _optimiser(model: Model) -> torch.optim.AdamW:
    """The backbone learns more slowly, so that it keeps what it knows of objects that the labels lack."""
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault((0.3 if "backbone" in name else 1.0, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    settings = [{"params": params, "pace": pace, "weight_decay": decay} for (pace, decay), params in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.98), fused=True)


def _rate(progress: float) -> float:
    return min(progress / 0.03, 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
