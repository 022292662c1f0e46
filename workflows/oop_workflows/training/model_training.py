"""Decide which parts of a model are trained and what becomes of its density, and train it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from oop_kernels.learned.model import ModelFile
from oop_workflows.training.frozen_backbone import FrozenBackbone
from oop_workflows.training.hyperparameters import Hyperparameters
from oop_workflows.training.network import KeptDensity, Model
from oop_workflows.training.onnx_export import export_model, has_density, import_model
from oop_workflows.training.photo_store import PhotoStore
from oop_workflows.training.train_result import LEAST_SMALL_OBJECTS, LEAST_VIEWS, Density
from oop_workflows.training.training_loop import Backbone, best_device, optimise, seeded_torch
from oop_workflows.training.view_targets import ViewStream

# Raise it when the same photos and hyperparameters come to train differently, so that old checkpoints are not resumed.
_CHECKPOINT_VERSION = 3


def train_model(
    start: ModelFile | None,
    sets: Sequence[PhotoStore],
    shares: Sequence[float],
    plan: Hyperparameters,
    *,
    trained_on: str,
    checkpoints: Path,
    progress: bool,
) -> tuple[ModelFile, Density]:
    """Train from `start`, or from the ImageNet backbone if it is None. The result is not calibrated."""
    views = ViewStream(sets, shares, plan.seed)
    had_density = start is not None and has_density(start)
    small_objects = sum(photos.small_objects for photos in sets)
    if had_density and not plan.train_backbone:
        density = Density.KEPT
    elif plan.steps_for(views.photos) * plan.batch_size >= LEAST_VIEWS and small_objects >= LEAST_SMALL_OBJECTS:
        density = Density.LEARNED
    else:
        density = Density.NONE

    # The checkpoint's name is a hash of all inputs to training, so a changed command never resumes another's work.
    name = hashlib.sha256(repr((_CHECKPOINT_VERSION, plan, shares, [one.digest.digest() for one in sets])).encode())
    name.update(start.network + start.ranker + start.head.tobytes() if start else b"")
    with seeded_torch(plan.seed):
        model = import_model(start) if start else Model(pretrained=True)
        if density == Density.LEARNED and (model.kept_density or not had_density):
            model.maps.reset_density()
        # Fine-tuning on a narrow set makes the trained layers forget the density, even with a loss that ties it to its
        # starting values. So a frozen copy of those layers computes it.
        model.kept_density = (model.kept_density or KeptDensity(model.maps)) if density == Density.KEPT else None
        model.train()
        backbone: Backbone = model.maps.features
        if start and not plan.train_backbone:
            model.freeze_backbone()
            if best_device().type == "cpu":
                backbone = FrozenBackbone(start)
        checkpoint = checkpoints / f"{name.hexdigest()[:16]}.pt"
        optimise(model, backbone, views, density == Density.LEARNED, plan, checkpoint, progress)
    return export_model(model, trained_on, with_density=density != Density.NONE), density
