"""Assignment to many centres, which can go on from where the same rows' last one ended."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..vectors import HAS_INTEGER_PRODUCTS
from .codes import MAX_BYTE_COLUMNS, Codes, Panels
from .frame import Frame, Standing, View, Wanted
from .grouping import Grouping, tour_pays
from .groups import Search, Sketches, search_groups
from .sketches import LEAST_COLUMNS, Basis, Bench, saving_for, width_for

T = TypeVar("T")


class RowCodes(NamedTuple):
    full: Codes
    #: None for narrow rows, which so compile no sketching. Its width is 0 where none pays.
    basis: Basis | None
    sketches: Codes


class Trail(NamedTuple):
    """What an assignment leaves for the next one. It saves work, and changes no bit."""

    centres: np.ndarray
    view: View
    #: Of all rows, in bytes. None where bytes do not serve.
    codes: RowCodes | None
    search: Search
    #: None if it would outweigh the rows.
    table: np.ndarray | None
    #: Alive for as long as anyone holds the table that was returned, or a view of it.
    loan: weakref.ref[Any]

    def leads_to(self, frame: Frame) -> bool:
        similar = 1 / 16 <= frame.view.scale / self.view.scale <= 16
        return similar and self.centres.shape == frame.centres.shape


class Coded:
    """Centres, in the codes and views that blocks ask for."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self._lock = frame, threading.RLock()
        self._made: dict[Any, Any] = {}
        self.bytes, self.sketches = Standing(), Standing()

    def try_bytes(self) -> bool:
        possible = HAS_INTEGER_PRODUCTS and self.frame.columns <= MAX_BYTE_COLUMNS
        return possible and self.bytes.is_due()

    def grouping(self, toured: bool) -> Grouping:
        return self._once(("grouping", toured), lambda: Grouping.of(self.frame, toured))

    def blank(self, view: View, search: Search, dtype: type) -> RowCodes:
        """Room for the codes of a chunk of rows. Bytes are small enough to last with the bounds."""
        (chunks, _, size), columns = search.bounds.shape, self.frame.columns
        room = size * (chunks if dtype is np.int8 else 1)
        width = width_for(len(search.labels), len(self.frame.centres), columns)
        full, own = Codes.blank(room, columns, dtype), self._codes(view, search.grouping, dtype)
        return self._with_sketches(full, own, width * self.sketches.is_due())

    def search(
        self,
        rows: np.ndarray,
        factors: np.ndarray,
        view: View,
        codes: RowCodes | None,
        search: Search,
    ) -> RowCodes | None:
        """Search with the byte `codes` for as long as they serve, and return them if they did.

        They are blank unless the search goes on from an earlier one.
        """
        given, done = (rows, factors, self.frame.centres), 0
        if codes is not None:
            done, codes = self._search(given, view, codes, len(search.moves) > 0, search, 0)
            if done == len(rows):
                return codes
            self.bytes.failed()
        self._search(given, view, self.blank(view, search, np.float32), False, search, done)
        return None

    def _search(
        self,
        given: tuple[np.ndarray, np.ndarray, np.ndarray],
        view: View,
        codes: RowCodes,
        coded: bool,
        search: Search,
        start: int,
    ) -> tuple[int, RowCodes]:
        basis, dtype, columns = codes.basis, codes.full.values.dtype.type, self.frame.columns
        own, k, sketches = self._codes(view, search.grouping, dtype), len(self.frame.centres), None
        panels = self._once(("panels", id(own)), lambda: Panels.of(own, k, columns))
        if basis is not None:  # it is kept beside its sketches, so that its id stays its own
            short, _ = self._once((id(basis), id(own)), lambda: (basis.sketched(own, k), basis))
            bench = Bench.of(search.bounds.shape[2], basis.width)
            saving = saving_for(basis.width, columns)
            sketches = Sketches(basis, codes.sketches, short, bench, saving)
        done, paid = search_groups(given, view, panels, codes.full, sketches, coded, search, start)
        if len(codes.sketches.values) and not (paid or coded):  # later rows were not sketched
            self.sketches.failed()
            codes = self._with_sketches(codes.full, own, 0)
        return done, codes

    def _with_sketches(self, full: Codes, own: Codes, width: int) -> RowCodes:
        basis, dtype, columns = None, full.values.dtype.type, self.frame.columns
        if columns >= LEAST_COLUMNS:
            basis = self._once(("basis", id(own), width), lambda: Basis.of(own, columns, width))
        return RowCodes(full, basis, Codes.blank(len(full.values) * (width > 0), width, dtype))

    def _codes(self, view: View, grouping: Grouping, dtype: type) -> Codes:
        centres, order = self.frame.centres, grouping.order
        key = view.origin.tobytes(), view.scale, order.tobytes(), dtype
        return self._once(key, lambda: Codes.of(centres, view, dtype).arranged(order))

    def _once(self, key: Any, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]


def assign_many(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    centres: Coded,
    wanted: Wanted,
    memo: dict[str, Any] | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    frame = centres.frame
    memo = memo if wanted.totals and not wanted.gaps else None
    # Taken out while it is brought up to date, so that no other thread or failure sees it halfway.
    trail = None if memo is None else memo.pop("trail", None)
    if isinstance(trail, Trail) and trail.leads_to(frame):
        view, codes = trail.view, trail.codes
        search = trail.search.after(frame.moves_from(trail.centres))
    else:
        trail, view, lasting = None, frame.view, memo is not None
        grouping = centres.grouping(lasting and tour_pays(len(rows), len(frame.centres)))
        search = Search.fresh(len(rows), frame, grouping, wanted.gaps, lasting)
        codes = centres.blank(view, search, np.int8) if centres.try_bytes() else None
    codes = centres.search(rows, factors, view, codes, search)
    labels, distances = search.labels, search.nearest
    table, stale = _table_to_renew(trail, search, frame, wanted.totals)
    if wanted.distances:
        frame.sum_up(rows, factors, weights, labels, stale, distances, table)
    if memo is not None:
        kept = table if table.nbytes < rows.nbytes / 4 else None
        table = np.asarray(table.data.toreadonly())  # a loan, whose end a weak reference can see
        memo["trail"] = Trail(frame.centres, view, codes, search, kept, weakref.ref(table.base))
        for shared in (labels, distances):
            shared.setflags(write=False)
    gaps = np.maximum(search.seconds - distances, 0) if wanted.gaps else search.seconds
    return labels, distances, gaps, table


def _table_to_renew(
    trail: Trail | None, search: Search, frame: Frame, totals: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A table of totals, and its stale clusters: all, or those whose centre or rows changed."""
    k = len(frame.centres)
    if trail is None or trail.table is None:
        return np.empty((k * totals, frame.columns + 3)), np.ones(k, bool)
    stale, before = search.moves > 0, trail.search.labels
    changed = np.flatnonzero(search.labels != before)
    stale[search.labels[changed]] = stale[before[changed]] = True
    return trail.table if trail.loan() is None else trail.table.copy(), stale
