"""Lloyd's step from a table of totals, taken where the table is."""

from typing import Any

import numpy as np


def moved_to_means(
    centres: np.ndarray, table: Any, weights: np.ndarray, negligible: np.ndarray
) -> np.ndarray:
    """Each centre plus its summed differences over its weight, unless that is `negligible`."""
    if isinstance(table, np.ndarray):
        return _moved(np, table[:, :-3], centres, weights, negligible)
    return table.apply_to_sums(_moved, centres, weights, negligible)


def _moved(arrays: Any, sums: Any, centres: Any, weights: Any, negligible: Any) -> Any:
    steps = sums / weights[:, None]
    steps[arrays.einsum("ij,ij->i", steps, steps) <= negligible] = 0
    steps += centres
    return steps
