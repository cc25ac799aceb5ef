"""The model's space: how rows are changed on the way in, and centres on the way out."""

from typing import NamedTuple

import numpy as np

from ..kernels.forms import Rows, SparseRows
from ..kernels.rows import affine, unit_rows


class Space(NamedTuple):
    """((row - shift) / scale) @ mixing, then brought to unit length. Any part may be absent."""

    shift: np.ndarray | None = None
    scale: np.ndarray | None = None
    mixing: np.ndarray | None = None
    unmixing: np.ndarray | None = None
    unit: bool = False

    @property
    def is_plain(self) -> bool:
        return self.scale is None and not self.unit

    @property
    def widens(self) -> bool:
        """Whether blocks hold float64. Rows of unit length stay as stored, except in samples."""
        return self.scale is not None

    @property
    def keeps_zeros(self) -> bool:
        return self.shift is None and self.mixing is None

    def enter(self, rows: Rows) -> tuple[Rows, np.ndarray | None]:
        """Rows in float64, so that labels stay exact, and which have no direction if any."""
        if self.is_plain:
            return rows, None
        if isinstance(rows, SparseRows):
            return rows.scaled(self.scale, self.unit)
        changed = rows[:] if self.scale is None else affine(rows[:], self.shift, self.scale)
        changed = changed if self.mixing is None else changed @ self.mixing
        return unit_rows(changed) if self.unit else (changed, None)

    def leave(self, points: np.ndarray) -> np.ndarray:
        points = points if self.unmixing is None else points @ self.unmixing
        points = points if self.scale is None else points * self.scale
        return points if self.shift is None else points + self.shift
