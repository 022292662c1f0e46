"""The training loop: seeded, checkpointed, on a GPU if there is one."""

import io
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import llvmlite.binding as llvm
import torch
from torch.utils.data import DataLoader

from oop_dist.executors.progress import Progress
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_workflows.training.hyperparameters import Hyperparameters
from oop_workflows.training.losses import losses
from oop_workflows.training.network import Model
from oop_workflows.training.view_targets import Batch, ViewStream

Backbone = Callable[[torch.Tensor], list[torch.Tensor]]

_SECONDS_A_CHECKPOINT = 60
# Without these instructions, bfloat16 is slower than float32.
_CPU_HAS_BFLOAT16 = llvm.get_host_cpu_features().get("avx512bf16", False)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed PyTorch and allow its fast GPU routines, and restore the caller's settings afterwards."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.benchmark, matmul.allow_tf32
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        cudnn.benchmark = matmul.allow_tf32 = True
        try:
            yield
        finally:
            cudnn.benchmark, matmul.allow_tf32 = before


def optimise(
    model: Model,
    backbone: Backbone,
    views: ViewStream,
    with_density: bool,
    plan: Hyperparameters,
    checkpoint: Path,
    progress: bool,
) -> None:
    """Train `model` in place, resuming from `checkpoint` if it exists. Call it within `seeded_torch`."""
    device, steps = best_device(), plan.steps_for(views.photos)
    model.to(device).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(model)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
    workers = max(len(os.sched_getaffinity(0)) - 2, 0) if device.type == "cuda" else 0
    loader: DataLoader[Batch] = DataLoader(
        views,  # type: ignore[arg-type]
        plan.batch_size,
        sampler=range(done * plan.batch_size, steps * plan.batch_size),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # they share the open file of photos
        pin_memory=device.type == "cuda",
        worker_init_fn=lambda _: cv2.setNumThreads(0),
    )
    backpropagate: Callable[[Batch], None] = partial(_backpropagate, model, backbone, with_density)
    if device.type == "cuda":
        backpropagate = _Replay(backpropagate)
    saved = time.monotonic()
    with Progress("Training", steps - done, progress) as bar:
        for step, batch in enumerate(loader, done + 1):
            torch.manual_seed(plan.seed * steps + step)
            for group in optimiser.param_groups:
                group["lr"] = plan.learning_rate * group["pace"] * _schedule(step / steps)
            # A CUDA graph needs the same shapes in every step.
            backpropagate(batch if device.type == "cuda" else batch.without_spare_rows())
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            # The fused optimiser skips a step whose gradient is not finite, without waiting for the device.
            optimiser.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            optimiser.step()
            if time.monotonic() - saved > _SECONDS_A_CHECKPOINT or step == steps:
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


def _backpropagate(model: Model, backbone: Backbone, with_density: bool, batch: Batch) -> None:
    model.zero_grad()
    is_reduced = batch.rgb.is_cuda or _CPU_HAS_BFLOAT16
    with torch.autocast(batch.rgb.device.type, torch.bfloat16, enabled=is_reduced, cache_enabled=False):
        maps = model.maps.from_features(backbone(batch.rgb))
    torch.stack(list(losses(model, maps, batch, with_density).values())).sum().backward()


class _Replay:
    """`_backpropagate` as a CUDA graph, because launching its thousands of small kernels takes longer than they run."""

    def __init__(self, backpropagate: Callable[[Batch], None]) -> None:
        self.backpropagate, self.graph = backpropagate, torch.cuda.CUDAGraph()
        self.batch: Batch | None = None

    def __call__(self, batch: Batch) -> None:
        if self.batch is None:
            self.batch, stream = Batch(*(field.cuda() for field in batch)), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                self.backpropagate(self.batch)  # cuDNN chooses its algorithms on a first call
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.backpropagate(self.batch)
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


def _schedule(progress: float) -> float:
    """The share of the peak learning rate: a short linear warm-up, then a cosine decay."""
    return min(progress / 0.03, 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
