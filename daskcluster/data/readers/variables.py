"""Choosing among the arrays of a file, group or xarray Dataset."""

import posixpath
from collections.abc import Collection, Mapping, Sequence

from ..options import VARIABLES, Options

#: The members of a group that is a sparse matrix, as AnnData, 10x Genomics and MATLAB write it.
_SPARSE_LAYOUTS = (("data", "indices", "indptr"), ("data", "ir", "jc"))
_MAX_LISTED = 30


def get_requested_variables(options: Options) -> list[str]:
    """Return the names that the user gives or the model remembers, which may not exist."""
    return [name.strip("/") for name in options.or_hint("variable") or ()]


def select_variables(
    shapes: Mapping[str, Sequence[int]],
    options: Options,
    where: object,
    secondary: Collection[str] = (),
) -> list[str]:
    """Return the requested variables, or else the only one.

    The variables in `secondary`, such as cell bounds, count only if there are no others.
    """
    options.allow(VARIABLES, "arrays")
    sparse_groups = _find_sparse_groups(shapes)
    dense = [name for name in shapes if posixpath.dirname(name) not in sparse_groups]
    requested = get_requested_variables(options)
    if requested and set(requested) <= set(dense):
        return requested
    primary = [name for name in dense if name not in secondary] or dense
    if not options.variable and len(primary) == 1 and not sparse_groups:
        return primary
    listed = ", ".join(f"{name} {tuple(shapes[name])}" for name in sorted(dense)[:_MAX_LISTED])
    message = f"Choose what to read from {where} with variable=. It holds: {listed or 'no arrays'}."
    if sparse_groups:
        groups = ", ".join(group or "its root" for group in sorted(sparse_groups))
        message = (
            f"{where} stores a sparse matrix in {groups}, which cannot be read from this format. "
            "Pass it as a SciPy matrix, such as anndata.read_h5ad(path).X, or save that with "
            "scipy.sparse.save_npz."
        )
        if dense:
            message += f" Or choose a dense array with variable=: {listed}."
    raise ValueError(message)


def _find_sparse_groups(names: Collection[str]) -> set[str]:
    groups = set(map(posixpath.dirname, names))
    return {
        group
        for group in groups
        for layout in _SPARSE_LAYOUTS
        if all(posixpath.join(group, member) in names for member in layout)
    }
