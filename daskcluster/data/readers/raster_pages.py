"""The metadata of a raster file, with one page for each image that it holds."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from ..location import BadData, Location
from .gdal import open_raster

#: Grids are equal if their corners are less than this many pixels apart.
_GRID_TOLERANCE = 0.01
#: A sample of an alpha band ends after this many windows that are not fully transparent.
_SAMPLE_WINDOW_COUNT = 8
_SAMPLE_WINDOW_CELLS = 2**14
#: An alpha band may be a measurement if it has more levels, on a larger share of visible cells.
_MAX_ALPHA_LEVELS = 8
_MAX_TRANSLUCENT_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Band:
    #: From 1 within its page, as in GDAL.
    number: int
    dtype: np.dtype
    description: str | None
    nodata: float | None
    scale: float
    offset: float
    is_alpha: bool
    #: The number of the band whose GDAL mask applies, unless that is only no-data or alpha.
    mask_number: int | None
    #: Rows of red, green, blue and alpha. The last is transparent, for indexes that have no color.
    palette: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Page:
    file: Location
    number: int
    shape: tuple[int, int]
    block_shape: tuple[int, int]
    bands: tuple[Band, ...]
    crs: Any
    transform: Any
    #: Ground control points and RPCs of a raster that has no transform, as rioxarray stores them.
    control_attrs: dict[str, str]

    def __str__(self) -> str:
        return f"page {self.number} of {self.file}" if self.number > 1 else str(self.file)

    def has_same_grid(self, other: "Page") -> bool:
        if self.shape != other.shape:
            return False
        if other.number > 1 and other.crs is None and other.transform == other.transform.identity():
            return True  # usually only the first page is georeferenced
        if self.crs != other.crs or self.control_attrs != other.control_attrs:
            return False
        if self.transform == other.transform:
            return True
        if self.transform.is_degenerate:
            return False
        height, width = self.shape
        corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        own_matrix, other_matrix = (np.reshape(list(p.transform), (3, 3)) for p in (self, other))
        shifts = np.linalg.solve(own_matrix, (other_matrix - own_matrix) @ corners)
        return bool(np.abs(shifts).max() < _GRID_TOLERANCE)

    def create_coordinates(self) -> dict[str, Any]:
        """Return the cell centers, and the georeferencing as CF and GDAL spell it."""
        transform = self.transform
        coordinates: dict[str, Any] = {}
        if transform.b == 0 and transform.d == 0:
            coordinates["y"] = transform.f + transform.e * (np.arange(self.shape[0]) + 0.5)
            coordinates["x"] = transform.c + transform.a * (np.arange(self.shape[1]) + 0.5)
        wkt = self.crs.to_wkt() if self.crs else ""
        attrs = {
            "crs_wkt": wkt,
            "spatial_ref": wkt,
            "GeoTransform": " ".join(map(repr, transform.to_gdal())),
            **self.control_attrs,
        }
        return coordinates | {"spatial_ref": xr.Variable((), 0, attrs)}

    def is_ambiguous_alpha(self, band: Band) -> bool:
        """Return whether an alpha band looks like a measurement, such as near-infrared."""
        visible = self._sample_nonzero(band)
        translucent = visible[visible < visible.max(initial=0)]
        has_many_levels = len(np.unique(visible)) > _MAX_ALPHA_LEVELS
        return has_many_levels and len(translucent) > _MAX_TRANSLUCENT_SHARE * len(visible)

    def _sample_nonzero(self, band: Band) -> np.ndarray:
        """Read whole blocks in a seeded random order, until enough of them hold nonzero cells."""
        block_height, width = self.block_shape
        height = block_height * math.ceil(_SAMPLE_WINDOW_CELLS / (block_height * width))
        counts = (math.ceil(self.shape[0] / height), math.ceil(self.shape[1] / width))
        samples = []
        with open_raster(self.file, self.number) as raster:
            for index in np.random.default_rng(0).permutation(math.prod(counts)):
                row, column = divmod(int(index), counts[1])
                window = Window(column * width, row * height, width, height)
                cells = raster.read(band.number, window=window)
                if cells.any():
                    samples.append(cells[cells != 0])
                if len(samples) == _SAMPLE_WINDOW_COUNT:
                    break
        return np.concatenate(samples) if samples else np.empty(0)


def read_pages(file: Location) -> list[Page]:
    with open_raster(file) as raster:
        if not raster.count:
            raise BadData(f"{file} has no raster bands. Give the format= of its contents.")
        pages = [_describe_page(file, 1, raster)]
        # GDAL lists neither overviews nor masks here.
        page_names = raster.subdatasets if raster.driver == "GTiff" else []
    for number in (int(name.split(":")[1]) for name in page_names[1:]):
        with open_raster(file, number) as raster:
            pages.append(_describe_page(file, number, raster))
    return pages


def _describe_page(file: Location, number: int, raster: Any) -> Page:
    crs = raster.crs
    control_attrs = {}
    points, points_crs = raster.gcps
    if points and raster.transform == raster.transform.identity():
        crs = points_crs
        control_attrs["gcps"] = _encode_control_points(points)
    if raster.rpcs:
        control_attrs["rpcs"] = json.dumps(raster.rpcs.to_dict())
    bands = _describe_bands(raster)
    block_shape = raster.block_shapes[0]
    return Page(
        file, number, raster.shape, block_shape, bands, crs, raster.transform, control_attrs
    )


def _encode_control_points(points: Any) -> str:
    features = [
        {
            "type": "Feature",
            "properties": {"id": point.id, "info": point.info, "row": point.row, "col": point.col},
            "geometry": {"type": "Point", "coordinates": [point.x, point.y, point.z]},
        }
        for point in points
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def _describe_bands(raster: Any) -> tuple[Band, ...]:
    # rasterio computes each of these properties for all bands, on every access.
    kinds = raster.colorinterp
    has_only_alpha = set(kinds) == {ColorInterp.alpha}
    properties = zip(
        raster.dtypes,
        raster.descriptions,
        raster.nodatavals,
        raster.scales,
        raster.offsets,
        raster.mask_flag_enums,
        strict=True,
    )
    bands = []
    dataset_mask_number = None
    for index, (dtype_name, description, nodata, scale, offset, flags) in enumerate(properties):
        number = index + 1
        dtype = np.dtype("complex64" if dtype_name.startswith("complex") else dtype_name)
        if nodata is not None and dtype.kind in "iu" and math.isfinite(nodata):
            nodata = float(math.trunc(nodata))  # as GDAL's mask does
        mask_number = None if flags else number
        if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            dataset_mask_number = dataset_mask_number or number
            mask_number = dataset_mask_number
        is_alpha = kinds[index] == ColorInterp.alpha and not has_only_alpha
        has_palette = kinds[index] == ColorInterp.palette and dtype.kind in "iu"
        palette = _read_palette(raster, number) if has_palette else None
        bands.append(
            Band(number, dtype, description, nodata, scale, offset, is_alpha, mask_number, palette)
        )
    return tuple(bands)


def _read_palette(raster: Any, number: int) -> np.ndarray | None:
    """Return None where GDAL only synthesizes a palette, for bilevel and inverted gray images."""
    try:
        colors = list(raster.colormap(number).values())
    except ValueError:  # a VRT may keep the color interpretation without the table
        return None
    is_inverted = raster.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
    is_bilevel = [color[:3] for color in colors] == [(0, 0, 0), (255, 255, 255)]
    return None if is_inverted or is_bilevel else np.array([*colors, (0, 0, 0, 0)], np.uint8)
