"""Arguments and options that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from oop_kernels.errors import UsageError

Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Folders, globs, images, list files, tars, zips or Parquet files, on any URL."),
]
InputsAgain = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="INPUT",
        help="The run's inputs again, if they have moved or are web URLs with a user part or query. Repeatable.",
    ),
]
RunOutput = Annotated[str, Argument(metavar="OUTPUT", help="The output folder of `oop run`.")]

Preset = Annotated[
    str, Option("--preset", metavar="learned|paper", help="learned uses a small network; paper follows He and Lau.")
]
TopK = Annotated[
    int | None,
    Option("--top-k", metavar="N", help="Proposals for each image or tile; by default 1,000, and more when zoomed."),
]
Zoom = Annotated[bool, Option("--zoom/--no-zoom", help="Look closer where objects are too small to be found.")]
Upright = Annotated[bool, Option("--upright", help="Propose only upright boxes.")]
Weights = Annotated[str | None, Option("--weights", metavar="FILE", help="The JSON file that `oop fit` wrote.")]
Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="NAME|FILE",
        help="broad (the default; for any images), voc (has seen only VOC's boxes), or a file from `oop train`.",
    ),
]
Scale = Annotated[
    float | None,
    Option("--scale", metavar="F", help="Enlarge images F times, for small objects. Switches automatic zoom off."),
]
Tile = Annotated[
    int | None,
    Option("--tile", metavar="PX", help="Also search overlapping tiles PX pixels wide. Switches automatic zoom off."),
]
Bands = Annotated[
    str | None, Option(metavar="R,G,B", help="The bands to use as red, green and blue, counted from 1; or one band.")
]
IgnoreExif = Annotated[
    bool, Option("--ignore-exif", help="Do not turn images by their EXIF orientation; for labels that disregard it.")
]

Executor = Annotated[
    str,
    Option(
        "--executor", metavar="auto|local|ray|dask", help="What runs the workers; auto is local unless on a cluster."
    ),
]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", help="Worker processes; by default one for each core.")
]
Address = Annotated[str | None, Option("--address", metavar="ADDRESS", help="A Ray or Dask cluster to join.")]
StorageOptions = Annotated[
    list[str] | None,
    Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="A setting of S3 or other storage (fsspec), such as anon=true. Repeatable.",
    ),
]

Overwrite = Annotated[
    bool, Option("--overwrite", help="Also replace files that this command did not write, or that have been edited.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()` as the keywords of its Python function, whose defaults apply to unset options."""
    named = {name: value for name, value in given.items() if value is not None}
    named["storage_options"] = storage_options(named.pop("storage_option", None))
    named["progress"] = not named.pop("quiet")
    return named.pop("limits", {}) | named


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` pairs. Dots in a key nest: `client_kwargs.region_name=eu-west-1`."""
    options: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        *outer, last = key.split(".")
        level = options
        for name in outer:
            level = level.setdefault(name, {}) if isinstance(level, dict) else level
        if not equals or not last or not isinstance(level, dict):
            # The pair is not quoted back: it may be a secret.
            raise UsageError("Each --storage-option must be KEY=VALUE.")
        level[last] = text if last in ("key", "secret", "token", "password", "username") else _typed(text)
    return options


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text
