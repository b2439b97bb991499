"""The server's side of one secure sum. It holds one vector, however many sites add to it."""

from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from fl_peft.privacy import fixed_point, protocol, shamir
from fl_peft.privacy.protocol import Cohort, Delivery, Keys, Mail, Proof, Shares, Signed, Survivors
from fl_peft.privacy.roster import Roster
from fl_peft.privacy.wire import require


class Collector:
    """Each `add_` method refuses a bad answer before it changes anything."""

    def __init__(self, roster: Roster, quorum: int, size: int, request: bytes) -> None:
        self._roster, self._quorum, self._request = roster, quorum, request
        self._total = np.zeros(size + 1, np.uint64)
        self._keys: dict[str, Keys] = {}
        self._mail: dict[str, dict[str, bytes]] = {}
        self._terms: dict[str, bytes] = {}
        self._confirmations: dict[str, bytes] = {}
        self._shares: dict[str, dict[str, bytes]] = {}

    def add_keys(self, name: str, keys: Keys) -> None:
        self._check_signed(name, keys.signature, protocol.keys_statement(keys.mask, keys.mail))
        own_entry = any(site.name == name for site in self._roster.sites[: keys.roster_size])
        require(own_entry, "keys under another roster")
        self._keys[name] = keys

    def close_cohort(self) -> Cohort:
        """The sites that gave keys, less any that another's roster does not have yet."""
        known = self._roster.sites[: min(keys.roster_size for keys in self._keys.values())]
        keys = {site.name: self._keys[site.name] for site in known if site.name in self._keys}
        self._cohort = Cohort(quorum=self._quorum, keys=keys)
        return self._cohort

    def with_old_roster(self) -> list[str]:
        size = len(self._roster.sites)
        return sorted(name for name, keys in self._keys.items() if keys.roster_size < size)

    def add_mail(self, name: str, mail: Mail) -> None:
        require(mail.boxes.keys() == self._around(name) - {name}, "shares for the wrong sites")
        self._mail[name] = mail.boxes

    def delivery(self, name: str) -> Delivery:
        senders = (self._around(name) - {name}) & self._mail.keys()
        return Delivery(sharers=list(self._mail), boxes={s: self._mail[s][name] for s in senders})

    def add_input(self, name: str, signed: Signed, packed: NDArray[np.uint8]) -> None:
        shape = (len(self._total), fixed_point.BYTES)
        require(packed.shape == shape and packed.dtype == np.uint8, "an update of the wrong shape")
        terms = protocol.terms_statement(self._cohort.digest, self._mail, self._request)
        self._check_signed(name, signed.signature, terms)
        self._total += fixed_point.unpack(packed)
        self._terms[name] = signed.signature

    def survivors(self) -> Survivors:
        return Survivors(names=list(self._terms))

    def add_confirmation(self, name: str, signed: Signed) -> None:
        statement = protocol.survivors_statement(self._cohort.digest, self._terms)
        self._check_signed(name, signed.signature, statement)
        self._confirmations[name] = signed.signature

    def proof(self, name: str) -> Proof:
        terms = {peer: self._terms[peer] for peer in self._around(name) & self._terms.keys()}
        return Proof(names=list(self._terms), terms=terms, confirmations=self._confirmations)

    def add_shares(self, name: str, shares: Shares) -> None:
        expected = self._around(name) & self._mail.keys()
        require(shares.shares.keys() == expected, "shares of the wrong sites")
        self._shares[name] = shares.shares

    def can_sum(self, names: Set[str]) -> bool:
        """Whether the sum can be finished if just these sites stay."""
        ring = self._cohort.ring
        return (
            len(names) >= self._quorum
            and ring.connects(names)
            and len(ring.committee & names) >= ring.threshold
            and self.can_unmask(names)
        )

    def can_unmask(self, names: Set[str]) -> bool:
        threshold = self._cohort.ring.threshold
        return all(len(self._around(sharer) & names) >= threshold for sharer in self._mail)

    def total(self) -> NDArray[np.float64]:
        total = self._total.copy()
        for name in self._mail:
            secret = self._recover(name)
            if name in self._terms:
                total -= protocol.own_mask(secret, len(total))
            else:
                # The masks that a dropped site would have added cancel its neighbours'.
                peers = self._around(name) & self._terms.keys()
                keys = {peer: self._keys[peer].mask for peer in peers}
                protocol.add_pair_masks(total, name, secret, keys)
        values = fixed_point.decode(total)
        require(values[-1] == len(self._terms), "masks that do not cancel")
        return values[:-1]

    def _recover(self, name: str) -> bytes:
        ring = self._cohort.ring
        holders = sorted(self._around(name) & self._shares.keys())[: ring.threshold]
        return shamir.recover({ring.point[one]: self._shares[one][name] for one in holders})

    def _around(self, name: str) -> set[str]:
        return self._cohort.ring.around(name)

    def _check_signed(self, name: str, signature: bytes, statement: bytes) -> None:
        require(self._roster.signed_by(name, signature, statement), "a false or replayed signature")
