"""XML with a file for each image: Pascal VOC, roLabelImg, DIOR-R and HRSC."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import LabelFiles, number, parse_xml
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import GroundTruth

_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_CORNERS = tuple(f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")
_HRSC_UPRIGHT = tuple(f"box_{tag}" for tag in _UPRIGHT)
_HRSC_ROTATED = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")


def read_xml(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    dialects: set[str] = set()
    for url, data in files.contents():
        root = parse_xml(url, data)
        try:
            if root.tag == "annotation":
                dialects |= _read_annotation(root, url, files.name(url), builder)
            elif root.tag == "HRSC_Image":
                _read_hrsc(root, url, files.name(url), builder)
                dialects.add("HRSC")
            else:
                raise ValueError(f"it starts with <{root.tag}>, where labels have <annotation> or <HRSC_Image>")
        except ValueError as error:
            raise OopError(f"Cannot read {url}: {error}.") from None
    return builder.build(f"{' and '.join(sorted(dialects)) or 'VOC'} XML", folder=files.folder)


def class_name(element: Element, tag: str = "name") -> str:
    return _text(element, tag) or "object"


def _read_annotation(root: Element, url: str, name: str, builder: TruthBuilder) -> set[str]:
    size = _size(root.find("size"), ("width", "height"))
    image = builder.add_image_of_file(name, url, size, _text(root, "filename"))
    dialects = set()
    # Direct children only: the boxes of an object's <part> elements are not objects.
    for found in root.findall("object"):
        rotated, upright = found.find("robndbox"), found.find("bndbox")
        if rotated is not None and rotated.find(_CORNERS[0]) is not None:
            builder.add_object(image, class_name(found), outline=Polygons.of(_numbers(rotated, _CORNERS)))
            dialects.add("DIOR-R")
        elif rotated is not None:
            builder.add_object(image, class_name(found), box=_numbers(rotated, _ROTATED))
            dialects.add("roLabelImg")
        elif upright is not None and (turn := found.find("attributes/attribute[name='rotation']")) is not None:
            # CVAT counts pixels from 0 here too.
            builder.add_rectangle(image, class_name(found), _numbers(upright, _UPRIGHT), *_numbers(turn, ["value"]))
            dialects.add("CVAT's VOC")
        elif upright is not None:
            if upright.find("angle") is not None or _text(found, "rotation") not in ("", "0", "0.0"):
                raise ValueError("a <bndbox> comes with an angle whose unit and sign no format defines")
            xmin, ymin, xmax, ymax = _numbers(upright, _UPRIGHT)
            # VOC counts pixels from 1 and includes both ends; some tools write 0 at the image's edge.
            builder.add_object(image, class_name(found), upright=(xmin - (xmin != 0), ymin - (ymin != 0), xmax, ymax))
            dialects.add("VOC")
        else:
            raise ValueError(f"object {class_name(found)!r} has neither <bndbox> nor <robndbox>")
    return dialects


def _read_hrsc(root: Element, url: str, name: str, builder: TruthBuilder) -> None:
    size = _size(root, ("Img_SizeWidth", "Img_SizeHeight"))
    image = builder.add_image_of_file(name, url, size, _text(root, "Img_FileName"))
    for found in root.iter("HRSC_Object"):
        upright = _numbers(found, _HRSC_UPRIGHT) if _text(found, _HRSC_UPRIGHT[0]) else None
        builder.add_object(image, class_name(found, "Class_ID"), box=_numbers(found, _HRSC_ROTATED), upright=upright)


def _size(element: Element | None, tags: tuple[str, str]) -> tuple[int, int]:
    if element is None or not all(_text(element, tag) for tag in tags):
        return 0, 0
    width, height = _numbers(element, tags)
    if not (0 <= width < 2**31 and 0 <= height < 2**31):
        raise ValueError(f"{width:g}×{height:g} is not an image's size")
    return round(width), round(height)


def _numbers(element: Element, tags: Sequence[str]) -> list[float]:
    values = []
    for tag in tags:
        text = element.findtext(tag)
        if text is None:
            raise ValueError(f"<{element.tag}> has no <{tag}>")
        try:
            values.append(number(text))
        except ValueError:
            raise ValueError(f"<{tag}> holds {text.strip()[:40]!r}, which is not a number") from None
    return values


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()
