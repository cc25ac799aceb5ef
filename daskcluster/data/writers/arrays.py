"""Labels as arrays in the input's shape: a Zarr group or a .npy file."""

import json
import math
import warnings
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from dask.task_spec import Task

from ..deferred import da
from ..location import Location
from ..mapping import chunks_of
from ..outputs import Output, writing_to
from .job import CHUNK_ROWS, LabelJob, counts_of
from .signatures import SIGNATURE_KEY, make_npy_header

#: The version of a label store's layout.
_FORMAT = 1


def write_npy(job: LabelJob, output: Output) -> None:
    records, grid = job.records_in_order(), job.data.source.grid
    dtype = job.record if len(job.names) > 1 else job.record[0]
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False}
    starts = [0, *accumulate(records.chunks[0])]
    with output.file() as path, path.open("wb") as file:
        shape = tuple(map(int, grid.shape if grid else records.shape))
        file.write(make_npy_header(header | {"shape": shape}))
        offset = file.tell()

        def write(index: int, chunk: np.ndarray) -> np.ndarray:
            file.seek(offset + starts[index] * dtype.itemsize)
            file.write(chunk.tobytes())
            return counts_of(chunk)

        job.run(records, write)


def write_zarr(job: LabelJob, output: Output, chunks: int | None, shards: int | None) -> None:
    import zarr

    records, grid = job.records(), job.data.source.grid
    if chunks:
        tile = (chunks,) * records.ndim
    elif records.ndim > 1 and math.prod(records.chunksize) <= 16 * CHUNK_ROWS:
        tile = tuple(max(1, size) for size in records.chunksize)
    else:
        tile = tuple(
            max(1, min(size, int(CHUNK_ROWS ** (1 / records.ndim)))) for size in records.shape
        )
    # Two tasks that write into one shard or chunk lose each other's values.
    unit = (shards,) * records.ndim if shards else tile
    unit = (
        (unit[0] * max(1, CHUNK_ROWS // math.prod(unit)), *unit[1:]) if records.ndim == 1 else unit
    )

    def outline(path: Path) -> None:
        attrs = {}
        if grid and grid.coords:
            import xarray as xr

            xr.Dataset(coords=grid.coords).drop_encoding().compute().to_zarr(
                path, consolidated=False, zarr_format=3
            )
            others = [str(name) for name in grid.coords if name not in grid.dims]
            attrs = {**grid.attrs, "coordinates": " ".join(others)}
        group = zarr.open_group(path, mode="a", zarr_format=3)
        for name in job.names:
            group.create_array(
                name,
                shape=records.shape,
                dtype=job.record[name],
                chunks=tile,
                shards=(shards,) * records.ndim if shards else None,
                fill_value=-1 if job.record[name].kind == "i" else np.nan,
                dimension_names=grid.dims if grid else ["row"],
                attributes={
                    key: np.asarray(value).tolist() if key == "transform" else str(value)
                    for key, value in attrs.items()
                    if value
                },
            )
        group.attrs[SIGNATURE_KEY] = {"format": _FORMAT, "arrays": sorted(group.keys())}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata")  # xarray warns without it
            zarr.consolidate_metadata(group.store)

    with output.folder(outline) as folder:
        if records.size:
            aligned = records.rechunk(unit)
            spans = chunks_of(aligned)
            regions = zip(spans.tasks, da.core.slices_from_chunks(aligned.chunks), strict=True)
            tasks = [Task(None, _store, chunk, folder, region) for chunk, region in regions]
            job.run(spans._replace(tasks=tasks), lambda _, counts: counts)


def is_label_store(location: Location) -> bool:
    """Whether the folder is a label store that the user has added nothing to."""
    path = Path(location.url)
    try:
        description = json.loads((path / "zarr.json").read_bytes())
        ours = {"zarr.json", *description["attributes"][SIGNATURE_KEY]["arrays"]}
        return all(entry.name in (*ours, ".DS_Store") for entry in path.iterdir())
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _store(records: np.ndarray, folder: Location, region: tuple[slice, ...]) -> np.ndarray:
    import zarr

    from ..readers.zarr_stores import store_at

    # Zarr would delete the key of a chunk of fill values, and fsspec expands globs in that path.
    config: Any = {"write_empty_chunks": folder.local is None}
    with writing_to(folder), folder.errors("write"):
        for name in records.dtype.names or ():
            array = zarr.open_array(**store_at(folder / name), mode="r+")
            array.with_config(config)[region] = records[name]
    return counts_of(records)
