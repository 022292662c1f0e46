import json
from typing import Annotated

from typer import Option

from oop_kernels.errors import OopError
from oop_workflows.cli import options


def command(
    inputs: options.Inputs,
    output: Annotated[str, Option("--output", "-o", metavar="OUTPUT", help="A folder for the tables, on any URL.")],
    preset: options.Preset = "learned",
    top_k: options.TopK = None,
    upright: options.Upright = False,
    weights: options.Weights = None,
    model: options.Model = None,
    scale: options.Scale = None,
    tile: options.Tile = None,
    zoom: options.Zoom = True,
    ignore_exif: options.IgnoreExif = False,
    bands: options.Bands = None,
    include: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Take only images whose path matches. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Leave out images whose path matches. Repeatable.")
    ] = None,
    column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of Parquet files that holds the images; usually recognised."),
    ] = None,
    key_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of Parquet files that gives sample_key; usually recognised."),
    ] = None,
    executor: options.Executor = "auto",
    workers: options.Workers = None,
    address: options.Address = None,
    shard_size: Annotated[
        int | None, Option(metavar="N", help="Images in each task and output file; by default up to 512.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Remove the run at OUTPUT and start again.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed images again.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Drop the images that are gone from these inputs, with their results.")
    ] = False,
    moved_from: Annotated[
        list[str] | None,
        Option(metavar="OLD", help="Where an input was before it moved; its ids and results stay. Repeatable."),
    ] = None,
    not_moved: Annotated[
        bool, Option("--not-moved", help="Add the inputs as new, although they look like an earlier one that is gone.")
    ] = False,
    sample: Annotated[
        int | None, Option(metavar="N", help="Search only about N of the images, and estimate what all would take.")
    ] = None,
    max_failed: Annotated[
        float, Option(metavar="SHARE", help="Exit with status 1 if more than this share (0 to 1) of the images fails.")
    ] = 0.5,
    image_timeout: Annotated[
        float, Option(metavar="SECONDS", help="Give up on an image after this long; large and zoomed ones get more.")
    ] = 60,
    storage_option: options.StorageOptions = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Propose boxes for every image, into Parquet.

    Repeating the command does only what is missing, so it resumes a run and takes in new or changed images.
    """
    from oop_workflows.running.run import RunError, Summary, run

    def report(summary: Summary | None, error: str | None) -> None:
        if as_json:
            print(json.dumps({**(vars(summary) if summary else {}), "error": error}, indent=2), flush=True)
        elif summary:
            print(summary, flush=True)

    try:
        summary = run(
            inputs,
            output,
            preset=preset,
            top_k=top_k,
            upright=upright,
            weights=weights,
            model=model,
            scale=scale,
            tile=tile,
            zoom=zoom,
            ignore_exif=ignore_exif,
            bands=bands,
            include=include or (),
            exclude=exclude or (),
            column=column,
            key_column=key_column,
            executor=executor,
            workers=workers,
            address=address,
            shard_size=shard_size,
            overwrite=overwrite,
            retry_failed=retry_failed,
            prune=prune,
            moved_from=moved_from or (),
            not_moved=not_moved,
            sample=sample,
            max_failed=max_failed,
            image_timeout=image_timeout,
            storage_options=options.storage_options(storage_option),
            progress=not quiet,
        )
    except OopError as error:
        report(error.summary if isinstance(error, RunError) else None, str(error))
        raise
    report(summary, None)
