"""What a running job shows: stage, pass, rows per second and cost."""

import math
from typing import Any

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}, {rate_noinv_fmt}{postfix}"


class Progress:
    """Silent at level 0, one line that is redrawn at 1, and a line for each pass from 2."""

    def __init__(self, level: int = 0, cost_factor: float = 1.0) -> None:
        self.level, self._cost_factor = level, cost_factor
        self._bar: Any = None
        self._cost = ""

    def begin(self, title: str, total: float, unit: str = "rows") -> None:
        if not self.level:
            return
        from tqdm import tqdm

        self._end(leave=self.level > 1)
        self._bar = tqdm(
            desc=title,
            total=None if math.isnan(total) else total,
            unit=f" {unit}",
            unit_scale=True,
            bar_format=None if math.isnan(total) else _LAYOUT,
            postfix=self._cost,
            dynamic_ncols=True,
        )

    def advance(self, rows: int) -> None:
        if self._bar is not None:
            self._bar.update(rows)

    def show_cost(self, cost: float) -> None:
        if self._bar is not None:
            self._cost = f"cost {cost * self._cost_factor:.6g}"
            self._bar.set_postfix_str(self._cost)

    def note(self, title: str) -> None:
        """Name the work that goes on between passes."""
        if self._bar is not None and self.level == 1:
            self._bar.set_description_str(title)

    def close(self) -> None:
        self._end(leave=True)

    def _end(self, leave: bool) -> None:
        if self._bar is not None:
            self._bar.leave = leave
            self._bar.close()
            self._bar = None
