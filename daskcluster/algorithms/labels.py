"""Missing values in the labels that a score is given.

Declared no-data becomes -1, which scores ignore. Any other missing label becomes or stays NaN,
which `whole_numbers` rejects.
"""

from typing import Any

import numpy as np

from ..data.source import Source

#: What `str` makes of None and of NumPy's and pandas' missing or infinite values.
_MISSING_NAMES = ("None", "nan", "NaT", "<NA>", "inf", "-inf")


def fill_source_nodata(labels: Any, source: Source) -> Any:
    """Return the lazy `labels` that were read from `source`, with -1 for its no-data."""
    # An integer source yields NaN only for masked cells.
    if not source.nan_is_nodata and source.dtype.kind == "f":
        return labels
    return _fill_nan(labels)


def fill_declared_nodata(labels: Any) -> Any:
    """Return an xarray or Dask array of `labels`, with -1 where xarray has decoded no-data."""
    attributes = getattr(labels, "encoding", {}) | getattr(labels, "attrs", {})
    is_declared = any(attributes.get(name) is not None for name in ("_FillValue", "missing_value"))
    return _fill_nan(labels) if is_declared and labels.dtype.kind == "f" else labels


def encode_names(labels: np.ndarray) -> np.ndarray:
    """Return a number for each name in `labels`, and NaN for a missing one."""
    names, codes = np.unique(labels.astype(str), return_inverse=True)
    codes = codes.reshape(labels.shape)
    is_missing = np.isin(names, _MISSING_NAMES)[codes]
    is_missing[is_missing] = [not isinstance(label, str | bytes) for label in labels[is_missing]]
    return np.where(is_missing, np.nan, codes) if is_missing.any() else codes


def _fill_nan(labels: Any) -> Any:
    return (
        labels.fillna(-1) if hasattr(labels, "fillna") else np.where(np.isnan(labels), -1, labels)
    )
