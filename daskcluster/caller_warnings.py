"""Warnings that point at the user's code."""

import warnings
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning for the innermost stack frame outside this package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = len(list(takewhile(lambda name: name.startswith("daskcluster."), modules)))
    warnings.warn(message, category, stacklevel=depth + 1)
