"""GeoTIFFs and other GDAL rasters: one file of any number of bands, or several on one grid."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from rasterio.windows import Window

from ..location import Location
from ..nodata import match_nodata
from ..options import RASTER, Options
from ..source import Source
from .arrays import StoredArray, tiled
from .bands import select_bands
from .gdal import list_raster_files, open_raster
from .labelled import Layer, open_layers
from .raster_pages import Band, Page, read_pages

_TILE_VALUES = 2**22
_COLOR_NAMES = ("red", "green", "blue")


def open_files(files: Sequence[Location], options: Options) -> Source:
    options.allow(RASTER, "a GeoTIFF")
    pages = [page for file in files for page in read_pages(file)]
    selected = _select_bands(pages, options)
    nodata = options.or_hint("nodata")
    feature_bands = {(page, band.number) for page, band in selected}
    parts = []
    for page, pairs in groupby(selected, key=lambda pair: pair[0]):
        alpha_numbers = [band.number for band in page.bands if band.is_alpha]
        alpha_numbers = [number for number in alpha_numbers if (page, number) not in feature_bands]
        parts.append(PageSource(page, [band for _, band in pairs], alpha_numbers, nodata))
    first_page = parts[0].page
    for part in parts[1:]:
        _check_same_grid(first_page, part.page)

    first_file_features = sum(part.shape[0] for part in parts if part.page.file == first_page.file)
    tile_shape = _get_tile_shape(first_page.block_shape, first_file_features)
    for part in parts:
        part.stored_chunks = (part.shape[0], *tile_shape)
    coords = first_page.create_coordinates()
    names = [name for _, band in selected for name in _get_feature_names(band)]
    if all(names):
        coords["band"] = names
    values = da.concatenate([tiled(part) for part in parts])
    array = xr.DataArray(values, coords, ("band", "y", "x"))
    layer = Layer(array, values, any(part.has_nodata for part in parts))
    source = open_layers([layer], Options(feature_dim=options.feature_dim))
    source.indirect_locations = tuple(
        member for file in files for member in list_raster_files(file)
    )
    return source


def _select_bands(pages: Sequence[Page], options: Options) -> list[tuple[Page, Band]]:
    """Return the requested bands as they are stored, or else all but alpha, with their palettes."""
    pairs = [(page, band) for page in pages for band in page.bands]
    indexes = select_bands([band.description for _, band in pairs], options, pages[0].file)
    if indexes is not None:
        return [(pairs[index][0], replace(pairs[index][1], palette=None)) for index in indexes]
    numbers = [number for number, (_, band) in enumerate(pairs, 1) if not band.is_alpha]
    for number, (page, band) in enumerate(pairs, 1):
        if band.is_alpha and page.is_ambiguous_alpha(band):
            with_band = ",".join(map(str, range(1, len(pairs) + 1)))
            without_band = ",".join(map(str, numbers))
            raise ValueError(
                f"Band {band.number} of {page} is tagged as alpha, but has many distinct values, "
                f"as near-infrared would. Set bands= to {with_band} if band {number} is data, or "
                f"to {without_band} if it is transparency."
            )
    return [pairs[number - 1] for number in numbers]


def _check_same_grid(first: Page, other: Page) -> None:
    if first.has_same_grid(other):
        return
    remedy = "Several files are read as bands; for a mosaic, build a VRT."
    if first.file == other.file:
        remedy = "All pages are read as bands; choose those of one size with bands=."
    raise ValueError(
        f"{first} and {other} are not on one grid: their size, position or CRS differ. {remedy}"
    )


def _get_tile_shape(block_shape: tuple[int, int], feature_count: int) -> tuple[int, int]:
    block_height, block_width = block_shape
    cell_count = _TILE_VALUES // feature_count
    width = block_width * max(1, math.isqrt(cell_count) // block_width)
    return block_height * max(1, cell_count // width // block_height), width


def _get_feature_names(band: Band) -> list[str | None]:
    if band.palette is None:
        return [band.description]
    return [band.description and f"{band.description} {color}" for color in _COLOR_NAMES]


class PageSource(StoredArray):
    """Some bands of one page, with scales and palettes applied and no-data as NaN."""

    def __init__(
        self, page: Page, bands: Sequence[Band], alpha_numbers: Sequence[int], nodata: float | None
    ) -> None:
        """Cells that are 0 in one of the bands `alpha_numbers` are no-data."""
        self.page = page
        self._bands = bands
        self._alpha_numbers = alpha_numbers
        self._nodata = nodata
        self._has_palette = any(band.palette is not None for band in bands)
        self.shape = (sum(len(_get_feature_names(band)) for band in bands), *page.shape)
        self.has_nodata = (
            nodata is not None
            or self._has_palette
            or bool(alpha_numbers)
            or any(band.nodata is not None or band.mask_number for band in bands)
        )
        dtypes = {band.dtype for band in bands}
        if any(map(_is_scaled, bands)):
            dtypes.add(np.dtype(np.float64))
        if self.has_nodata:
            dtypes.add(np.dtype(np.float32))
        self.dtype = np.result_type(*dtypes)

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        features, rows, columns = index
        window = Window.from_slices(rows, columns, *self.page.shape)
        mask_numbers = {band.mask_number for band in self._bands if band.mask_number}
        with open_raster(self.page.file, self.page.number, self.reading(index)) as raster:
            stored = self._read_bands(raster, window)
            transparent = [raster.read(n, window=window) == 0 for n in self._alpha_numbers]
            masks = {n: raster.read_masks(n, window=window) == 0 for n in mask_numbers}
        values = np.asarray(self._expand_palettes(stored), self.dtype)
        start = 0
        for band, cells in zip(self._bands, stored, strict=True):
            band_values = values[start : start + len(_get_feature_names(band))]
            start += len(band_values)
            # `band_values` may be a view of `cells`, so these are found before any scaling.
            band_masks = [*transparent, *self._find_nodata(band, cells)]
            if band.mask_number:
                band_masks.append(masks[band.mask_number])
            if _is_scaled(band):
                with np.errstate(over="ignore"):  # no-data near the limit of the type overflows
                    band_values *= band.scale
                    band_values += band.offset
            for mask in band_masks:
                if mask.any():
                    np.copyto(band_values, np.nan, where=mask)
        return values[features]

    def _read_bands(self, raster: Any, window: Window) -> Any:
        numbers = [band.number for band in self._bands]
        if len({band.dtype for band in self._bands}) == 1:
            return raster.read(numbers, window=window)
        return [raster.read(number, window=window) for number in numbers]

    def _expand_palettes(self, stored: Any) -> Any:
        if not self._has_palette:
            return stored
        planes = []
        for band, cells in zip(self._bands, stored, strict=True):
            if band.palette is None:
                planes.append(cells)
            else:
                planes.extend(color.take(cells, mode="clip") for color in band.palette.T[:3])
        return planes

    def _find_nodata(self, band: Band, cells: np.ndarray) -> list[np.ndarray]:
        values = {each for each in (band.nodata, self._nodata) if each is not None}
        masks = [
            match_nodata(cells, each, tolerant=True) for each in values if not math.isnan(each)
        ]
        if band.palette is not None:
            masks.append((band.palette[:, 3] == 0).take(cells, mode="clip"))
        return masks


def _is_scaled(band: Band) -> bool:
    return band.palette is None and (band.scale != 1 or band.offset != 0)
