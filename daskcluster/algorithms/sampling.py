"""Weighted samples of bounded size, drawn in one pass."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..data.block import Block
from ..data.passes import Blocks
from ..kernels.forms import Rows, spelled_out
from ..kernels.randomness import uniforms

#: Parts of a draw are joined up to this many bytes. Joining them all would double the memory.
_PART_BYTES = 2**22


@dataclass(frozen=True)
class Stream:
    """Randomness keyed by seed and purpose, so that it never depends on what ran where or when."""

    key: int

    def __truediv__(self, purpose: str | int) -> "Stream":
        number = purpose if isinstance(purpose, int) else zlib.crc32(purpose.encode())
        return Stream(int(uniforms(self.key, number, 1)[0] * 2**53))

    def uniforms(self, count: int, start: int = 0) -> np.ndarray:
        return uniforms(self.key, start, count)

    def order(self, count: int) -> np.ndarray:
        return np.random.default_rng(self.key).permutation(count)


class Sample(NamedTuple):
    rows: Rows
    #: The weight of the data that each row stands for.
    weights: np.ndarray
    #: Each row's number in the source.
    numbers: np.ndarray

    @classmethod
    def of_all(cls, blocks: Blocks) -> "Sample":
        """Every row that has weight."""
        parts: Any = blocks.reduce("rows", _whole, bulky=True)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def blocks(self, n_centres: int) -> Blocks:
        return Blocks.of([self.rows], self.weights, n_centres)

    def take(self, picks: np.ndarray) -> "Sample":
        return Sample(self.rows.take(picks, axis=0), self.weights[picks], self.numbers[picks])


def _whole(block: Block) -> tuple[Sample]:
    picks, rows = np.arange(len(block.rows)), spelled_out(block.rows)
    whole = Sample(rows, block.weights_of(picks), block.numbers_of(picks))
    return (whole if whole.weights.all() else whole.take(np.flatnonzero(whole.weights)),)


class Drawn(NamedTuple):
    rows: Rows
    weights: np.ndarray
    numbers: np.ndarray
    importance: np.ndarray
    #: The least rate at which the row is drawn.
    keys: np.ndarray

    def under(self, rate: float) -> "Drawn":
        return self.take(self.keys < rate)

    def take(self, wanted: np.ndarray) -> "Drawn":
        picks = np.flatnonzero(wanted)
        if len(picks) == len(self.keys):
            return self
        return Drawn(self.rows.take(picks, axis=0), *(column[picks] for column in self[1:]))


@dataclass(frozen=True)
class Draw:
    """Rows drawn independently, each with chance min(1, wanted * importance / all importance).

    The divisor is only known when the pass ends. So each block draws against the importance it
    has seen, or a `floor` that is expected in all, and merges drop what the sum then rules out.
    """

    wanted: float
    floor: float
    mass: float
    parts: tuple[Drawn, ...]

    @classmethod
    def of(
        cls, block: Block, importance: np.ndarray, wanted: float, floor: float, stream: Stream
    ) -> "Draw":
        # A row is drawn once at most, however important: the excess must not crowd others out.
        counted = np.minimum(importance, floor / wanted) if floor / wanted > 0 else importance
        draw = cls(wanted, floor, float(counted.sum()), ())
        keys = stream.uniforms(len(importance), block.start)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            keys /= importance
        picks = np.flatnonzero(keys < draw.rate)
        rows = block.rows if len(picks) == len(keys) else block.rows.take(picks, axis=0)
        columns = block.weights_of(picks), block.numbers_of(picks), importance[picks], keys[picks]
        return cls(wanted, floor, draw.mass, (Drawn(spelled_out(rows), *columns),))

    @property
    def rate(self) -> float:
        divisor = max(self.mass, self.floor)
        return self.wanted / divisor if divisor else 0.0

    def __len__(self) -> int:
        """The rows held, which may be a few more than are drawn."""
        return sum(len(part.keys) for part in self.parts)

    def __add__(self, other: "Draw") -> "Draw":
        both = Draw(self.wanted, self.floor, self.mass + other.mass, self.parts + other.parts)
        rate, parts = both.rate if len(both) > 1.1 * self.wanted else np.inf, list[Drawn]()
        for part in both.parts:
            if parts and parts[-1].rows.nbytes + part.rows.nbytes <= _PART_BYTES:
                parts[-1] = _joined((parts[-1], part), rate)
            else:
                parts.append(part.under(rate))
        return replace(both, parts=tuple(parts))

    def __sizeof__(self) -> int:
        return sum(column.nbytes for part in self.parts for column in part)

    def sample(self, size: float = np.inf) -> Sample:
        """The rows, thinned to `size` if there are more. Smaller samples nest in larger."""
        rate = self._rate_for(size)
        drawn = _joined(self.parts, rate)
        chances = np.minimum(1, drawn.importance * rate)
        return Sample(drawn.rows, drawn.weights / chances, drawn.numbers)

    def weights(self, least_chance: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """For every row held: the weight that it stands for, and the chance that it had."""
        chances = np.concatenate([part.importance for part in self.parts]) * self.rate
        drawn = np.concatenate([part.weights * (part.keys < self.rate) for part in self.parts])
        return drawn / np.clip(chances, least_chance, 1, out=chances), chances

    def blocks(self, n_centres: int, weights: np.ndarray | None = None) -> Blocks:
        """All rows held, without a copy."""
        weights = self.weights()[0] if weights is None else weights
        return Blocks.of([part.rows for part in self.parts], weights, n_centres)

    def beyond(self, size: float) -> Sample:
        """The rows that thinning to `size` leaves out: ordinary ones, weighted in proportion."""
        least = self._rate_for(size)
        drawn = _joined(tuple(part.take(part.keys >= least) for part in self.parts), self.rate)
        return Sample(drawn.rows, drawn.weights / drawn.importance, drawn.numbers)

    def _rate_for(self, size: float) -> float:
        if size >= len(self):
            return self.rate
        keys = np.concatenate([part.keys for part in self.parts])
        return min(self.rate, np.partition(keys, int(size))[int(size)])


def _joined(parts: tuple[Drawn, ...], rate: float) -> Drawn:
    kept = [part.under(rate) for part in parts]
    return kept[0] if len(kept) == 1 else Drawn(*map(np.concatenate, zip(*kept, strict=True)))
