"""From paths, patterns and URLs to the files that they name, and the reader of their format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from ...extras import require
from ..listing import is_hidden, is_pattern, list_files
from ..location import Location, PathLike
from ..options import Options
from ..source import Source
from .table_formats import check_plain_directory


class Format(NamedTuple):
    reader_module: str
    suffixes: tuple[str, ...]
    extra: str = ""
    required_modules: tuple[str, ...] = ()
    #: Whether arrays are looked up by name on each read, so that the rest of the file may change.
    is_container: bool = False


FORMATS = {
    "npy": Format("npy", (".npy", ".npz")),
    "zarr": Format("zarr_array", (".zarr",), "", ("zarr", "zarrs"), is_container=True),
    "parquet": Format("parquet", (".parquet", ".parq", ".pq"), "tables", ("pyarrow",)),
    "csv": Format(
        "text",
        (".csv", ".tsv", ".tab", ".txt", ".data", ".dat"),
        "tables",
        ("pyarrow", "charset_normalizer"),
    ),
    "hdf5": Format(
        "hdf5", (".h5", ".hdf5", ".hdf", ".he5", ".h5ad"), "arrays", ("h5py",), is_container=True
    ),
    "netcdf": Format("netcdf", (".nc", ".nc4", ".cdf"), "arrays", ("xarray", "h5netcdf", "h5py")),
    "geotiff": Format(
        "geotiff", (".tif", ".tiff", ".vrt", ".jp2"), "arrays", ("xarray", "rasterio")
    ),
    "image": Format(
        "image", (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"), "arrays", ("PIL",)
    ),
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_PARQUET_SIGNATURE = b"PAR1"
#: Documentation, code, checksums and sidecar files, which directories hold beside their data.
_ANCILLARY_SUFFIXES = {
    *(".md", ".rst", ".pdf", ".html", ".doc", ".docx", ".pptx", ".names", ".cff", ".bib"),
    *(".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".xml", ".avsc", ".dvc"),
    *(".py", ".ipynb", ".r", ".sh", ".sbatch", ".sql"),
    *(".crc", ".md5", ".sha1", ".sha256", ".lock", ".metadata", ".bak"),
    *(".ovr", ".msk", ".tfw", ".pgw", ".jgw", ".wld", ".prj", ".qml", ".csvt"),
}
_ANCILLARY_NAME = re.compile(
    r"(readme|licen[cs]e(-[a-z]+)?|copying|notice|changelog|manifest|version|makefile|dockerfile"
    r"|(md5|sha\d+|check)sums?)(\.txt)?"
    r"|thumbs\.db|.*:zone\.identifier|.*~|~\$.*",  # left by Windows and by editors
    re.IGNORECASE,
)
#: Ancillary, unless format="csv" declares them to be data.
_LOG_SUFFIXES = {".log", ".out", ".err"}


def open_paths(paths: Sequence[PathLike], options: Options) -> Source:
    """Return the source of all the files that `paths` name, which must have one format."""
    if options.format is not None and options.format not in FORMATS:
        raise ValueError(f"format must be one of {list(FORMATS)}, not {options.format!r}.")
    locations = [Location.of(path, options.storage_options) for path in paths]
    pairs = [pair for location in locations for pair in _find_data_files(location, options.format)]
    examples = dict(pairs)
    if len(examples) > 1:
        first_file, second_file, *_ = examples.values()
        raise ValueError(
            f"{first_file} and {second_file} differ in format. Choose files with a pattern like "
            "*.parquet."
        )
    file_format = FORMATS[pairs[0][0]]
    require(file_format.extra, *file_format.required_modules)
    files = [file for _, file in pairs]
    if file_format.is_container:
        files = [replace(file, version=None) for file in files]
    reader = import_module(f".{file_format.reader_module}", __package__)
    source = reader.open_files(files, replace(options, format=None))

    source.modules = file_format.required_modules
    if any(location.url.startswith("s3") for location in locations):
        source.modules += ("s3fs",)
    source.name = str(locations[0])
    if len(locations) > 1:
        source.name += f" and {len(locations) - 1} more"
    files_by_url = {file.url: file for file in files}
    given = [files_by_url.pop(location.url, location) for location in locations]
    source.locations = (*given, *files_by_url.values())
    source.lazy = True
    return source


def _find_data_files(location: Location, format_name: str | None) -> list[tuple[str, Location]]:
    """Return the format name and the location of each data file that `location` names."""
    if _is_zarr_store(location, format_name):
        return [("zarr", location)]
    files = list_files(location)
    if not files and not location.exists():
        raise FileNotFoundError(f"{location} does not exist.")
    if files == [location]:
        return [(format_name or _require_format(files[0]), files[0])]
    files = [file for file in files if not _is_ancillary(file, format_name)]
    if not files:
        raise ValueError(f"Cannot read {location}: it holds no data files. {_list_formats()}")
    pairs = [(format_name or _require_format(file), file) for file in files]
    if pairs[0][0] == "parquet":
        check_plain_directory(location, files)
    return pairs


def _is_zarr_store(location: Location, format_name: str | None) -> bool:
    if location.is_http:  # servers need not list directories
        return format_name == "zarr" or location.suffixes[-1:] == [".zarr"]
    if format_name == "zarr":
        return not is_pattern(location)
    return location.is_folder() and any((location / name).exists() for name in _ZARR_METADATA)


def _is_ancillary(file: Location, format_name: str | None) -> bool:
    if _ANCILLARY_NAME.fullmatch(file.name):
        return True
    if _get_format_by_suffix(file.suffixes):
        return False
    suffixes = _ANCILLARY_SUFFIXES if format_name == "csv" else _ANCILLARY_SUFFIXES | _LOG_SUFFIXES
    is_empty = file.version is not None and file.version.size == 0
    return is_hidden(file.name) or is_empty or not suffixes.isdisjoint(file.suffixes[-1:])


def _require_format(file: Location) -> str:
    """Return the format of `file`, by its suffix, its link target's suffix or its signature."""
    target = replace(file, link_name="")
    if name := _get_format_by_suffix(file.suffixes) or _get_format_by_suffix(target.suffixes):
        return name
    # Hive and Spark give Parquet files no suffix, or that of the page compression.
    with file.errors("read"), file.open() as stream:
        if stream.read(len(_PARQUET_SIGNATURE)) == _PARQUET_SIGNATURE:
            return "parquet"
    raise ValueError(
        f"Cannot read {file}: it is in no known format. {_list_formats()} Give format= if it has "
        "one of these, or omit the file with a pattern like *.parquet."
    )


def _get_format_by_suffix(suffixes: Sequence[str]) -> str | None:
    *_, inner_suffix, last_suffix = "", "", *suffixes
    if last_suffix in COMPRESSIONS:
        return "csv" if inner_suffix in FORMATS["csv"].suffixes or last_suffix == ".zip" else None
    return next((name for name in FORMATS if last_suffix in FORMATS[name].suffixes), None)


def _list_formats() -> str:
    return f"The formats are {', '.join(FORMATS)}."
