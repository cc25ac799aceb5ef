"""What a fit has worked out so far, kept in one file that is replaced whole.

Fits are deterministic, so one that resumes from any such state ends as it would have.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..kernels.forms import SparseRows
from .archive import read_archive, write_archive
from .block import Block
from .inputs import InputFiles
from .location import Location
from .outputs import Output

T = TypeVar("T")


class Checkpoint:
    """Without a place, it keeps nothing."""

    def __init__(
        self,
        place: Location | None = None,
        inputs: InputFiles = InputFiles(),  # noqa: B008
        records: Iterable[type] = (),
    ) -> None:
        self.place = place
        #: What a resumed fit must share with the one that wrote the file.
        self._identity: dict[str, Any] = {}
        self._state: dict[str, Any] = {}
        self._prefix, self._changed = "", False
        #: Spans of rows that the fit has read, and had read when the state was written.
        self.visits = 0
        #: Of the rows that the state was computed from. Files of earlier releases have none.
        self.span_checksums: np.ndarray | None = None
        if place is None:
            return
        if place.exists():
            with read_archive(place, "checkpoint", records) as (kind, content):
                if kind != "checkpoint":
                    raise ValueError(kind)
                self._identity, self._state = dict(content["identity"]), dict(content["state"])
                self.visits = int(content["visits"])
                self.span_checksums = content.get("span_checksums")
        self._stored_visits = self.visits
        # An existing file has just been read as a checkpoint.
        self._output = Output(place, inputs, True, lambda _: True, is_private=True)

    def seed(self, drawn: int) -> int:
        """The stored seed if there is one."""
        return self._identity.setdefault("seed", drawn)

    def has(self, identity_key: str) -> bool:
        return identity_key in self._identity

    def require(self, facts: Mapping[str, Any]) -> None:
        """Refuse a file that was written when any of these was different."""
        for name, value in facts.items() if self.place else ():
            if self._identity.setdefault(name, digest(value)) != digest(value):
                raise self.make_mismatch_error(name)

    def make_mismatch_error(self, difference: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.place} belongs to another fit, which differs in {difference}. "
            "Remove it to start anew, or choose another path."
        )

    def stage(self, name: str, compute: Callable[[], T]) -> T:
        """The stage's stored result, or a fresh one, which replaces all that was kept inside it."""
        if self.place is None:
            return compute()
        outer, key = self._prefix, self._prefix + name
        if key not in self._state:
            self._prefix = f"{key}/"
            try:
                result = compute()
            finally:
                self._prefix = outer
            self._state = {k: v for k, v in self._state.items() if not k.startswith(f"{key}/")}
            Slot(self, key).keep(result)
            self.flush()
        return self._state[key]

    def slot(self, name: str) -> "Slot":
        """Where a loop keeps its state."""
        return Slot(self, self._prefix + name)

    def flush(self) -> None:
        if self._changed:
            self._write(self.visits)

    def finish(self, remove_rows: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Rewrite the file with the state that `remove_rows` returns for the current one."""
        if self.place is not None:
            self._state = remove_rows(self._state)
            self._write(self._stored_visits if self._state else 0)

    def _write(self, visits: int) -> None:
        content = {
            "identity": self._identity,
            "state": self._state,
            "visits": visits,
            "span_checksums": self.span_checksums,
        }
        write_archive(self._output, "checkpoint", content)
        self._stored_visits = visits
        self._changed = False


@dataclass(frozen=True)
class Slot:
    checkpoint: Checkpoint
    key: str

    def recall(self, initial: T) -> T:
        return self.checkpoint._state.get(self.key, initial)

    def keep(self, state: Any) -> None:
        """It is written before the next pass."""
        if self.checkpoint.place is not None:
            self.checkpoint._state[self.key], self.checkpoint._changed = state, True


NO_SLOT = Checkpoint().slot("")


def digest(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def digest_of_block(block: Block) -> tuple[str, ...]:
    rows = block.rows.arrays() if isinstance(block.rows, SparseRows) else [block.rows[:]]
    return tuple(map(digest, (*rows, block.weights, block.kept)))


def stamps_of(places: Iterable[Location]) -> list[tuple[int, str]]:
    """The size and time of every file in these places."""
    return [stamp for place in places for stamp in place.stamps()]
