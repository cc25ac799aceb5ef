"""The silhouette: exact for few rows, else estimated from a sample of each cluster."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.block import Block
from ..data.passes import Blocks
from ..kernels.references import References
from ..kernels.strips import PROBES, STRIP
from .metrics import Metric
from .sampling import Stream
from .scores import encoded
from .summary import most_rows

#: Sampled rows are measured against this many rows in all, and this many of each cluster.
_REFERENCES, _REFERENCES_EACH = 100_000, 400
#: With so few sums of a row and a cluster, all are held, and each pair is measured once.
_MOST_SUMS = 2**20


class Silhouette(NamedTuple):
    score: float
    #: 0 if every row was measured.
    std_error: float


def silhouette(
    blocks: Blocks,
    labels: np.ndarray,
    sizes: np.ndarray,
    metric: Metric,
    sample_size: int,
    stream: Stream,
) -> Silhouette:
    """For clusters with these labels and numbers of rows."""
    n_rows, k = sizes.sum(), len(sizes)
    room = max(most_rows(blocks, 4 * k) // 2, sample_size) / 2
    wanted = np.maximum(
        min(max(_REFERENCES, 2 * sample_size), room) * sizes / n_rows,
        min(_REFERENCES_EACH, room / k),
    )
    chances = np.ones(k) if n_rows <= sample_size else wanted / sizes
    parts = blocks.reduce("silhouette", partial(_sampled, labels, chances, stream), bulky=True)
    rows, places = map(np.concatenate, zip(*parts, strict=True))
    shuffled = (stream / "order").order(len(places))
    order = shuffled[np.argsort(places[shuffled], kind="stable")]
    rows, places = rows[order], places[order]
    quotas = np.maximum(np.ceil(sample_size * sizes / n_rows), 2)
    picks = np.flatnonzero(
        np.arange(len(places)) - np.searchsorted(places, places) < quotas[places]
    )
    values, own = silhouettes(rows, places, picks, metric), places[picks]
    counts = np.bincount(own, minlength=k)
    shares, counts = sizes * (counts > 0) / sizes[counts > 0].sum(), np.maximum(counts, 1)
    means = np.bincount(own, values, k) / counts
    variances = np.bincount(own, (values - means[own]) ** 2, k) / np.maximum(counts - 1, 1)
    variance = (shares**2 * variances / counts * (1 - counts / sizes)).sum()
    return Silhouette(float(shares @ means), float(np.sqrt(variance)))


def silhouettes(
    rows: np.ndarray, labels: np.ndarray, picks: np.ndarray, metric: Metric
) -> np.ndarray:
    """Of some rows among all, which are in the order of their labels."""
    _, starts, places, counts = np.unique(labels, True, True, True)
    references, own = References(rows, metric.distance, root=metric.is_euclidean), places[picks]
    whole = len(picks) == len(rows)
    with Blocks.of([rows if whole else rows[picks]], None, len(rows), result_bytes=8) as blocks:
        if whole and len(rows) * len(counts) <= _MOST_SUMS:
            step = partial(_each_pair_once, references, places)
            return _from_sums(blocks.reduce("silhouette", step), own, counts)
        measure = partial(_measure, references, starts, counts, own)
        return np.concatenate(blocks.reduce("silhouette", measure))


def _sampled(
    labels: np.ndarray, chances: np.ndarray, stream: Stream, block: Block
) -> tuple[tuple[np.ndarray, np.ndarray]]:
    assert block.labels is not None
    present, places = encoded(block.labels)
    places = np.searchsorted(labels, present)[places]
    picks = np.flatnonzero(stream.uniforms(len(places), block.start) < chances[places])
    return ((block.rows[picks], places[picks]),)


def _measure(
    references: References, starts: np.ndarray, counts: np.ndarray, places: np.ndarray, block: Block
) -> tuple[np.ndarray, ...]:
    found = []
    for at, some in _batches(block, len(references.points)):
        apart, own = references.distances(some), places[at : at + len(some)]
        found.append(_from_sums(np.add.reduceat(apart, starts, axis=1), own, counts))
    return tuple(found)


def _each_pair_once(references: References, places: np.ndarray, block: Block) -> np.ndarray:
    """Every row's summed distances to each cluster, over the pairs whose first is in the block."""
    sums = np.zeros((len(places), places[-1] + 1))
    for at, some in _batches(block, len(places)):
        own, later = slice(at, at + len(some)), slice(at - at % STRIP, None)
        apart = references.distances(some, later.start)
        corner = apart[:, : len(some) + STRIP]
        corner[:] = np.triu(corner, at % STRIP)
        for into, over, table in ((own, later, apart), (later, own, apart.T)):
            clusters, starts = np.unique(places[over], return_index=True)
            sums[into, clusters] += np.add.reduceat(table, starts, axis=1)
    return sums


def _batches(block: Block, n_references: int) -> Iterator[tuple[int, np.ndarray]]:
    """Rows that make about a million distances at a time, after the number of their first."""
    step = PROBES * max(1, 2**20 // n_references // PROBES)
    for start in range(0, len(block.rows), step):
        yield block.start + start, block.rows[start : start + step]


def _from_sums(sums: np.ndarray, own: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Silhouettes, from rows' summed distances to each cluster."""
    inside = sums[np.arange(len(sums)), own] / np.maximum(counts[own] - 1, 1)
    sums[np.arange(len(sums)), own] = np.inf
    outside = (sums / counts).min(axis=1)
    scale = np.maximum(inside, outside)
    defined = (counts[own] > 1) & (scale > 0) & np.isfinite(scale)
    return np.divide(outside - inside, scale, out=np.zeros(len(sums)), where=defined)
