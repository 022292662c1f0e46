"""What the columns of a table of boxes mean, by their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oop_kernels.errors import OopError

# Lower case, without spaces or punctuation; in order of preference.
_SPELLINGS = {
    "image": "filename filepath imagepath imagename imagefile imageid image file path img",
    "label": "classname class label category categoryname classid categoryid name",
    "x1": "x1 xmin left",
    "y1": "y1 ymin top",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "w boxwidth bboxwidth bboxw width",
    "h": "h boxheight bboxheight bboxh height",
    "x": "x bboxx",
    "y": "y bboxy",
    "score": "score confidence objectness",
    "rank": "proposalrank rank",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "crowd": "iscrowd",
    **{name: name for name in ("x3", "y3", "x4", "y4")},
}
_PREFERRED = {"rotated": "cx cy w h angle", "xyxy": "x1 y1 x2 y2"}
_OTHERS = {"cxcywh": "cx cy w h", "xywh": "x y w h"}
_EXTRAS = ("score", "rank", "width", "height", "crowd")
_ANGLE = re.compile(r"(angle|theta|rotation|orientation|rot|ang|deg|degrees|rad|radians)(in)?(deg|rad|c?cw|$).*")


@dataclass(frozen=True)
class Layout:
    """Column names by what they hold. `shapes` has any of "corners", "rotated", "xyxy", "cxcywh" and "xywh"."""

    image: str
    label: str | None
    shapes: dict[str, list[str]]
    extras: dict[str, str]
    is_ours: bool  # the columns are named as in a run: image_id, cx, cy, w, h and angle

    def used(self) -> list[str]:
        shapes = [name for names in self.shapes.values() for name in names]
        return list(dict.fromkeys(filter(None, [self.image, self.label, *shapes, *self.extras.values()])))


def find_layout(url: str, header: Sequence[str]) -> Layout | None:
    """None unless the header names an image and a whole box."""
    spelt = defaultdict(list)
    for name in header:
        spelt[re.sub(r"\((px|pixels?)\)|[\W_]", "", name.lower())].append(name)
    keys = {role: next((key for key in keys.split() if key in spelt), None) for role, keys in _SPELLINGS.items()}
    keys["angle"] = next(filter(_ANGLE.fullmatch, spelt), None)
    roles = {role: spelt[key][0] for role, key in keys.items() if key}

    def columns(wanted: str) -> list[str]:
        return [roles[role] for role in wanted.split()] if roles.keys() >= set(wanted.split()) else []

    if corners := columns("x1 y1 x2 y2 x3 y3 x4 y4"):
        shapes = {"corners": corners}
    else:
        shapes = {form: found for form, wanted in _PREFERRED.items() if (found := columns(wanted))}
        shapes = shapes or dict([(form, found) for form, wanted in _OTHERS.items() if (found := columns(wanted))][:1])
    if "image" not in roles or not shapes:
        return None
    if "angle" in roles and not shapes.keys() & {"rotated", "corners"}:
        raise OopError(f"{url} has the angle column {roles['angle']!r} but no cx, cy, w and h for it to turn.")
    sides = {name for names in shapes.values() for name in names}
    extras = {role: roles[role] for role in _EXTRAS if role in roles and roles[role] not in sides}
    is_ours = (
        "imageid" in spelt and [keys[role] for role in _PREFERRED["rotated"].split()] == _PREFERRED["rotated"].split()
    )
    layout = Layout(roles["image"], roles.get("label"), shapes, extras, is_ours)
    for names in spelt.values():
        if len(names) > 1 and names[0] in layout.used():
            raise OopError(f"{url} has two columns called {names[0]!r}.")
    return layout
