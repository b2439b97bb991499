"""A site's side of one secure sum. It takes nothing on the server's word."""

import secrets

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fl_peft.privacy import fixed_point, protocol, shamir
from fl_peft.privacy.protocol import Cohort, Delivery, Keys, Mail, Proof, Shares, Signed, Survivors
from fl_peft.privacy.roster import PrivateKey, Roster, sign
from fl_peft.privacy.wire import Refusal, require

_NONCE = 12


class Contributor:
    """Each step can be taken once, in order. A refusal ends this site's part in the sum."""

    def __init__(self, name: str, key: PrivateKey, roster: Roster, min_cohort: int) -> None:
        self._name, self._key, self._roster, self._min_cohort = name, key, roster, min_cohort
        self._own_secret, self._pair_secret = shamir.new_secret(), shamir.new_secret()
        self._mail_key = X25519PrivateKey.generate()
        mask, mail = (
            private.public_key().public_bytes_raw()
            for private in (X25519PrivateKey.from_private_bytes(self._pair_secret), self._mail_key)
        )
        signature = sign(key, protocol.keys_statement(mask, mail))
        self.keys = Keys(mask=mask, mail=mail, signature=signature, roster_size=len(roster.sites))
        self._next = {"share"}

    def share(self, cohort: Cohort) -> Mail:
        self._begin("share")
        require(cohort.keys.get(self._name) == self.keys, "a cohort without this site's keys")
        require(
            len(cohort.keys) >= cohort.quorum >= self._min_cohort,
            f"a sum over fewer than {self._min_cohort} sites",
        )
        strangers = cohort.keys.keys() - self._roster.keys.keys()
        require(not strangers, f"{min(strangers, default='')}, which is not on this site's roster")
        # Only what is needed is kept, since a thousand sites may share a process.
        self._quorum, self._digest, self._ring = cohort.quorum, cohort.digest, cohort.ring
        holders = sorted(self._ring.around(self._name))
        self._peers = {name: cohort.keys[name] for name in holders if name != self._name}
        for name, keys in self._peers.items():
            self._check_signed(name, keys.signature, protocol.keys_statement(keys.mask, keys.mail))

        points = [self._ring.point[name] for name in holders]
        own, pair = (
            shamir.split(secret, self._ring.threshold, points)
            for secret in (self._own_secret, self._pair_secret)
        )
        letters = {name: a + b for name, a, b in zip(holders, own, pair, strict=True)}
        self._held = {self._name: letters.pop(self._name)}
        self._mail_keys = {
            name: protocol.agree(self._mail_key, keys.mail, b"fl_peft mail" + self._digest)
            for name, keys in self._peers.items()
        }
        self._next = {"accept"}
        return Mail(boxes={name: self._seal(name, letter) for name, letter in letters.items()})

    def accept(self, delivery: Delivery) -> None:
        """The first half of the mask step, which needs no training to refuse."""
        self._begin("accept")
        self._sharers = self._check_list(delivery.sharers, set(self._ring.point))
        for name in self._sharers & self._peers.keys():
            self._held[name] = self._open(name, delivery.boxes.get(name, b""))
        self._next = {"mask"}

    def mask(self, request: bytes, values: NDArray[np.float64]) -> tuple[Signed, NDArray[np.uint8]]:
        """Hide `values`, the answer to the request with this digest."""
        self._begin("mask")
        # The extra 1 sums to the number of sites only if all masks have cancelled.
        masked = fixed_point.encode(np.append(values, 1), len(self._sharers))
        masked += protocol.own_mask(self._own_secret, len(masked))
        peers = {name: keys.mask for name, keys in self._peers.items() if name in self._sharers}
        protocol.add_pair_masks(masked, self._name, self._pair_secret, peers)
        self._terms = protocol.terms_statement(self._digest, self._sharers, request)
        self._next = {"confirm", "unmask"}
        return Signed(signature=sign(self._key, self._terms)), fixed_point.pack(masked)

    def confirm(self, survivors: Survivors) -> Signed:
        self._begin("confirm")
        names = self._check_list(survivors.names, self._sharers)
        self._next = {"unmask"}
        return Signed(signature=sign(self._key, protocol.survivors_statement(self._digest, names)))

    def unmask(self, proof: Proof) -> Shares:
        self._begin("unmask")
        survivors = self._check_list(proof.names, self._sharers)
        statement = protocol.survivors_statement(self._digest, survivors)
        witnesses = proof.confirmations.keys() & self._ring.committee & survivors
        require(len(witnesses) >= self._ring.threshold, "a list that too few sites confirmed")
        for name in witnesses:
            self._check_signed(name, proof.confirmations[name], statement)
        for name in survivors & self._peers.keys():
            self._check_signed(name, proof.terms.get(name, b""), self._terms)
        return Shares(
            shares={
                name: letter[: shamir.SIZE] if name in survivors else letter[shamir.SIZE :]
                for name, letter in self._held.items()
            }
        )

    def _begin(self, step: str) -> None:
        allowed, self._next = self._next, set()
        require(step in allowed, f"the {step} step out of turn")

    def _check_list(self, listed: list[str], among: set[str]) -> set[str]:
        names = set(listed)
        require(self._name in names and names <= among, "a list that does not fit the cohort")
        require(len(names) >= self._quorum, f"a sum over fewer than {self._quorum} sites")
        require(self._ring.connects(names), "a sum that falls into separate parts")
        return names

    def _check_signed(self, name: str, signature: bytes, statement: bytes) -> None:
        require(self._roster.signed_by(name, signature, statement), f"what {name} did not sign")

    def _seal(self, recipient: str, letter: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE)
        return nonce + AESGCM(self._mail_keys[recipient]).encrypt(nonce, letter, recipient.encode())

    def _open(self, sender: str, box: bytes) -> bytes:
        cipher = AESGCM(self._mail_keys[sender])
        try:
            return cipher.decrypt(box[:_NONCE], box[_NONCE:], self._name.encode())
        except (InvalidTag, ValueError):
            raise Refusal(f"shares that {sender} did not send") from None
