"""VOC's instance masks: a PNG for each image, with a value or colour for each object."""

import io

import numpy as np
from PIL import Image

from oop_dist.errors import NotFoundError
from oop_dist.storage.urls import name as base_name
from oop_dist.storage.urls import parent
from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.formats.xml_labels import class_name
from oop_workflows.truth.label_files import LabelFiles, parse_xml
from oop_workflows.truth.outlines import Runs
from oop_workflows.truth.table import GroundTruth

_VOID, _VOID_COLOUR = 255, 0xE0E0C0
_MOST_COLOURS = 1000


def read_masks(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    if base_name(files.folder) == "SegmentationClass":
        raise OopError(f"{files.folder} marks classes, not objects; give the SegmentationObject folder instead.")
    for url, data in files.contents():
        values, in_colour = decode_mask(url, data)
        height, width = values.shape
        image = builder.add_image(files.name(url), url, (width, height))
        pixels = values.T.ravel()
        edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
        owners = pixels[edges[:-1]]
        void = _VOID_COLOUR if in_colour else _VOID if values.dtype == np.uint8 else 0
        instances = np.setdiff1d(owners, [0, void])
        if in_colour and len(instances) > _MOST_COLOURS:
            raise OopError(f"{url} has {len(instances):,} colours, so it is a photo and not an instance mask.")
        classes = {} if in_colour else _classes(files, url)
        for instance in instances.tolist():
            own = np.flatnonzero(owners == instance)
            builder.add_object(image, classes.get(instance, "object"), outline=Runs(edges[own], edges[own + 1], height))
    return builder.build("VOC instance masks", folder=files.folder)


def decode_mask(url: str, data: bytes) -> tuple[np.ndarray, bool]:
    """A PNG as one number for each pixel, and whether those numbers are packed RGB colours."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if len(image.getbands()) == 1:
                return np.asarray(image), False
            return np.asarray(image.convert("RGB")) @ np.array([1 << 16, 1 << 8, 1], np.int32), True
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is not a PNG" if isinstance(error, Image.UnidentifiedImageError) else str(error).rstrip(".")
        raise OopError(f"Cannot read the mask {url}: {reason}.") from None


def _classes(files: LabelFiles, url: str) -> dict[int, str]:
    """In VOC, mask value n is the n-th object of the image's XML."""
    if base_name(files.folder) != "SegmentationObject":
        return {}
    xml = f"{parent(files.folder)}/Annotations/{files.name(url)}.xml"
    try:
        return dict(enumerate(map(class_name, parse_xml(xml, files.storage.read(xml)).findall("object")), start=1))
    except NotFoundError:
        return {}
