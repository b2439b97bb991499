"""Shamir's secret sharing (1979): any `threshold` shares give the secret, and fewer say nothing."""

import math
import secrets
from collections.abc import Iterable, Mapping

SIZE = 32
_PRIME = 2**255 - 19


def new_secret() -> bytes:
    return secrets.randbelow(_PRIME).to_bytes(SIZE)


def split(secret: bytes, threshold: int, points: Iterable[int]) -> list[bytes]:
    """A random polynomial through (0, secret), at each of the distinct positive `points`."""
    coefficients = [secrets.randbelow(_PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for x in points:
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % _PRIME).to_bytes(SIZE))
    return shares


def recover(shares: Mapping[int, bytes]) -> bytes:
    """Lagrange's interpolation at 0."""
    secret = 0
    for x, share in shares.items():
        others = [other for other in shares if other != x]
        basis = math.prod(others) * pow(math.prod(other - x for other in others), -1, _PRIME)
        secret += int.from_bytes(share) * basis
    return (secret % _PRIME).to_bytes(SIZE)
