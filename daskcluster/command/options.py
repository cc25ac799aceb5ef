"""Options that several commands share. Those that a user leaves out arrive as None."""

import json
from collections.abc import Callable
from typing import Any

import click

from ..data.options import TEXT, VARIABLES

COUNT = click.IntRange(1)

READING = (*TEXT, *VARIABLES, "bands", "format", "nodata", "cache")
WRITING = ("distances", "keep", "cuts")
RUNNING = ("workers", "scheduler", "memory_limit", "tls_ca_file", "tls_cert", "tls_key")
_FILE = click.Path(exists=True, dir_okay=False)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def counts(text: str) -> list[int]:
    return list(map(int, names(text)))


def ranges(text: str) -> list[int]:
    ends = [list(map(int, part.split("-", 1))) for part in names(text)]
    return [k for pair in ends for k in range(pair[0], min(pair[-1], pair[0] + 10_000) + 1)]


def _dimensions(text: str) -> list[str | int]:
    return [int(name) if name.lstrip("-").isdecimal() else name for name in names(text)]


def _header(text: str) -> bool | int:
    return int(text) if text.isdecimal() else click.BOOL(text)


def _storage_options(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    if not all("=" in pair for pair in pairs):
        raise click.UsageError("--storage-option takes KEY=VALUE.")  # which may hold a secret
    split = (pair.split("=", 1) for pair in pairs)
    return {
        k: json.loads(v) if v in ("true", "false") or v[:1] == "{" else v for k, v in split
    } or None


def _list_of(*flags: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(*flags, **{"type": names, "metavar": "A,B", **more})


def _flag(name: str, text: str) -> Callable[[Any], Any]:
    return click.option(name, is_flag=True, default=None, help=text)


data = click.argument("data", nargs=-1, required=True)
model = click.argument("model_path", metavar="MODEL")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
save = click.option("--model", "save_path", metavar="PATH", help="Save the model to this file.")

storage = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    callback=_storage_options,
    metavar="KEY=VALUE",
    help="For URLs, passed to fsspec. May be repeated.",
)

fitting = _together(
    _flag("--standardize", "Divide each feature by its standard deviation."),
    click.option(
        "--seed", "--random-state", "random_state", type=click.IntRange(0), help="Repeat a fit."
    ),
    click.option("--sample-weight", metavar="PATH", help="A .npy or Zarr array of row weights."),
    click.option("--weights", metavar="NAME", help="Tables: the column of row weights."),
    click.option(
        "--cache/--no-cache", default=None, help="Keep rows in memory. Default: if they fit."
    ),
)

checkpoint = click.option(
    "--checkpoint", metavar="PATH", help="Keep progress in this file. The same command resumes."
)
report = click.option(
    "--report", metavar="PATH", help="Write a page of pictures and tables (.html)."
)

reading = _together(
    _list_of("--columns", help="Tables: the features. Default: all numeric columns."),
    _list_of("--exclude", help="Tables: columns that are not features."),
    click.option("--ids", metavar="NAME", help="Tables: the column that identifies rows."),
    _list_of("--variable", help="Arrays: which to read from a file of several."),
    _list_of("--feature-dim", type=_dimensions, help="Arrays: the dimensions that hold features."),
    _list_of("--bands", type=_dimensions, help="Rasters: the feature bands, numbered from 1."),
    click.option("--format", help="The file format, where the suffix does not identify it."),
    click.option("--nodata", type=float, help="Skip rows that hold this value."),
    click.option(
        "--missing",
        type=click.Choice(["raise", "skip"]),
        help="What to do with rows that hold NaN or infinity. Skipped rows are labelled -1.",
    ),
    click.option("--sep", help="Text: the separator."),
    click.option("--decimal", help="Text: the decimal mark."),
    click.option("--thousands", help="Text: the thousands separator."),
    click.option("--header", type=_header, metavar="true|false|N", help="Text: the line of names."),
    click.option("--encoding", help="Text: the encoding."),
    _list_of("--na-values", help="Text: further spellings of a missing value."),
    storage,
)

writing = _together(
    click.option(
        "--labels",
        metavar="PATH",
        help="Write labels: .parquet, .csv, .zarr, .npy, .tif, .png or folder/.",
    ),
    _flag("--distances", "Write distances beside the labels."),
    _list_of("--keep", help="Columns to copy beside the labels."),
    click.option("--overwrite", is_flag=True, help="Replace earlier outputs."),
)

tree_outputs = _together(
    _list_of("--cuts", type=counts, metavar="K,K", help="Write a column of labels for each cut."),
    click.option("--dendrogram", metavar="PATH", help="Draw the tree into a .png, .svg or .pdf."),
)

running = _together(
    click.option(
        "--device", type=click.Choice(["cpu", "cuda"]), help="cuda assigns rows on an NVIDIA GPU."
    ),
    click.option("--workers", type=COUNT, help="Start a local cluster of this many processes."),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Use a running cluster. Defaults to DASK_SCHEDULER_ADDRESS, if that is set.",
    ),
    click.option("--tls-ca-file", type=_FILE, help="TLS: the cluster's authority."),
    click.option("--tls-cert", type=_FILE, help="TLS: this client's certificate."),
    click.option("--tls-key", type=_FILE, help="TLS: this client's key."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each process, such as 4GB."),
    click.option(
        "--verbose/--quiet",
        "-v/-q",
        default=None,
        help="Show progress. On by default in a terminal.",
    ),
)
