"""Which device takes the rows that algorithms hold themselves, such as samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .forms import DeviceRows, Rows, SparseRows

DEVICES = ("cpu", "cuda")
#: With fewer multiply-adds, a CPU is done before a GPU has the rows and centres.
_LEAST_FOR_A_GPU = 1e9

_of_job: ContextVar[str] = ContextVar("device", default="cpu")


@contextmanager
def job_on(device: str) -> Iterator[None]:
    token = _of_job.set(device)
    try:
        yield
    finally:
        _of_job.reset(token)


def device_for_sample(n_rows: int, n_centres: int, columns: int) -> str:
    """Results depend on it, so it depends on the job's device and the shape alone."""
    return _of_job.get() if n_rows * n_centres * columns >= _LEAST_FOR_A_GPU else "cpu"


def placed(rows: Rows, device: str) -> Rows:
    """Dense rows in the form that a device takes."""
    if device == "cpu" or isinstance(rows, DeviceRows):
        return rows
    from .cuda.rows import CardRows

    assert not isinstance(rows, SparseRows)
    return CardRows.of(rows)
