"""Labels as pictures: GeoTIFF and PNG."""

import colorsys

import numpy as np

from ..deferred import da
from ..grid import Grid
from ..outputs import Output
from ..source import Source
from .job import LabelJob, counts_of
from .signatures import SIGNATURE, SIGNATURE_KEY

_BLOCK = 256
_MOST_PNG_PIXELS = 2**28
_X_DIMS = ("x", "lon", "longitude")


def check_raster(source: Source) -> Grid:
    grid = source.grid
    if grid is None or len(grid.dims) != 2:
        raise ValueError(
            f"A picture needs rows and columns of cells, and {source.name} has "
            f"{grid.dims if grid else 'rows only'}. Write the labels to .zarr instead."
        )
    return grid


def write_geotiff(job: LabelJob, output: Output) -> None:
    import rasterio
    from rasterio.windows import Window

    from ..readers.gdal import RasterReader, RasterWriter
    from .georeference import get_georeference

    grid, records = check_raster(job.data.source), job.records()
    dims = grid.dims
    if dims[0].lower() in _X_DIMS:
        dims, records = dims[::-1], records.T
    # Whole blocks of the file at a time, since a compressed one cannot be rewritten in place.
    records = records.rechunk(
        tuple(min(2048, -(-size // _BLOCK) * _BLOCK) for size in records.chunksize)
    )
    regions = da.core.slices_from_chunks(records.chunks)
    dtype = np.float32 if "distance" in job.names else np.int32
    profile = {
        "driver": "GTiff",
        "tiled": True,
        "compress": "deflate",
        "bigtiff": "if_safer",
        "nodata": -1,
    }
    profile |= {"height": records.shape[0], "width": records.shape[1], "count": len(job.names)}
    profile |= get_georeference(grid, dims)
    with output.file() as path, rasterio.Env(GDAL_CACHEMAX=64):
        with RasterWriter(str(path), "w", dtype=np.dtype(dtype).name, **profile) as raster:
            raster.descriptions = job.names
            raster.update_tags(**SIGNATURE)

            def write(index: int, chunk: np.ndarray) -> np.ndarray:
                bands = np.nan_to_num(np.array([chunk[name] for name in job.names], dtype), nan=-1)
                raster.write(bands, window=Window.from_slices(*regions[index]))
                return counts_of(chunk)

            job.run(records, write)
        with output.place.errors("write"), RasterReader(str(path)) as written:
            written.checksum(1)  # GDAL does not raise when the disk fills as it closes a file


def write_png(job: LabelJob, output: Output) -> None:
    """A pixel's value is its label, and the largest value, which is transparent, is -1."""
    from PIL import Image, PngImagePlugin

    grid, n_labels = check_raster(job.data.source), len(job.counts) - 1
    if len(job.names) > 1 or n_labels >= 2**16 or np.prod(grid.shape) > _MOST_PNG_PIXELS:
        raise ValueError(
            f"A PNG holds one label of under 65,536 values for up to {_MOST_PNG_PIXELS:,} pixels. "
            "Write .tif or .zarr instead."
        )
    records, pixels = job.records(), np.empty(grid.shape, np.uint8 if n_labels < 256 else np.uint16)
    regions = da.core.slices_from_chunks(records.chunks)

    def paint(index: int, chunk: np.ndarray) -> np.ndarray:
        pixels[regions[index]] = chunk[job.names[0]].astype(pixels.dtype)
        return counts_of(chunk)

    job.run(records, paint)
    picture = Image.fromarray(pixels)
    if n_labels < 256:
        shades = (
            colorsys.hsv_to_rgb(n * 0.618 % 1, 0.65, (0.95, 0.55, 0.75)[n % 3]) for n in range(256)
        )
        picture.putpalette([round(255 * part) for shade in shades for part in shade])
    text_chunks = PngImagePlugin.PngInfo()
    text_chunks.add_text(SIGNATURE_KEY, SIGNATURE[SIGNATURE_KEY])
    with output.file() as path:
        picture.save(path, "PNG", pnginfo=text_chunks, transparency=int(np.iinfo(pixels.dtype).max))
