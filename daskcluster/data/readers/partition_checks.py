"""Verifying that each evaluation of a Dask DataFrame gives the same rows.

A shuffle or join orders a partition's rows differently each time, which is harmless unless values
are matched to the rows by position. So these checks use hashes of single rows.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.checksums import hash_rows
from ..location import SourceChangedError
from ..read_records import make_changed_error
from ..source import Piece

#: The number of row hashes that each task of lazy labels carries.
_SAMPLE_SIZE = 2048
_MAX_HASH = 2**32 - 1


class PartitionChecksum(NamedTuple):
    row_count: int
    unordered: int
    #: None if the order does not matter.
    ordered: int | None

    @classmethod
    def from_hashes(
        cls, hashes: np.ndarray, piece: Piece, includes_order: bool
    ) -> "PartitionChecksum":
        """`hashes` are those of the rows of `piece.values`."""
        for column in (piece.weights, piece.labels):
            if column is not None:
                hashes = hash_rows(np.stack([hashes, column], dtype=np.float64).T)
        ordered = None
        if includes_order:
            ordered = int(hashes @ np.arange(len(hashes), dtype=np.uint64))
        return cls(len(hashes), int(hashes.sum(dtype=np.uint64)), ordered)

    def verify(self, piece: Piece, source_name: str) -> Piece:
        """Return `piece`, or raise SourceChangedError if it has another checksum."""
        actual = self.from_hashes(_hash_piece(piece), piece, self.ordered is not None)
        if (actual.row_count, actual.unordered) != (self.row_count, self.unordered):
            raise make_changed_error(source_name)
        if actual.ordered != self.ordered:
            raise SourceChangedError(
                f"The row order of {source_name} is not deterministic, so sample_weight or labels "
                "cannot be matched to its rows. Pass a column of the same Dask DataFrame, or call "
                "persist() on it before computing them."
            )
        return piece


class RowSample(NamedTuple):
    """The hashes of all rows that hash to at most `threshold`, in ascending order.

    Dask may partition a frame differently in another expression. This check is independent of
    that, and detects changes to more than about 0.2% of the rows.
    """

    hashes: np.ndarray
    threshold: int

    @classmethod
    def merge(cls, samples: Sequence["RowSample"]) -> "RowSample":
        hashes = np.concatenate([sample.hashes for sample in samples])
        return cls.from_hashes(hashes, min(sample.threshold for sample in samples))

    @classmethod
    def from_hashes(cls, hashes: np.ndarray, threshold: int = _MAX_HASH) -> "RowSample":
        """Return about _SAMPLE_SIZE of `hashes`, which include all hashes up to `threshold`."""
        hashes = hashes if threshold == _MAX_HASH else hashes[hashes <= threshold]
        if len(hashes) > _SAMPLE_SIZE:  # hashes are uniformly distributed
            threshold = threshold * _SAMPLE_SIZE // len(hashes)
        return cls(np.unique(hashes[hashes <= threshold]), threshold)

    def verify(self, piece: Piece, source_name: str) -> None:
        """Raise SourceChangedError if `piece` has a row under the threshold that is not sampled."""
        hashes = _hash_piece(piece)
        if not np.isin(hashes[hashes <= self.threshold], self.hashes).all():
            raise make_changed_error(source_name)


def inspect_partition(includes_order: bool, piece: Piece) -> tuple[PartitionChecksum, RowSample]:
    hashes = _hash_piece(piece)
    checksum = PartitionChecksum.from_hashes(hashes, piece, includes_order)
    return checksum, RowSample.from_hashes(hashes)


def hash_checksums(checksums: Sequence[PartitionChecksum]) -> int:
    """Return one number that stands for the `checksums` of all partitions, for a checkpoint."""
    return zlib.crc32(str([tuple(checksum) for checksum in checksums]).encode())


def _hash_piece(piece: Piece) -> np.ndarray:
    return hash_rows(np.asarray(piece.values))
