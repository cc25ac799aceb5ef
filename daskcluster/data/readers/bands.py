"""The `bands` option of rasters and images."""

from collections.abc import Sequence

from ..options import Options


def select_bands(
    descriptions: Sequence[str | None], options: Options, where: object
) -> list[int] | None:
    """Return the indexes from 0 of the requested bands, or None to use the default bands."""
    requested = options.or_hint("bands")
    if requested is None:
        return None
    indexes = [_find_band(band, descriptions) for band in requested]
    found = [index for index in indexes if index is not None]
    if found and len(set(found)) == len(indexes):
        return found
    if options.bands is None:  # a model's bands that do not fit this source
        return None
    named = [f"{index + 1} ({text})" for index, text in enumerate(descriptions) if text]
    raise ValueError(
        f"bands= must name distinct bands, each by its number or a unique description, not "
        f"{list(requested)}. {where} has the bands 1 to {len(descriptions)}"
        + (f": {', '.join(named[:30])}." if named else ", without descriptions.")
    )


def _find_band(band: int | str, descriptions: Sequence[str | None]) -> int | None:
    if not isinstance(band, str):
        return band - 1 if 1 <= band <= len(descriptions) else None
    return descriptions.index(band) if descriptions.count(band) == 1 else None
