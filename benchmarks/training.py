"""How well `oop train` finds a user's own objects, by the protocol of `benchmarks.fitting`. It needs the train extra.

    python -m benchmarks.training DATA [--images 20] [OPTIONS OF oop train]

The time is that of the whole command on one thread, with its imports and its worker.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fitting import COMPLETE_SETS, Detector, Labelled, complete_tasks, write_labels
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Proposer, Settings

_OOP = (sys.executable, "-c", "from oop_workflows.cli import main; main()")


def trained(options: Sequence[str], marked: Sequence[Labelled], images: Sequence[Labelled], examples: bool) -> Detector:
    with tempfile.TemporaryDirectory() as scratch:
        labels, model = write_labels(marked, Path(scratch)), Path(scratch, "model.npz")
        command = [*_OOP, "train", *(one.path for one in images), "--gt", labels, "-o", model, "--workers", "1"]
        start = os.times()
        subprocess.run([*command, "--checkpoints", scratch, "--quiet", *options], check=True, stdout=sys.stderr)
        end = os.times()
        settings = Settings(model=model.read_bytes())
    seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return Detector(Proposer(settings), settings.describe()["detector"]["threshold"], seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=COMPLETE_SETS)
    parser.add_argument("--images", type=int, default=20, help="the number of labelled images")
    parser.add_argument("--splits", type=int, default=3, help="the number of shuffles")
    parser.add_argument("--limit", type=int, default=1000, help="measure on at most so many images")
    arguments, options = parser.parse_known_args()
    configure_worker()
    print("| Set | AP | Its range | Best F1 | F1 | Corrections an object | Right class | CPU s |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in arguments.sets:
        learner, folder = partial(trained, options), arguments.data / name
        rows = np.array(list(complete_tasks(learner, folder, arguments.images, arguments.splits, arguments.limit)))
        ap, *others, seconds = rows.mean(0)
        spread = f"{rows[:, 0].min():.2f} to {rows[:, 0].max():.2f}"
        cells = " | ".join(f"{figure:.2f}" for figure in others)
        print(f"| `{name}` | {ap:.3f} | {spread} | {cells} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
