"""Checks of parameters, with messages that say what is allowed."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int = 1, *, also: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        allowed = f"a whole number of at least {least}" + (f" or {also}" if also else "")
        raise ValueError(f"{name} must be {allowed}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any, *, positive: bool = False) -> float:
    if (
        not isinstance(value, numbers.Real)
        or not 0 <= float(value) < math.inf
        or (positive and not value)
    ):
        raise ValueError(
            f"{name} must be a number {'above' if positive else 'of at least'} 0, not {value!r}."
        )
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any], *, also: str = "") -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        allowed = ", ".join(map(repr, choices)) + (f", {also}" if also else "")
        raise ValueError(f"{name} must be one of {allowed}; not {value!r}.")
    return value


def seed_from(random_state: Any) -> int:
    """The one integer that all of a fit's randomness follows from."""
    if random_state is None:
        random_state = np.random  # as in scikit-learn, np.random.seed() applies
    if random_state is np.random or isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    seed = whole_number("random_state", random_state, 0, also="a NumPy generator")
    if seed >= 2**63:
        raise ValueError(f"random_state must be under 2**63, not {seed}.")
    return seed
