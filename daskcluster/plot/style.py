"""What the plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")

_PLAIN = np.array([to_rgb(code) for code in COLOURS])
#: Those colours, then darker, then lighter: lightness is seen whatever the colour vision.
_PALETTE = np.concatenate([_PLAIN, 0.55 * _PLAIN, 0.55 + 0.45 * _PLAIN])


def colours(labels: Any) -> np.ndarray:
    """Red, green and blue for each label. They repeat after 24."""
    return _PALETTE[np.asarray(labels) % len(_PALETTE)]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6, 4)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained", figsize=size)[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object, most: int = 30) -> str:
    """Users' text, shortened, and kept from being read as mathematics."""
    text = str(text)
    return (text if len(text) <= most else f"{text[: most - 1]}…").replace("$", r"\$")
