from typing import Annotated, Any

from typer import Option

from oop_workflows.cli import options, selection_options, truth_options

_TARGET_HELP = "A file, or a folder. As a folder, cvat, label-studio, coco-dataset and ultralytics get the images too."
_FORMAT_HELP = (
    "Data sets: cvat, label-studio, coco-dataset, ultralytics. Maps: geoparquet, geojson, geopackage. "
    "Proposals for detectors: detectron2, mmdet, mat, coco, dota, yolo-obb. Tables: csv, parquet."
)
_DATASET_HELP = "The data set whose images and ids to use: a COCO JSON, annotated or not, or other labels."
_CLASS_HELP = "The class that every proposal gets; by default those of the run's fit, or else object."
_KEEP_HELP = "Write these labels for the images that have them, and proposals for the rest; see also --image-list."
_IDS_HELP = "Take image ids from the file names, in place of --gt."
_BOXES_HELP = "Which kind of box to write; by default, that of the fit's labels or of the format's readers."
_IMAGE_URL_HELP = "For label-studio: what comes before an image's path in the address that Label Studio loads."


@selection_options.with_limits
def command(
    output: options.RunOutput,
    target: Annotated[str, Option("--output", "-o", metavar="PATH", help=_TARGET_HELP)],
    format: Annotated[str, Option(metavar="NAME", help=_FORMAT_HELP)],
    inputs: options.InputsAgain = None,
    images: Annotated[
        list[str] | None, Option("--image", metavar="ID", help="Export only the image with this id. Repeatable.")
    ] = None,
    class_name: Annotated[str | None, Option(metavar="NAME", help=_CLASS_HELP)] = None,
    keep_labels: Annotated[str | None, Option(metavar="LABELS", help=_KEEP_HELP)] = None,
    gt: Annotated[str | None, Option(metavar="PATH", help=_DATASET_HELP)] = None,
    ids: Annotated[str | None, Option(metavar="stem|path", help=_IDS_HELP)] = None,
    boxes: Annotated[str | None, Option(metavar="upright|oriented", help=_BOXES_HELP)] = None,
    image_url: Annotated[str | None, Option(metavar="PREFIX", help=_IMAGE_URL_HELP)] = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    partial: Annotated[bool, Option("--partial", help="Export the finished part of an unfinished run.")] = False,
    overwrite: options.Overwrite = False,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
    **limits: Any,
) -> None:
    """Write proposals for an annotation tool, a detector or a map."""
    keywords = options.keywords(locals())
    from oop_workflows.exporting.export import export

    print(export(**keywords))
