"""Checksums that tell whether two reads of a source gave the same rows.

Each is a sum of hashes of (value, position), so it is independent of how the rows are split into
blocks. Checkpoints store them: the hash functions must not change. They are not cryptographic.
"""

from typing import Any

import numpy as np
import scipy.sparse

from .jit import inlined, kernel, read_only
from .rows import LARGEST_VALUE, usable

CHECKSUM_MODULUS = 2**32
#: The keys of consecutive positions differ by these. Keys of 32 bits are odd, so that multiplying
#: by one loses no bit.
_KEY_STEP_32 = 0x9E3779BA
_KEY_STEP_64 = 0x9E3779B97F4A7C15
#: By item size: the bits of the least magnitude that is not usable. NaN has greater bits.
_UNUSABLE_BITS = {
    2: np.float16(np.inf).view(np.uint16),
    4: np.float32(np.inf).view(np.uint32),
    8: np.float64(LARGEST_VALUE).view(np.uint64),
}


def scan_rows(rows: np.ndarray, first_row: int) -> tuple[np.ndarray | None, int]:
    """Return `usable(rows)`, and the checksum of `rows` starting at row index `first_row`.

    One sweep computes both, as its time is that of loading the values.
    """
    words = _view_as_words(read_only(rows).reshape(-1))
    first_index = first_row * rows.shape[1]
    limit = _UNUSABLE_BITS[words.itemsize]
    if words.itemsize == 8:
        is_all_usable, checksum = _scan_wide_words(words, first_index, limit)
    else:
        is_all_usable, checksum = _scan_words(words, first_index, limit)
    return None if is_all_usable else usable(rows), checksum


def compute_mask_correction(rows: np.ndarray, first_row: int, valid_mask: np.ndarray) -> int:
    """Return what to add to the checksum of `rows` to replace its invalid rows by a constant.

    The values under a mask may be uninitialized memory.
    """
    return _correct_invalid_rows(_view_as_words(read_only(rows)), first_row, read_only(valid_mask))


def compute_sparse_checksum(matrix: scipy.sparse.csr_array, first_row: int) -> int:
    """Return the checksum of the stored values of `matrix`, starting at row index `first_row`."""
    starts = read_only(matrix.indptr.astype(np.int64, copy=False))
    values = matrix.data.astype(np.promote_types(matrix.dtype, np.float32), copy=False)
    words = _view_as_words(read_only(values))
    return _sum_sparse_hashes(words, read_only(matrix.indices), starts, first_row, matrix.shape[1])


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a uint32 hash of each row of a 2-D array, independent of the row's index."""
    hashes = np.zeros(len(rows), np.uint32)
    if rows.strides[0] == rows.itemsize:  # as in a DataFrame
        for index, column in enumerate(rows.T):
            _add_column_hashes(_view_as_words(read_only(column)), index, hashes)
    else:
        _hash_row_major(_view_as_words(read_only(rows)), hashes)
    _finalize_hashes(hashes)
    return hashes


def _view_as_words(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


# Each step casts back to its width, so that LLVM keeps vector lanes of that width.
@inlined
def _hash_narrow_word(word: Any, key: np.uint32) -> np.uint32:
    mixed = np.uint32(np.uint32(word) + key)
    return np.uint32(np.uint32(mixed ^ np.uint32(mixed >> np.uint32(16))) * key)


@inlined
def _hash_wide_word(word: Any, key: np.uint64) -> np.uint64:
    """Multiplies the two halves, as AVX2 has no 64-bit product. Only the low 32 bits are used."""
    mixed = np.uint64(word) + key
    mixed ^= mixed >> np.uint64(29)  # or small integers would hash linearly in their position
    product = (mixed & np.uint64(0xFFFFFFFF)) * (mixed >> np.uint64(32))
    return product + (product >> np.uint64(32))


@inlined
def _make_narrow_key(index: int) -> np.uint32:
    return np.uint32(index * _KEY_STEP_32 + 1)


@inlined
def _make_wide_key(index: int) -> np.uint64:
    return np.uint64(index + 1) * np.uint64(_KEY_STEP_64)


@inlined
def _hash_word(word: Any, index: int, itemsize: int) -> np.uint32:
    if itemsize == 8:
        return np.uint32(_hash_wide_word(word, _make_wide_key(index)))
    return _hash_narrow_word(word, _make_narrow_key(index))


@kernel
def _scan_words(words: np.ndarray, first_index: int, limit: int) -> tuple[Any, np.uint32]:
    magnitude_mask = np.uint32(2 ** (8 * words.itemsize - 1) - 1)
    largest = np.uint32(0)
    checksum = np.uint32(0)
    key = _make_narrow_key(first_index)
    for i in range(len(words)):
        largest = max(largest, np.uint32(words[i] & magnitude_mask))
        checksum = np.uint32(checksum + _hash_narrow_word(words[i], key))
        key = np.uint32(key + np.uint32(_KEY_STEP_32))
    return largest < limit, checksum


@kernel
def _scan_wide_words(words: np.ndarray, first_index: int, limit: np.uint64) -> tuple[Any, Any]:
    # AVX2 has no 64-bit maximum. With this offset, an unusable magnitude carries into the top bit.
    top_bit = np.uint64(1) << np.uint64(63)
    offset = top_bit - limit
    carries = np.uint64(0)
    checksum = np.uint64(0)
    key = _make_wide_key(first_index)
    for i in range(len(words)):
        carries |= (words[i] & ~top_bit) + offset
        checksum += _hash_wide_word(words[i], key)
        key += np.uint64(_KEY_STEP_64)
    return carries < top_bit, np.uint32(checksum)


@kernel
def _correct_invalid_rows(words: np.ndarray, first_row: int, valid_mask: np.ndarray) -> np.uint32:
    correction = np.uint32(0)
    column_count = words.shape[1]
    for row in range(len(words)):
        if valid_mask[row]:
            continue
        first_index = (first_row + row) * column_count
        correction = np.uint32(correction + _make_narrow_key(first_index))
        for column in range(column_count):
            word_hash = _hash_word(words[row, column], first_index + column, words.itemsize)
            correction = np.uint32(correction - word_hash)
    return correction


@kernel
def _sum_sparse_hashes(
    words: np.ndarray, columns: np.ndarray, starts: np.ndarray, first_row: int, column_count: int
) -> np.uint32:
    checksum = np.uint32(0)
    for row in range(len(starts) - 1):
        first_index = (first_row + row) * column_count
        for i in range(starts[row], starts[row + 1]):
            word_hash = _hash_word(words[i], first_index + columns[i], words.itemsize)
            checksum = np.uint32(checksum + word_hash)
    return checksum


@kernel
def _hash_row_major(words: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(words)):
        total = np.uint32(0)
        for column in range(words.shape[1]):
            total = np.uint32(total + _hash_word(words[row, column], column + 1, words.itemsize))
        hashes[row] = total


@kernel
def _add_column_hashes(words: np.ndarray, column: int, hashes: np.ndarray) -> None:
    for i in range(len(hashes)):
        hashes[i] += _hash_word(words[i], column + 1, words.itemsize)


@kernel
def _finalize_hashes(hashes: np.ndarray) -> None:
    """Make the hashes nonlinear in the columns, so that their sum shows values changing rows."""
    for i in range(len(hashes)):
        mixed = _hash_narrow_word(hashes[i], _make_narrow_key(-1))
        hashes[i] = _hash_narrow_word(mixed, _make_narrow_key(-2))
