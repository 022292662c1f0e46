"""The options that choose among an image's proposals."""

from typing import Annotated

from typer import Option

TopK = Annotated[
    int | None,
    Option("--top-k", metavar="N", help="Keep each image's best N boxes, after --min-score, --nms and sizes."),
]
MinScore = Annotated[float | None, Option("--min-score", metavar="S", help="Drop boxes that score less than S.")]
Nms = Annotated[
    float | None, Option("--nms", metavar="IOU", help="Drop boxes that overlap a better one by more than this IoU.")
]
MinSize = Annotated[
    float | None, Option("--min-size", metavar="PX", help="Drop boxes whose short side is under PX pixels.")
]
MaxSize = Annotated[
    float | None, Option("--max-size", metavar="PX", help="Drop boxes whose long side is over PX pixels.")
]
