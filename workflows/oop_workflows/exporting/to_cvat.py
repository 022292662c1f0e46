"""The XML format "CVAT for images 1.1"."""

import logging
import re
from collections.abc import Sequence
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from oop_dist.storage import urls
from oop_workflows.exporting.entries import Entries, Options
from oop_workflows.exporting.lines import Part, lines, picker
from oop_workflows.truth.names import stem_of

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PAST_EVERY_TASK = 1_000_000_000
_HEADER = """\
<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <name>Oriented Object Proposals</name>
      <size>{images}</size>
      <mode>annotation</mode>
      <labels>
{labels}      </labels>
    </task>
  </meta>
"""
_LABEL = """\
        <label>
          <name>{class_name}</name>
          <type>rectangle</type>
          <attributes>
            <attribute>
              <name>score</name>
              <mutable>False</mutable>
              <input_type>number</input_type>
              <default_value>1</default_value>
              <values>0\n1\n0.001</values>
            </attribute>
          </attributes>
        </label>
"""


def write_annotations(file: BinaryIO, entries: Entries, options: Options) -> None:
    """CVAT stores a box unturned, with a clockwise `rotation` about its centre from 0 to 360 degrees."""
    names = [options.file_of(entry) for entry in entries.without_proposals()]
    frames = _frames(names, entries, options)
    labels = "".join(_LABEL.format(class_name=escape(name)) for name in options.classes)
    file.write(_HEADER.format(images=len(names), labels=labels).encode())
    quoted = picker(map(quoteattr, options.classes))
    for entry, frame in zip(entries, frames, strict=True):
        name, (width, height) = quoteattr(_NOT_IN_XML.sub("\ufffd", options.file_of(entry))), entry.size
        file.write(f'  <image id="{frame}" name={name} width="{width}" height="{height}">\n'.encode())
        cx, cy, w, h, angle = entry.rectangles(bool(options.oriented)).T
        values = {"xtl": cx - w / 2, "ytl": cy - h / 2, "xbr": cx + w / 2, "ybr": cy + h / 2}
        if options.oriented:
            values["rotation"] = np.degrees(angle).round(3) % 360
        fields: list[Part] = [part for key, column in values.items() for part in (f'" {key}="', column.round(3) + 0)]
        score: list[Part] = ['" z_order="0"><attribute name="score">', entry.proposals.scores, "</attribute></box>\n"]
        source = f' source="{"manual" if entry.is_kept else "auto"}" occluded="0'
        file.writelines(lines("    <box label=", quoted(entry.classes), source, *fields, *score))
        file.write(b"  </image>\n")
    file.write(b"</annotations>\n")


def _frames(names: list[str], entries: Entries, options: Options) -> Sequence[int]:
    """The images' ids. CVAT takes an id for a frame number if no frame has the image's path.

    Loose uploads lose their folders and are sorted by name, so the ids follow that order. It is unknown if names
    repeat, or if the user has images that the export lacks. Then the ids are too large, and CVAT refuses them.
    """
    loose = list(map(urls.name, names))
    has_every_image = options.images_url or len(names) == entries.output.state().total
    if has_every_image and len(set(map(stem_of, loose))) == len(loose):
        frames = {name: frame for frame, name in enumerate(sorted(loose))}
        return [frames[name] for name in loose]
    if nested := next((name for name in names if "/" in name), None):
        logging.getLogger("oop_workflows").warning(
            f"CVAT must find these images by their paths, such as {nested}, and loose uploads lose their folders; "
            "upload the images as one zip."
        )
    return range(_PAST_EVERY_TASK, _PAST_EVERY_TASK + len(names))
