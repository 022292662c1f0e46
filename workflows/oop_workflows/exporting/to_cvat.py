"""The XML format "CVAT for images 1.1"."""

import re
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from oop_workflows.exporting.entries import Entries, Options
from oop_workflows.exporting.lines import Part, lines

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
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
      </labels>
    </task>
  </meta>
"""
START = re.escape(_HEADER.partition("{")[0]).encode()


def write_annotations(file: BinaryIO, entries: Entries, options: Options) -> None:
    """CVAT stores a box unturned, with a clockwise `rotation` about its centre from 0 to 360 degrees."""
    images = sum(1 for _ in entries.without_proposals())
    file.write(_HEADER.format(images=images, class_name=escape(options.class_name)).encode())
    start = f'    <box label={quoteattr(options.class_name)} source="auto" occluded="0'
    for frame, entry in enumerate(entries):
        name, (width, height) = quoteattr(_NOT_IN_XML.sub("\ufffd", options.file_of(entry))), entry.size
        file.write(f'  <image id="{frame}" name={name} width="{width}" height="{height}">\n'.encode())
        cx, cy, w, h, angle = entry.rectangles(bool(options.oriented)).T
        values = {"xtl": cx - w / 2, "ytl": cy - h / 2, "xbr": cx + w / 2, "ybr": cy + h / 2}
        if options.oriented:
            values["rotation"] = np.degrees(angle).round(3) % 360
        fields: list[Part] = [part for key, column in values.items() for part in (f'" {key}="', column.round(3) + 0)]
        score: list[Part] = ['" z_order="0"><attribute name="score">', entry.proposals.scores, "</attribute></box>\n"]
        file.writelines(lines(start, *fields, *score))
        file.write(b"  </image>\n")
    file.write(b"</annotations>\n")
