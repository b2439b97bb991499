"""Real numbers as integers modulo 2^40, in which masks cancel exactly.

A step is 2^-18. Sites send their update times their number of clips, so a weighted mean is off by
at most half a step, 2e-6. A sum may reach 2^21, and each site may use an equal part of that.
"""

import numpy as np
from numpy.typing import NDArray

BYTES = 5
_BITS, _FRACTION_BITS = 8 * BYTES, 18

Residues = NDArray[np.uint64]
"""Only the low 40 bits count, so NumPy's own wrapping does no harm."""


def limit(sites: int) -> int:
    """The largest magnitude of which `sites` values cannot overflow."""
    return (2 ** (_BITS - 1 - _FRACTION_BITS) - 1) // sites


def encode(values: NDArray[np.float64], sites: int) -> Residues:
    if not (np.abs(values) <= limit(sites)).all():
        raise OverflowError(f"a value is beyond ±{limit(sites):,}")
    return np.rint(values * 2**_FRACTION_BITS).astype(np.int64).view(np.uint64)


def decode(residues: Residues) -> NDArray[np.float64]:
    spare = 64 - _BITS
    return ((residues << np.uint64(spare)).view(np.int64) >> spare) / 2**_FRACTION_BITS


def pack(residues: Residues) -> NDArray[np.uint8]:
    return residues.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)[:, :BYTES].copy()


def unpack(packed: NDArray[np.uint8]) -> Residues:
    whole = np.zeros((len(packed), 8), np.uint8)
    whole[:, :BYTES] = packed
    return whole.view("<u8").ravel()
