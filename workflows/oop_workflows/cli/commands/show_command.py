from typing import Annotated, Any

from typer import Argument, Option

from oop_workflows.cli import options, selection_options, truth_options

_TARGET_HELP = "A folder for PNGs, a .html gallery, or a .png for a single image."
_MAPS_HELP = "For a single image, also draw the steps of the search: its maps, and how some boxes were found."


@selection_options.with_limits
def command(
    source: Annotated[str, Argument(metavar="OUTPUT", help="The output of `oop run`, or images to search now.")],
    target: Annotated[str, Option("--output", "-o", metavar="PATH", help=_TARGET_HELP)],
    images: Annotated[
        list[str] | None,
        Option("--image", metavar="ID", help="Draw the image with this id (its path below the input). Repeatable."),
    ] = None,
    limit: Annotated[int, Option(metavar="N", help="Images to draw; 0 for all.")] = 100,
    size: Annotated[int | None, Option(metavar="PX", help="The longest side of a picture, in pixels.")] = None,
    maps: Annotated[bool, Option(help=_MAPS_HELP)] = True,
    inputs: options.InputsAgain = None,
    gt: Annotated[str | None, Option(metavar="PATH", help=truth_options.GT_HELP)] = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    ignore_exif: options.IgnoreExif = False,
    bands: options.Bands = None,
    preset: Annotated[
        str | None, Option(metavar="learned|paper", help="The method, if OUTPUT is images to search now.")
    ] = None,
    upright: options.Upright = False,
    scale: options.Scale = None,
    tile: options.Tile = None,
    zoom: options.Zoom = True,
    weights: options.Weights = None,
    model: options.Model = None,
    overwrite: options.Overwrite = False,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
    **limits: Any,
) -> None:
    """Draw the best proposals as PNGs or an HTML gallery.

    The default is --objects. Without a fit, PNGs and the paper preset get --top-k 10 instead.
    """
    keywords = options.keywords(locals())
    from oop_workflows.showing.show import show

    print(show(**keywords))
