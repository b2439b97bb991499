"""Which sites mask with, and hold secrets of, each other.

A Harary graph, after Bell et al. (2020): sites stand on a ring in random order, and each is joined
to those within `reach` on either side. Up to 33 sites, that is everyone.
"""

import hashlib
import math
from collections.abc import Iterable, Set

import numpy as np


class Ring:
    def __init__(self, names: Iterable[str], seed: bytes) -> None:
        self._order = sorted(names, key=lambda name: hashlib.sha256(seed + name.encode()).digest())
        self.point = {name: place for place, name in enumerate(self._order, 1)}
        """Where each site's Shamir share is taken."""
        self._reach = max(16, math.ceil(2 * math.log2(len(self._order))))
        self.committee = self.around(self._order[0])
        """Its majority settles who is in the sum, so that no two sites are told differently."""
        self.threshold = len(self.committee) // 2 + 1

    def around(self, name: str) -> set[str]:
        """A site and its neighbours."""
        centre, size = self.point[name] - 1, len(self._order)
        places = range(centre - self._reach, centre + self._reach + 1)
        return {self._order[place % size] for place in places}

    def connects(self, names: Set[str]) -> bool:
        """Whether masks tie `names` into one sum. Two gaps in the ring would make it two sums."""
        places = np.sort([self.point[name] for name in names])
        gaps = np.diff(places, append=places[0] + len(self._order))
        return int((gaps > self._reach).sum()) <= 1
