import json
from typing import Annotated, Any

from typer import Argument, Option

from oop_workflows.cli import options, selection_options, truth_options


@selection_options.with_limits
def command(
    output: Annotated[
        list[str],
        Argument(metavar="OUTPUT...", help="Runs, or CSV or Parquet tables of another method's boxes, to compare."),
    ],
    gt: truth_options.GroundTruthPath,
    boxes: truth_options.Boxes = None,
    as_json: options.Json = False,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page with plots and the worst misses.")
    ] = None,
    gt_format: truth_options.GtFormat = None,
    image_list: truth_options.ImageList = None,
    angle: truth_options.Angle = None,
    overwrite: options.Overwrite = False,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    storage_option: options.StorageOptions = None,
    quiet: options.Quiet = False,
    **limits: Any,
) -> None:
    """Measure recall and precision against labels.

    Also finds the --min-score with the best F1, and the one with the fewest corrections.
    """
    keywords = options.keywords(locals())
    del keywords["as_json"]
    from oop_workflows.evaluation.evaluate import evaluate

    evaluation = evaluate(**keywords)
    print(json.dumps(evaluation.to_dict(), indent=2) if as_json else evaluation)
