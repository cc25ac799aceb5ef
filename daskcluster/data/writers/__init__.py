"""One writer for each format of labels, and the choice among them."""

import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ...extras import require
from ..inputs import InputFiles
from ..location import Location, PathLike
from ..outputs import Output
from ..runners import check_locations_may_travel
from ..source import Source
from . import arrays, rasters
from .job import LabelJob
from .signatures import is_label_file


class LabelWriter:
    """Checks its destination when it is made, before any labels are computed."""

    def __init__(
        self,
        path: PathLike,
        inputs: InputFiles,
        overwrite: bool,
        storage_options: Mapping[str, Any] | None = None,
        chunks: int | None = None,
        shards: int | None = None,
        is_private: bool = False,
    ) -> None:
        place = Location.of(path, storage_options)
        is_folder = os.fspath(path).endswith(("/", os.sep))
        self.suffix = os.path.splitext(os.fspath(path).rstrip("/"))[1].lower()
        _check_layout(self.suffix, chunks, shards)
        output = partial(Output, place, inputs, overwrite, is_private=is_private)
        is_earlier_file = partial(is_label_file, self.suffix)
        self._write: Callable[..., None]
        if self.suffix == ".zarr":
            self._write = partial(arrays.write_zarr, chunks=chunks, shards=shards)
            self.output = output(arrays.is_label_store, "zarr.json")
        elif self.suffix in (".parquet", ".csv") or (is_folder and not self.suffix):
            require("tables", "pyarrow")
            from . import tables

            if is_folder and self.suffix != ".csv":
                self._write, self.suffix = tables.write_parquet_folder, ".parquet"
                self.output = output(tables.is_label_folder, "_SUCCESS")
            else:
                self._write = tables.write_csv if self.suffix == ".csv" else tables.write_parquet
                self.output = output(is_earlier_file)
        elif self.suffix in (".npy", ".tif", ".tiff", ".png"):
            require("arrays", *{".npy": (), ".png": ("PIL",)}.get(self.suffix, ("rasterio",)))
            writers = {".npy": arrays.write_npy, ".png": rasters.write_png}
            self._write, self.output = (
                writers.get(self.suffix, rasters.write_geotiff),
                output(is_earlier_file),
            )
        else:
            raise ValueError(
                f"Cannot write labels to {place}: the name must end in .parquet, .csv, .zarr, "
                ".npy, .tif or .png, or in / for a folder of Parquet files."
            )

    def check(self, source: Source, keep: Sequence[str]) -> None:
        """Refuse a format that cannot hold this source's labels."""
        if keep and self.suffix not in (".parquet", ".csv"):
            raise ValueError("keep only applies to labels written to Parquet or CSV.")
        source.with_extra(keep)
        if self.suffix in (".tif", ".tiff", ".png"):
            rasters.check_raster(source)

    def write(self, job: LabelJob) -> None:
        self.check(job.data.source, job.keep)
        if self.output.marker:  # workers write directories
            check_locations_may_travel(job.data.source, [self.output.place])
        try:
            self._write(job, self.output)
        finally:
            job.progress.close()


def _check_layout(suffix: str, chunks: int | None, shards: int | None) -> None:
    for name, size in (("chunks", chunks), ("shards", shards)):
        if size is not None and suffix != ".zarr":
            raise ValueError(f"{name} only applies to labels written to Zarr.")
        if size is not None and not (isinstance(size, numbers.Integral) and size > 0):
            raise ValueError(f"{name} must be a positive number of rows, not {size!r}.")
    if shards and (not chunks or shards % chunks):
        raise ValueError(f"shards={shards} needs chunks that divide it, not chunks={chunks}.")
