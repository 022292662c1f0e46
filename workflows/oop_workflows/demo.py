"""The main job on photos that scikit-image ships: `python -m oop_workflows.demo [FOLDER]`."""

import argparse
import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path

from oop_kernels.settings import PRESETS
from oop_workflows.cli import invoke

# These are inside the package; its other photos would be downloaded.
PHOTOS = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "motorcycle_left.png", "rocket.jpg")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("demo"))
    parser.add_argument("--preset", choices=PRESETS, default="learned")
    options = parser.parse_args(arguments)
    photos, output = options.folder / "photos", options.folder / "proposals"
    try:
        shipped = resources.files("skimage") / "data"
    except ModuleNotFoundError:
        parser.exit(1, "The demo's photos come with scikit-image; install it first.\n")
    photos.mkdir(parents=True, exist_ok=True)
    for name in PHOTOS:
        shutil.copy2(str(shipped / name), photos)
    for command in (
        ["run", photos, "-o", output, "--preset", options.preset, "--overwrite"],
        ["show", output, "-o", options.folder / "proposals.png", "--image", "coffee.png", "--top-k", 5],
        ["show", output, "-o", options.folder / "gallery.html"],
    ):
        words = list(map(str, command))
        print(f"$ oop {shlex.join(words)}", flush=True)
        if status := invoke(words):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
