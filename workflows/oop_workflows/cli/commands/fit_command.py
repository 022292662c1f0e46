import json
from typing import Annotated

from typer import Option

from oop_workflows.cli import options, truth_options


def command(
    inputs: options.Inputs,
    gt: truth_options.GroundTruthPath,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The JSON file for `oop run --weights`.")],
    examples: Annotated[
        bool, Option("--examples", help="The labels mark only some of the objects; find more like them.")
    ] = False,
    preset: options.Preset = "learned",
    scale: options.Scale = None,
    tile: options.Tile = None,
    zoom: options.Zoom = True,
    upright: options.Upright = False,
    model: options.Model = None,
    holdout: Annotated[float, Option(metavar="SHARE", help="For paper: the share of images that judge the fit.")] = 0.2,
    boxes: truth_options.Boxes = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    ignore_exif: options.IgnoreExif = False,
    bands: options.Bands = None,
    trust_labels: truth_options.TrustLabels = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
) -> None:
    """Learn your own objects and their classes from a few labels, in seconds.

    Prints cross-validated figures before and after. The paper preset learns only its cue weights.
    """
    keywords = options.keywords(locals())
    del keywords["as_json"]
    from oop_workflows.fitting.fit import fit

    result = fit(**keywords)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
