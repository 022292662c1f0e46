"""The options that choose among an image's proposals."""

import inspect
from collections.abc import Callable
from typing import Annotated

from typer import Option

TopK = Annotated[
    int | None,
    Option("--top-k", metavar="N", help="Keep each image's best N boxes, after the other limits."),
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
Classes = Annotated[
    list[str] | None, Option("--class", metavar="NAME", help="Keep only this class of a fitted run. Repeatable.")
]
Objects = Annotated[
    bool, Option("--objects", help="Keep one box on each object: --nms 0.3, and the --min-score that `oop fit` found.")
]


def _limits(
    *,
    objects: Objects = False,
    classes: Classes = None,
    top_k: TopK = None,
    min_score: MinScore = None,
    nms: Nms = None,
    min_size: MinSize = None,
    max_size: MaxSize = None,
) -> None:
    """The signature that `with_limits` adds."""


def with_limits(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared limits as options, after its required ones. It receives them as `**limits`."""
    own = inspect.signature(command).parameters
    named = [one.replace(kind=one.KEYWORD_ONLY) for one in own.values() if one.kind != one.VAR_KEYWORD]
    shared = [one for one in inspect.signature(_limits).parameters.values() if one.name not in own]
    parameters = sorted([*shared, *named], key=lambda one: one.default is not one.empty)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
