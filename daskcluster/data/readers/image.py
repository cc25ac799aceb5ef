"""Ordinary images, which are decoded whole. Frames and several files of one size are bands."""

import re
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from ...extras import require
from ..location import Location
from ..options import Options
from ..source import Source
from .arrays import as_rows
from .bands import select_bands

_COLOR_NAMES = {1: ("gray",), 3: ("red", "green", "blue")}


class _Frame(NamedTuple):
    #: Of shape (height, width, 1 or 3).
    colors: np.ndarray
    alpha: np.ndarray | None


def open_files(files: Sequence[Location], options: Options) -> Source:
    options.allow(("bands",), "an image")
    frames = [frame for file in files for frame in _read_frames(file)]
    # For each band: its description, the index of its frame, and its pixels.
    bands = []
    for frame_index, frame in enumerate(frames):
        for channel, name in enumerate(_COLOR_NAMES[frame.colors.shape[2]]):
            bands.append((name, frame_index, frame.colors[..., channel]))
        if frame.alpha is not None:
            bands.append(("alpha", frame_index, frame.alpha))
    indexes = select_bands([name for name, _, _ in bands], options, files[0])
    if indexes is None:
        indexes = [index for index, (name, _, _) in enumerate(bands) if name != "alpha"]
    selected = [bands[index] for index in indexes]
    if len({pixels.shape for _, _, pixels in selected}) > 1:
        raise ValueError(f"{files[0]} and the other images differ in size, so they are not bands.")

    values = np.stack([pixels for _, _, pixels in selected], axis=-1)
    masking_frames = {frame_index for _, frame_index, _ in selected}
    masking_frames -= {frame_index for name, frame_index, _ in selected if name == "alpha"}
    alphas = [frames[frame_index].alpha for frame_index in masking_frames]
    if transparent := [alpha == 0 for alpha in alphas if alpha is not None]:
        mask = np.any(transparent, axis=0)[..., None]
        values = np.ma.masked_array(values, np.broadcast_to(mask, values.shape))
    return as_rows(values, ("y", "x", "band"), [2])


def _read_frames(file: Location) -> list[_Frame]:
    """Return the frames in the orientation in which they are displayed."""
    with file.errors("read"), file.open() as stream, Image.open(stream) as image:
        if _has_16_bit_samples(image):
            return [_read_with_gdal(stream, image)]
        # The further images in a camera's JPEG are previews and depth maps.
        frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        return [_convert_frame(ImageOps.exif_transpose(frame)) for frame in frames]


def _convert_frame(image: Image.Image) -> _Frame:
    band_names = image.getbands()
    is_gray = band_names[0] in ("1", "L", "I", "F")
    colors = image if is_gray and len(band_names) == 1 else image.convert("L" if is_gray else "RGB")
    alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
    return _Frame(np.atleast_3d(np.asarray(colors)), alpha)


def _has_16_bit_samples(image: Image.Image) -> bool:
    """Return whether Pillow would reduce colors or transparency to 8 bits, by the raw mode."""
    if image.mode.startswith("I") and not image.has_transparency_data:
        return False
    return any(re.search(";16[BLN]", str(tile[3])) for tile in getattr(image, "tile", ()))


def _read_with_gdal(stream: IO[bytes], image: Image.Image) -> _Frame:
    require("arrays", "rasterio")
    import rasterio

    from .gdal import RasterReader

    exif = image.getexif().tobytes()
    stream.seek(0)
    with (
        rasterio.Env(),
        rasterio.MemoryFile(stream.read()) as memory_file,
        RasterReader(memory_file.name) as raster,
    ):
        planes = list(raster.read())
        color_count = 3 if len(planes) >= 3 else 1
        if len(planes) == color_count and image.has_transparency_data:
            planes.append(raster.read_masks(1))
    planes = [_orient_plane(plane, exif) for plane in planes]
    alpha = planes[color_count] if len(planes) > color_count else None
    return _Frame(np.stack(planes[:color_count], axis=-1), alpha)


def _orient_plane(plane: np.ndarray, exif: bytes) -> np.ndarray:
    image = Image.fromarray(plane)
    image.info["exif"] = exif
    return np.asarray(ImageOps.exif_transpose(image))
