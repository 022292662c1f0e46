"""CPU time of each preset, stage by stage, beside Edge Boxes and Selective Search: one core, the same photos, one run.

    python -m benchmarks.speed PHOTOS
    python -m benchmarks.speed PHOTOS --avx2

A preset is charged for everything from pixels to ranked boxes. Edge Boxes is charged for its box stage alone.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from PIL import Image

from benchmarks import peers
from oop_kernels import Proposer, Settings
from oop_kernels.pipeline import Profile
from oop_kernels.settings import PRESETS

STAGES = ("resize", "maps", "seeds", "search", "rank", "suppress")
# Each library reads its own switch when it loads. ONNX Runtime has none.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_CPU_DISABLE": "AVX512F,AVX512-SKX,AVX512-ICL",
    "OPENCV_IPP": "avx2",
}


class TimedPreset:
    """A proposer that adds up its CPU time, as the peers do, and that of its stages."""

    def __init__(self, settings: Settings) -> None:
        self.proposer = Proposer(settings)
        self.seconds, self.calls = 0.0, 0
        self.profile: Profile = {}

    def __call__(self, rgb: np.ndarray) -> None:
        start = time.process_time()
        self.proposer(rgb, profile=self.profile)
        self.seconds += time.process_time() - start
        self.calls += 1


def read_photos(folder: Path, count: int) -> list[np.ndarray]:
    """Up to `count` JPEG photos, evenly spread over the folder."""
    paths = sorted(folder.glob("*.jpg"))
    return [np.array(Image.open(path).convert("RGB")) for path in paths[:: max(len(paths) // count, 1)][:count]]


def milliseconds(method: TimedPreset | peers.Peer) -> float:
    return 1000 * method.seconds / method.calls


def print_table(methods: dict[str, TimedPreset | peers.Peer], reference: peers.Peer) -> None:
    print(f"| Method | ms an image | Times as fast as Edge Boxes | {' | '.join(STAGES)} |")
    print("|---" * (3 + len(STAGES)) + "|")
    for name, method in methods.items():
        profile = method.profile if isinstance(method, TimedPreset) else {}
        stages = [f"{1000 * profile[stage] / method.calls:.1f}" if stage in profile else "" for stage in STAGES]
        ratio = milliseconds(reference) / milliseconds(method)
        print(f"| {name} | {milliseconds(method):.1f} | {ratio:.2f} | {' | '.join(stages)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--selective-search", type=int, default=10, help="images for it, at about a second each")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--top-k", type=int, default=1000)
    parser.add_argument(
        "--baseline", type=Path, help="a script that runs Edge Boxes on other edges; ratios then use it"
    )
    parser.add_argument("--avx2", action="store_true", help="switch AVX-512 off")
    options = parser.parse_args()
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=os.environ | AVX2_ONLY))
    photos = read_photos(options.photos, max(options.images, 1))
    if not photos:
        parser.error(f"{options.photos} holds no .jpg files")

    methods: dict[str, TimedPreset | peers.Peer] = {}
    for preset in options.presets:
        for upright in (False, True):
            timed = TimedPreset(Settings(preset, options.top_k, upright))
            timed.proposer(photos[0])  # compiles or loads the kernels
            methods[f"`{preset}{' --upright' if upright else ''}`"] = timed
    reference = methods["Edge Boxes' box stage, on our forest's edges"] = peers.edge_boxes()
    if options.baseline:
        reference = methods["Edge Boxes' box stage, on the baseline's edges"] = peers.edge_boxes(options.baseline)
    # Photo by photo, so that a change in the machine's load falls on every method alike.
    for rgb in photos:
        for method in methods.values():
            method(rgb)
    if options.selective_search > 0:
        selective_search = methods["Selective Search, fast"] = peers.selective_search()
        for rgb in read_photos(options.photos, options.selective_search):
            selective_search(rgb)

    limit = "; AVX2 only, except inside ONNX Runtime, which cannot be limited" if options.avx2 else ""
    print(f"{len(photos)} photos, {options.top_k} proposals; {platform.machine()} {llvm.get_host_cpu_name()}{limit}.\n")
    print_table(methods, reference)


if __name__ == "__main__":
    main()
