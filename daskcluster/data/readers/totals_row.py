"""Detection of a first or last row that holds the column sums of a table."""

import re
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from ..resources import may_be_distributed

#: A candidate is compared with this many adjacent rows before the whole table is summed.
NEIGHBOR_COUNT = 256
#: Tables with more values are not examined, since a false candidate would cost a long pass.
MAX_VALUE_COUNT = 2**27
#: Only the first features are examined, so that the cost does not grow with the table's width.
_MAX_COLUMN_COUNT = 64
#: Relative errors that rounding for display may cause, without and with a label.
_TOLERANCE, _LABELED_TOLERANCE = 1e-3, 1e-2

_WORD = "(sub|grand )?total[es]?|totaal|sum[ae]?|somme|summe|gesamt|insgesamt|итого|всего|合[计計]"
_LABEL = re.compile(rf"\W*({_WORD}|all|overall)\W*", re.IGNORECASE)
_QUALIFIED_LABEL = re.compile(rf"\W*({_WORD})\b.{{,30}}|.{{,30}}\b({_WORD})\W*", re.IGNORECASE)


def is_totals_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell) is not None


def sum_columns(values: np.ndarray) -> np.ndarray:
    """Return the sums and the nonzero counts of the examined columns, as two rows."""
    finite = np.nan_to_num(values[:, :_MAX_COLUMN_COUNT], nan=0, posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        return np.stack([finite.sum(axis=0, dtype=float), np.count_nonzero(finite, axis=0)])


def find_totals_rows(
    values: np.ndarray,
    indices: Iterable[int],
    row_count: float,
    compute_sums: Callable[[], np.ndarray],
    read_cells: Callable[[int], Iterable[object]],
) -> list[int]:
    """Return those of `indices` (0 and -1) at which `values` holds a totals row.

    `values` is the start or the end of a table of `row_count` rows (NaN if unknown).
    `compute_sums` returns `sum_columns` of the whole table, and `read_cells` the text cells of the
    row at an index. Neither is called unless a row is far larger than its neighbors.
    """
    totals_rows = []
    for index in indices if len(values) else ():
        row = values[index, :_MAX_COLUMN_COUNT].astype(float)
        neighbors = values[1:][:NEIGHBOR_COUNT] if index == 0 else values[:-1][-NEIGHBOR_COUNT:]
        is_small = row_count <= NEIGHBOR_COUNT
        if not is_small and not _exceeds_neighbors(row, neighbors[:, :_MAX_COLUMN_COUNT]):
            continue
        sums, nonzero_counts = sum_columns(values) if len(values) == row_count else compute_sums()
        with np.errstate(all="ignore"):
            errors = np.abs((sums - row) / row - 1)
        # Small integers, as in 1, 2, 3, add up by chance, and so do a few of many columns.
        match_count = np.count_nonzero((errors <= _TOLERANCE) & (nonzero_counts > 3))
        required_count = max(2, np.count_nonzero(np.abs(row) > 0) / 4)
        has_one_match = np.any((errors <= _LABELED_TOLERANCE) & (nonzero_counts > 2))
        if match_count >= required_count or (has_one_match and _has_label(read_cells(index))):
            totals_rows.append(index)
    return totals_rows


def report_totals_rows(indices: Iterable[int], table_name: object) -> None:
    warn: Callable[..., None] = warnings.warn
    if may_be_distributed():
        from distributed import warn  # forwards a worker's warning to the client
    for index in indices:
        warn(
            f"The {'last' if index else 'first'} row of {table_name} holds the totals of the other "
            "rows, so it is skipped and labeled -1."
        )


def _exceeds_neighbors(row: np.ndarray, neighbors: np.ndarray) -> bool:
    """Return whether `row` is large enough to be a sum that includes `neighbors`."""
    if not len(neighbors):
        return True
    neighbors = neighbors.astype(float)
    minimums, maximums = np.fmin.reduce(neighbors), np.fmax.reduce(neighbors)
    magnitudes = np.fmax(-minimums, maximums)
    if not np.any(np.abs(row) > magnitudes):
        return False
    sums, nonzero_counts = sum_columns(neighbors)
    has_both_signs = (minimums < 0) & (maximums > 0)
    thresholds = np.where(has_both_signs, magnitudes, (1 - _LABELED_TOLERANCE) * np.abs(sums) / 3)
    is_dense = nonzero_counts >= min(8, len(neighbors))
    return bool(np.any((np.abs(row) / 3 >= thresholds) & is_dense))


def _has_label(cells: Iterable[object]) -> bool:
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    return any(is_totals_label(text) or _QUALIFIED_LABEL.fullmatch(text) for text in texts)
