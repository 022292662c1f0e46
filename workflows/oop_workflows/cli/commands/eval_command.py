import json
from typing import Annotated

from typer import Argument, Option

from oop_workflows.cli import options, selection_options, truth_options


def command(
    outputs: Annotated[
        list[str],
        Argument(metavar="OUTPUT...", help="Runs, or CSV or Parquet tables of another method's boxes, to compare."),
    ],
    gt: truth_options.GroundTruthPath,
    boxes: truth_options.Boxes = None,
    as_json: options.Json = False,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page with plots and the worst misses.")
    ] = None,
    top_k: selection_options.TopK = None,
    min_score: selection_options.MinScore = None,
    nms: selection_options.Nms = None,
    min_size: selection_options.MinSize = None,
    max_size: selection_options.MaxSize = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
) -> None:
    """Measure recall and precision against labels.

    Also finds the --min-score with the best F1.
    """
    from oop_workflows.evaluation.evaluate import evaluate

    evaluation = evaluate(
        outputs,
        gt,
        boxes=boxes,
        report=report,
        top_k=top_k,
        min_score=min_score,
        nms=nms,
        min_size=min_size,
        max_size=max_size,
        gt_format=gt_format,
        image_list=image_list,
        angle=angle,
        executor=executor,
        workers=workers,
        address=address,
        storage_options=options.storage_options(storage_option),
        progress=not quiet,
    )
    print(json.dumps(evaluation.to_dict(), indent=2) if as_json else evaluation)
