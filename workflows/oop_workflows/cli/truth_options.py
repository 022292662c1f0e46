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
        help="The labels' format, which is usually recognised: xml (VOC, roLabelImg, DIOR-R, HRSC), voc-masks, "
        "coco, dota, yolo, table, cvat, labelme, label-studio, mat, geojson, geoparquet, geopackage or shapefile.",
    ),
]
ImageList = Annotated[
    str | None,
    Option("--image-list", metavar="FILE", help="Use only the labelled images that this text file names, one a line."),
]
Angle = Annotated[
    str | None,
    Option(
        "--angle",
        metavar="CONVENTION",
        help="The unit and direction of the labels' angles, if their format does not define them: radians-cw, "
        "radians-ccw, degrees-cw or degrees-ccw (cw is clockwise on screen).",
    ),
]
Boxes = Annotated[
    str | None,
    Option(
        "--boxes",
        metavar="upright|oriented",
        help="Compare upright or oriented boxes; by default the kind that the labels have.",
    ),
]
TrustLabels = Annotated[
    bool, Option("--trust-labels", help="Learn from the labels even if they do not seem to fit the images.")
]
