"""CPU time of each preset, stage by stage, beside OpenCV's Edge Boxes: one core, the same photos, one run.

    python -m benchmarks.speed [PHOTOS]

A preset is charged for everything from pixels to ranked boxes. Edge Boxes is charged for its box stage alone. Without
a folder of photos, those of scikit-image are used, so that the command needs nothing but this repository.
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
import skimage.data
from PIL import Image, ImageOps

from benchmarks import peers
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Proposer, Settings
from oop_kernels.learned.model import in_float32
from oop_kernels.pipeline import Profile
from oop_kernels.settings import PRESETS
from oop_kernels.zoom.views import ArraySource

STAGES = ("resize", "maps", "seeds", "search", "rank", "suppress")
# Each library reads its own switch when it loads.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_CPU_DISABLE": "AVX512F,AVX512-SKX,AVX512-ICL",
    "OPENCV_IPP": "avx2",
}
# Photos go to each method in turn, so that a change in the machine's load falls on all alike. Turns of several photos
# keep the processor's caches as warm as they are in a run.
_PHOTOS_A_TURN = 10
# The network is compiled for each shape that has come often, so it reaches a long run's speed only after these.
_UNTIMED_PASSES = 10


class TimedPreset(peers.Peer):
    """A proposer that adds up its CPU time, as the peers do, and that of its stages."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.proposer = Proposer(settings)
        self.profile: Profile = {}

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        start = time.process_time()
        return self.proposer(rgb, profile=self.profile).upright, time.process_time() - start


def read_photos(folder: Path | None, count: int) -> list[np.ndarray]:
    """Up to `count` JPEG photos, evenly spread over the folder; or scikit-image's, at VOC's usual size."""
    if folder is None:
        data = skimage.data
        bundled = data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0]
        return [np.array(ImageOps.fit(Image.fromarray(bundled[i % len(bundled)]), (500, 375))) for i in range(count)]
    paths = sorted(folder.glob("*.jpg"))
    return [np.array(Image.open(path).convert("RGB")) for path in paths[:: max(len(paths) // count, 1)][:count]]


def print_table(methods: dict[str, peers.Peer], reference: peers.Peer) -> None:
    print(f"| Method | ms an image | Times as fast as Edge Boxes | {' | '.join(STAGES)} |")
    print("|---" * (3 + len(STAGES)) + "|")
    for name, method in methods.items():
        profile, seconds = getattr(method, "profile", {}), method.seconds / method.calls
        stages = [f"{1000 * profile[stage] / method.calls:.1f}" if stage in profile else "" for stage in STAGES]
        ratio = reference.seconds / reference.calls / seconds
        print(f"| {name} | {1000 * seconds:.1f} | {ratio:.2f} | {' | '.join(stages)} |")


def print_views(folder: Path) -> None:
    """What the first view of each image costs, and each further one."""
    proposer = Proposer(Settings())
    sources = [ArraySource(np.array(image.convert("RGB")), image.size) for image in map(Image.open, folder.iterdir())]
    for _ in range(2):  # The first pass compiles.
        sums = np.zeros((2, 3))
        for source in sources:
            results = []
            while plans := proposer.plan(source.size, results):
                for plan in plans:
                    start = time.process_time()
                    results.append(proposer.search(source, plan))
                    sums[min(plan.level, 1)] += 1, np.prod(plan.working_size), 1000 * (time.process_time() - start)
    for name, (views, pixels, ms) in zip(("First views", "Further views"), sums, strict=True):
        print(f"{name}: {views:.0f}, of {pixels / views:,.0f} pixels and {ms / views:.1f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of .jpg files")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--against", type=Path, metavar="PYTHON", help="also time the version that this Python has")
    parser.add_argument("--views", type=Path, metavar="FOLDER", help="also time the views of these large images")
    parser.add_argument("--avx2", action="store_true", help="switch AVX-512 and bfloat16 off")
    options = parser.parse_args()
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=os.environ | AVX2_ONLY))
    configure_worker()
    photos = read_photos(options.photos, max(options.images, 1))
    if not photos:
        parser.error(f"{options.photos} holds no .jpg files")

    models = {"learned": in_float32(Settings().model_bytes())} if options.avx2 else {}
    methods: dict[str, peers.Peer] = {
        f"`{preset}`": TimedPreset(Settings(preset, model=models.get(preset))) for preset in options.presets
    }
    if options.against:
        methods["The other version's default"] = peers.OtherVersion(options.against)
    for name, method in methods.items():
        for rgb in photos * _UNTIMED_PASSES if name == "`learned`" else photos[:_PHOTOS_A_TURN]:
            method.timed(rgb)
        getattr(method, "profile", {}).clear()
    reference = methods["Edge Boxes' box stage"] = peers.EdgeBoxes()
    for start in range(0, len(photos), _PHOTOS_A_TURN):
        for method in methods.values():
            for rgb in photos[start : start + _PHOTOS_A_TURN]:
                method(rgb)

    print(f"{len(photos)} photos; {platform.machine()} {llvm.get_host_cpu_name()}{', AVX2 only' * options.avx2}.\n")
    print_table(methods, reference)
    if options.views:
        print_views(options.views)


if __name__ == "__main__":
    main()
