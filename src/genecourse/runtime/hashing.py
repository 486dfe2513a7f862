"""Order rows and columns by a hash of their values, so that results ignore the input order.

There are two row hashes. They order rows differently, so exchanging them would change results.

- Multiply-xorshift: unseeded, with one multiplication per value. Its order breaks ties in
  clustering.
- SplitMix64: seeded and fully mixed. Imputation uses it to order and identify rows, and as a
  source of reproducible random bits.

Both treat all NaN bit patterns as one value, and likewise both signs of zero.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genecourse.arrays import Bools, Floats, Ints
from genecourse.errors import InputError
from genecourse.runtime.jit import helper, kernel

Hashes = NDArray[np.uint64]

_MAGNITUDE_MASK = np.uint64(2**63 - 1)
_INFINITY_BITS = np.uint64(0x7FF << 52)
_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)

# Each step of a row's hash depends on the previous one; interleaving rows hides that latency.
_INTERLEAVED_ROWS = 16


def argsort_by_xorshift_hash(values: Floats) -> Ints:
    """Return the indices that sort the rows by their multiply-xorshift hash.

    Equal rows become adjacent, in their input order. Clustering breaks ties by index in this
    order. Because it is pseudorandom, evenly spaced points do not all choose their left neighbour,
    which would allow only one merge per round.
    """
    hashes = np.empty(len(values), np.uint64)
    _write_xorshift_hashes(values.view(np.uint64), hashes)
    return argsort_stable(hashes)


def compute_splitmix64_hashes(values: Floats, seed: int = 0) -> Hashes:
    """Return the SplitMix64 hash of each row. Equal rows, NaN included, have equal hashes."""
    hashes = np.full(len(values), seed, dtype=np.uint64)
    _update_splitmix64_hashes(np.ascontiguousarray(values).view(np.uint64), hashes)
    return hashes


def sort_by_splitmix64_hash(matrix: Floats) -> tuple[Floats, Ints]:
    """Drop the rows and columns that are all NaN, and sort the others by their SplitMix64 hash.

    Returns the sorted matrix, and the index in `matrix` of each of its columns.
    """
    missing = np.isnan(matrix)
    if missing.all():
        raise InputError("Every value is missing. Imputation needs observed values.")
    rows, columns = np.flatnonzero(~missing.all(axis=1)), np.flatnonzero(~missing.all(axis=0))
    column_hashes = np.zeros(len(columns), dtype=np.uint64)
    _accumulate_column_hashes(matrix.view(np.uint64), rows, columns, column_hashes)
    columns = columns[np.argsort(column_hashes, kind="stable")]
    values = matrix.take(columns, axis=1)
    return values.take(rows[np.argsort(compute_splitmix64_hashes(values)[rows])], axis=0), columns


def argsort_stable(keys: NDArray[Any]) -> Ints:
    """Return a stable argsort.

    NumPy's unstable sort is several times faster, and gives the same order if there are no ties.
    """
    if len(keys) > 256:
        order = keys.argsort()
        sorted_keys = keys.take(order)
        if (sorted_keys[1:] != sorted_keys[:-1]).all():
            return order
    return keys.argsort(kind="stable")


def find_repeated_rows(values: Floats) -> Bools:
    """Return a mask of the rows that equal the previous row."""
    is_repeated = np.zeros(len(values), np.bool_)
    candidates = np.flatnonzero(values[1:, 0] == values[:-1, 0])
    is_repeated[candidates + 1] = (values[candidates] == values[candidates + 1]).all(axis=1)
    return is_repeated


@kernel
def _write_xorshift_hashes(bits: NDArray[np.uint64], hashes: Hashes) -> None:
    for row in range(len(bits)):
        state = np.uint64(1)
        for column in range(bits.shape[1]):
            word = _canonicalise_bits(bits[row, column])
            state = (state ^ word ^ (word >> np.uint64(32))) * _GOLDEN_RATIO_BITS
            state ^= state >> np.uint64(29)
        hashes[row] = state


@kernel
def _update_splitmix64_hashes(bits: NDArray[np.uint64], hashes: Hashes) -> None:
    """Mix each row of `bits` into its entry of `hashes`, which initially holds the seed."""
    for start in range(0, len(bits), _INTERLEAVED_ROWS):
        for column in range(bits.shape[1]):
            for row in range(start, min(start + _INTERLEAVED_ROWS, len(bits))):
                hashes[row] = _mix_splitmix64(hashes[row] ^ _canonicalise_bits(bits[row, column]))


@kernel
def _accumulate_column_hashes(
    bits: NDArray[np.uint64], rows: Ints, columns: Ints, hashes: Hashes
) -> None:
    """Add to `hashes` a hash of each column that is invariant to row and column permutations.

    Each value is hashed together with its row, because quantile normalisation gives all columns
    the same set of values. Integer sums wrap around, so their order does not matter.
    """
    for row in rows:
        row_hash = np.uint64(0)
        for column in columns:
            row_hash += _mix_splitmix64(_canonicalise_bits(bits[row, column]))
        for index in range(len(columns)):
            word = _canonicalise_bits(bits[row, columns[index]])
            hashes[index] += _mix_splitmix64(word + row_hash)


@helper
def _mix_splitmix64(state: np.uint64) -> np.uint64:
    """Apply one SplitMix64 step, which maps similar inputs to uncorrelated outputs."""
    state += _GOLDEN_RATIO_BITS
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@helper
def _canonicalise_bits(bits: np.uint64) -> np.uint64:
    """Map the float64 bit patterns of every NaN to that of infinity, and that of −0 to +0."""
    magnitude_bits = bits & _MAGNITUDE_MASK
    if magnitude_bits > _INFINITY_BITS:
        return _INFINITY_BITS
    return bits if magnitude_bits else magnitude_bits
