"""Forms of rows that act as an array where algorithms need one, without being held as one."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from .jit import NOTHING, read_only


class SparseRows:
    """A CSR matrix that acts as an array where samples need one. Indexing gives dense rows."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    @classmethod
    def checked(cls, stored: Any, dtype: np.dtype) -> "SparseRows":
        """From any sparse matrix, which is left as it is. Kernels trust the indices."""
        matrix = scipy.sparse.csr_array(stored.tocsr()).astype(dtype, copy=False)
        matrix.check_format()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return cls(matrix)

    @property
    def nbytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, picks: Any) -> np.ndarray:
        return self.matrix[picks].toarray()

    def take(self, picks: np.ndarray, axis: int) -> "SparseRows":
        assert axis == 0
        return SparseRows(self.matrix[picks])

    def copy(self) -> scipy.sparse.csr_array:
        return self.matrix.copy()

    def any_of(self, flags: np.ndarray) -> np.ndarray:
        """Which rows have a stored value that is flagged."""
        return np.diff(np.concatenate([[0], flags.cumsum()])[self.matrix.indptr]) > 0

    def scaled(
        self, scale: np.ndarray | None, unit: bool
    ) -> tuple["SparseRows", np.ndarray | None]:
        """rows / scale in float64, of unit length on request, and the zero rows if any."""
        matrix, zero = self.matrix.astype(np.float64), np.zeros(len(self), bool)
        if scale is not None:
            matrix.data *= (1 / scale)[matrix.indices]
        if unit:
            lengths = np.sqrt(matrix.power(2).sum(axis=1))
            zero = lengths == 0
            matrix.data /= np.repeat(lengths + zero, np.diff(matrix.indptr))
        return SparseRows(matrix), zero if zero.any() else None

    def __array_function__(self, function: Any, _: Any, arguments: Any, __: Any) -> Any:
        if function is not np.concatenate:
            return NotImplemented
        return SparseRows(scipy.sparse.vstack([part.matrix for part in arguments[0]], "csr"))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts, columns = self.matrix.indptr.astype(np.int64), self.matrix.indices
        return read_only(self.matrix.data), read_only(columns.astype(np.int32, copy=False)), starts


class UnitRows:
    """Rows of unit length in float64, held as the stored rows and a factor for each."""

    dtype = np.dtype(np.float64)

    def __init__(self, stored: np.ndarray, factors: np.ndarray) -> None:
        self.stored, self.factors, self.shape = stored, factors, stored.shape
        self.nbytes = stored.nbytes + factors.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, picks: Any) -> np.ndarray:
        return self.stored[picks] * self.factors[picks, None]

    def take(self, picks: np.ndarray, axis: int) -> "UnitRows":
        return UnitRows(self.stored.take(picks, axis), self.factors[picks])


class DeviceRows(ABC):
    """Rows that a GPU works on, which bring their own kernels. Indexing gives NumPy rows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    #: In this process's own memory.
    nbytes: int

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, picks: Any) -> np.ndarray: ...

    @abstractmethod
    def take(self, picks: np.ndarray, axis: int) -> "DeviceRows": ...

    @abstractmethod
    def kept(self, limit: float) -> "DeviceRows":
        """For a cache: on the device while its blocks are within `limit` bytes, else off it."""

    @abstractmethod
    def assign(self, centres: Any, weights: np.ndarray | None, wanted: Any) -> Any: ...

    @abstractmethod
    def to_all_centres(self, centres: Any, dtype: type, root: bool) -> np.ndarray: ...

    @abstractmethod
    def moments_about(self, weights: np.ndarray | None, point: np.ndarray) -> Any: ...


Rows: TypeAlias = np.ndarray | SparseRows | UnitRows | DeviceRows


def spelled_out(rows: Rows) -> np.ndarray | SparseRows:
    """The rows in a form that can be joined to others and stored."""
    return rows if isinstance(rows, np.ndarray | SparseRows) else rows[:]


def as_arrays(
    rows: np.ndarray | UnitRows, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stored rows, their factors and their weights as kernels take them: empty if absent."""
    stored, factors = (rows.stored, rows.factors) if isinstance(rows, UnitRows) else (rows, NOTHING)
    return read_only(stored), read_only(factors), NOTHING if weights is None else read_only(weights)
