"""The first pass of every fit: it checks and counts the rows, and can draw a sample."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..data.block import Block
from ..data.passes import Blocks
from ..kernels.forms import SparseRows
from ..kernels.rows import middle_of
from .sampling import Draw, Stream
from .spread import Spread


@dataclass(frozen=True)
class Survey:
    #: Of the usable rows, as if each had weight 1, and with their weights.
    plain: Spread
    weighted: Spread
    #: Usable rows whose weight is above zero.
    n_weighted: int
    #: Half of it drawn evenly, half by distance from the middle of the row's block.
    draw: Draw

    @property
    def n_usable(self) -> int:
        return int(self.plain.weight)

    @property
    def least_variance(self) -> float:
        """For `tol`, which neither rows without weight nor their absence should loosen."""
        return min(self.plain.variance, self.weighted.variance)

    def __sizeof__(self) -> int:
        return self.draw.__sizeof__()

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.plain + other.plain,
            self.weighted + other.weighted,
            self.n_weighted + other.n_weighted,
            self.draw + other.draw,
        )


def survey(
    blocks: Blocks, n_clusters: int, sample_size: int, stream: Stream, all_up_to: int = 0
) -> Survey:
    """Survey the rows, and refuse them if they cannot make `n_clusters` clusters."""
    if blocks.n_rows < n_clusters:
        raise ValueError(_too_few(f"n_samples={blocks.n_rows}", n_clusters))

    def among(n_rows: int) -> Survey:
        wanted = np.inf if sample_size >= n_rows else sample_size
        step = partial(_survey_block, wanted, n_rows, stream / "survey")
        return blocks.checkpoint.stage(
            f"survey of {n_rows}", lambda: blocks.reduce("survey", step, sample_size > 4096)
        )

    found = among(blocks.n_rows)
    if found.n_usable < n_clusters:
        usable = f"Of {blocks.n_rows} rows, {found.n_usable} are neither missing nor no-data: that"
        raise ValueError(f"{_too_few(usable, n_clusters)} {blocks.describe_missing()}".rstrip())
    if found.n_weighted == 0:
        raise ValueError("Sample weights are zero for all usable rows. Give some a weight.")
    enough = found.n_weighted if found.n_weighted <= all_up_to else sample_size / 4
    if len(found.draw) < min(found.n_weighted, enough):
        # Most rows take no part, so the sample came out thin.
        found = replace(found, draw=among(found.n_weighted).draw)
    return found


def _too_few(rows: str, n_clusters: int) -> str:
    return f"{rows} should be >= n_clusters={n_clusters}. Give more rows or ask for fewer clusters."


def _sum_without_excess(values: np.ndarray, quota: float) -> float:
    """The sum, with values cut to what makes a row sure to be among `quota` drawn.

    Otherwise the farthest rows would hide those that are far by less.
    """
    total, largest = float(values.sum()), float(values.max(initial=0))
    for _ in range(8):
        if quota < 2 or largest <= 2 * total / quota:
            break
        largest = total / quota
        total = float(np.minimum(values, largest).sum())
    return total


def _survey_block(wanted: float, n_rows: int, stream: Stream, block: Block) -> Survey:
    rows, weights = block.rows, block.weights
    if isinstance(rows, SparseRows):
        plain, far_off = Spread.of(rows, None), rows.matrix.astype(float).power(2).sum(axis=1)
    else:
        plain, far_off = Spread.around(rows, middle_of(rows))
    weighted = plain if weights is None else Spread.of(rows, weights)
    count = len(rows) if weights is None else int(np.count_nonzero(weights))
    if not wanted:
        return Survey(plain, weighted, count, Draw(0, 0, 0, ()))
    # Importance averages 1 over the rows that have weight.
    importance = block.weighted(far_off)
    far = _sum_without_excess(importance, min(wanted * count / n_rows, count / 8) / 2)
    importance *= count / 2 / far if far else 0
    even = 0.5 if far else 1.0
    importance += even if weights is None else weights * (even * count / (weighted.weight or 1))
    return Survey(plain, weighted, count, Draw.of(block, importance, wanted, n_rows, stream))
