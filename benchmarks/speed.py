"""CPU time of each preset, stage by stage, beside OpenCV's Edge Boxes: one core, the same photos, one run.

    python -m benchmarks.speed [PHOTOS] [--against CHECKOUT]

A preset is charged for everything from pixels to ranked boxes. Edge Boxes is charged for its box stage alone. Without
a folder of photos, those of scikit-image are used, so that the command needs nothing but this repository. They are cut
to aspect ratios from 1:2.5 to 2.5:1.
"""

import argparse
import itertools
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import skimage.data
from PIL import Image, ImageOps

from benchmarks import checkouts, peers
from benchmarks.checkouts import Checkout
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Proposer, Settings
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
_LONG_SIDE, _WIDEST_ASPECT = 500, 2.5
_FIRST_PHOTOS = 50


class TimedPreset(peers.Peer):
    """A proposer that adds up its CPU time, as the peers do, and that of its stages."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.proposer = Proposer(settings)
        self.profile: Profile = {}

    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        start = time.process_time()
        return self.proposer(rgb, profile=self.profile).upright, time.process_time() - start


def read_photos(folder: Path | None, count: int) -> list[Image.Image]:
    """So many photos: the first JPEG files of the folder, or scikit-image's at VOC's usual size. They may repeat."""
    if folder is None:
        data = skimage.data
        bundled = data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0]
        photos = [ImageOps.fit(Image.fromarray(rgb), (500, 375)) for rgb in bundled]
    else:
        photos = [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.jpg"))[:count]]
    return list(itertools.islice(itertools.cycle(photos), count))


def in_mixed_shapes(photos: list[Image.Image]) -> list[np.ndarray]:
    """The photos, cut to aspect ratios that are evenly spread on a log scale, in random order."""
    aspects = np.random.default_rng(0).permutation(_WIDEST_ASPECT ** np.linspace(-1, 1, len(photos)))
    sizes = [(round(_LONG_SIDE * min(aspect, 1)), round(_LONG_SIDE / max(aspect, 1))) for aspect in aspects]
    return [np.array(ImageOps.fit(photo, size)) for photo, size in zip(photos, sizes, strict=True)]


def print_stages(photos: list[np.ndarray], settings: list[Settings]) -> None:
    methods: dict[str, peers.Peer] = {f"`{one.preset}`": TimedPreset(one) for one in settings}
    for method in methods.values():
        for rgb in photos:  # Loads the code for every shape.
            method.timed(rgb)
        getattr(method, "profile", {}).clear()
    reference = methods["Edge Boxes' box stage"] = peers.EdgeBoxes()
    for start in range(0, len(photos), _PHOTOS_A_TURN):
        for method in methods.values():
            for rgb in photos[start : start + _PHOTOS_A_TURN]:
                method(rgb)
    print_table(methods, reference)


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
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="compare with another commit's files instead")
    parser.add_argument("--run-images", type=int, default=3000, help="the length of the long run of --against")
    parser.add_argument("--views", type=Path, metavar="FOLDER", help="also time the views of these large images")
    parser.add_argument("--avx2", action="store_true", help="switch AVX-512 and bfloat16 off")
    options = parser.parse_args()
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=os.environ | AVX2_ONLY))
    configure_worker()
    count = max(options.images, 2)
    photos = read_photos(options.photos, max(count, _FIRST_PHOTOS + 1))
    if not photos:
        parser.error(f"{options.photos} holds no .jpg files")
    mixed = in_mixed_shapes(photos[:count])
    first = {"as they are": [np.array(photo) for photo in photos], "in mixed shapes": mixed}
    print(f"{count} photos; {platform.machine()} {llvm.get_host_cpu_name()}{', AVX2 only' * options.avx2}.\n")

    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(__file__).parents[1], *filter(None, [options.against])]
        versions = [Checkout(one).with_only_avx2(Path(scratch)) if options.avx2 else Checkout(one) for one in folders]
        if options.against:
            checkouts.print_comparison(versions, mixed, options.run_images, Path(scratch))
        else:
            models = {"learned": versions[0].model and versions[0].model.read_bytes()}
            print_stages(mixed, [Settings(preset, model=models.get(preset)) for preset in options.presets])
        checkouts.print_first_photos(versions, {name: rgbs[: _FIRST_PHOTOS + 1] for name, rgbs in first.items()})
    if options.views:
        print_views(options.views)


if __name__ == "__main__":
    main()
