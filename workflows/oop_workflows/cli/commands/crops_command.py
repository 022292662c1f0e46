import re
from typing import Annotated, Any

from typer import Argument, Option

from oop_kernels.errors import UsageError
from oop_workflows.cli import options, selection_options, truth_options


@selection_options.with_limits
def command(
    source: Annotated[str, Argument(metavar="OUTPUT", help="The output of `oop run`; with --gt, the images will do.")],
    target: Annotated[str, Option("--output", "-o", metavar="FOLDER", help="Where the crops go.")],
    inputs: options.InputsAgain = None,
    gt: Annotated[str | None, Option(metavar="PATH", help="Cut these labels' boxes instead of the proposals.")] = None,
    align: Annotated[
        str, Option(metavar="nearest|long", help="Turn each box to the nearest axis, or make its long side horizontal.")
    ] = "nearest",
    padding: Annotated[
        float, Option(metavar="SHARE", help="A margin at each side, as a share of the box's size.")
    ] = 0.0,
    size: Annotated[
        str | None,
        Option(metavar="PX|WxH", help="A crop's long side, or its width and height; by default as in the image."),
    ] = None,
    format: Annotated[str, Option(metavar="jpg|png|webp", help="How crops are encoded.")] = "jpg",
    tar: Annotated[bool, Option("--tar", help="Write WebDataset tars instead of a file for each crop.")] = False,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    ignore_exif: options.IgnoreExif = False,
    bands: options.Bands = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace edited crops, or those of other settings.")] = False,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
    **limits: Any,
) -> None:
    """Cut out each proposal and turn it straight; repeat to resume."""
    keywords = options.keywords(locals())
    keywords["size"] = None if size is None else _parse_size(size)
    from oop_workflows.cropping.crops import crops

    print(crops(**keywords))


def _parse_size(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:\s*[xX×,]\s*(\d+))?", text.strip())):
        raise UsageError(f"--size must be a long side such as 224, or a width and height such as 128x64, not {text!r}.")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])
