from typing import Annotated

from typer import Option

from oop_workflows.cli import options, selection_options, truth_options

_DATASET_HELP = "The data set whose images and ids to use: a COCO JSON, annotated or not, or other labels."


def command(
    output: options.RunOutput,
    target: Annotated[str, Option("--output", "-o", metavar="PATH", help="A file; for dota and yolo-obb, a folder.")],
    format: Annotated[str, Option(metavar="NAME", help="detectron2, mmdet, coco, dota, yolo-obb or csv.")],
    gt: Annotated[str | None, Option(metavar="PATH", help=_DATASET_HELP)] = None,
    ids: Annotated[str | None, Option(metavar="stem|path", help="Take ids from the images' names instead.")] = None,
    top_k: selection_options.TopK = None,
    min_score: selection_options.MinScore = None,
    nms: selection_options.Nms = None,
    min_size: selection_options.MinSize = None,
    max_size: selection_options.MaxSize = None,
    boxes: Annotated[str | None, Option(metavar="upright|oriented", help="By default the consumer's kind.")] = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    partial: Annotated[bool, Option("--partial", help="Export the finished part of an unfinished run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that may not be an export.")] = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Write a run's proposals in another program's format."""
    from oop_workflows.exporting.export import export

    exported = export(
        output,
        target,
        format,
        gt=gt,
        ids=ids,
        top_k=top_k,
        min_score=min_score,
        nms=nms,
        min_size=min_size,
        max_size=max_size,
        boxes=boxes,
        gt_format=gt_format,
        image_list=image_list,
        angle=angle,
        partial=partial,
        overwrite=overwrite,
        storage_options=options.storage_options(storage_option),
    )
    print(exported)
