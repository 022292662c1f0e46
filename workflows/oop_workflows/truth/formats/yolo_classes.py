"""The class names of a YOLO data set, from its YAML or `classes.txt` in or above the folder of labels."""

import yaml

from oop_dist.errors import StorageError
from oop_dist.storage import Storage
from oop_dist.storage.urls import parent
from oop_kernels.errors import OopError
from oop_workflows.truth.label_files import decode_text, suffix
from oop_workflows.truth.plausibility import KEEP_THE_BOX

_USUAL_NAMES = ("data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names")
# From `labels/train` or `train/labels` up to the data set's root.
_LEVELS = 3


def find_classes(storage: Storage, folder: str, seen: list[str]) -> tuple[str, dict[int, str]]:
    """The file that names the classes, and its names by number; empty without one. `seen` are nearby YAML files."""
    usual = []
    for _ in range(_LEVELS):
        usual += [f"{folder}/{name}" for name in _USUAL_NAMES]
        folder = parent(folder)
    for url in seen + usual:
        try:
            data = storage.read(url)
        except StorageError:  # Missing, or above what the user may read.
            continue
        if names := _names(url, decode_text(url, data)):
            return url, names
    return "", {}


def _names(url: str, text: str) -> dict[int, str]:
    if suffix(url) not in ("yaml", "yml"):
        return dict(enumerate(line.strip() for line in text.strip().splitlines()))
    try:
        # Every value stays text, so that a class called `no` does not become False.
        document = yaml.load(text, yaml.BaseLoader)
        document = document if isinstance(document, dict) else {}
        if "kpt_shape" in document:
            raise OopError(f"{url} has kpt_shape, so its labels are for pose. {KEEP_THE_BOX}")
        names = document.get("names", [])
        pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
        return {int(position): str(name) for position, name in pairs}
    except (yaml.YAMLError, ValueError) as error:
        raise OopError(f"Cannot read the class names in {url}: {' '.join(str(error).split())}.") from None
