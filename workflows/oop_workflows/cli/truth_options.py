"""Options of the commands that read ground truth."""

from typing import Annotated

from typer import Option

GT_HELP = "Labels: a file, a folder, a data set's root or a VOC image list, on any URL."

GroundTruthPath = Annotated[str, Option("--gt", metavar="PATH", help=GT_HELP)]
GtFormat = Annotated[
    str | None,
    Option(
        "--gt-format",
        metavar="NAME",
        help="The labels' format, which is usually recognised: xml (VOC and its kin), voc-masks, coco, dota, yolo, "
        "table, cvat, labelme, label-studio, mat, geojson or geoparquet.",
    ),
]
ImageList = Annotated[str | None, Option("--image-list", metavar="FILE", help="Use only the labelled images listed.")]
Angle = Annotated[
    str | None,
    Option(
        "--angle",
        metavar="CONVENTION",
        help="radians-cw, radians-ccw, degrees-cw or degrees-ccw, for labels whose format defines none.",
    ),
]
Boxes = Annotated[
    str | None, Option("--boxes", metavar="upright|oriented", help="Which IoU to use; by default the labels' own.")
]
TrustLabels = Annotated[
    bool, Option("--trust-labels", help="Learn from the labels even if they do not seem to fit the images.")
]
