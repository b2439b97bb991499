"""A secure sum (Bonawitz et al., 2017, with its consistency check): messages and shared maths.

    step      the server sends   a site answers
    keys      nothing            Keys     two fresh public keys, signed
    share     Cohort             Mail     shares of its two secrets, encrypted to its neighbours
    mask      Delivery           Signed   with x + own mask + the pairwise masks
    confirm   Survivors          Signed   the list of sites in the sum (the committee only)
    unmask    Proof              Shares   of each neighbour's own mask if it is on that list,
                                          and otherwise of the key behind its pairwise masks

No site gives up both secrets of another, so an input that comes too late stays under its own mask.
All randomness is the operating system's.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from fl_peft.privacy.fixed_point import Residues
from fl_peft.privacy.ring import Ring
from fl_peft.privacy.wire import Refusal, Wire

Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]


class Keys(Wire):
    mask: Bytes32
    mail: Bytes32
    signature: bytes
    roster_size: int
    """How far this site's copy of the roster goes. It can vouch for no later entry."""


class Cohort(Wire):
    quorum: int
    keys: dict[str, Keys]

    @cached_property
    def digest(self) -> bytes:
        """It covers every site's fresh keys, so nothing bound to it can be replayed."""
        digest = hashlib.sha256(json.dumps([self.quorum, *self.keys]).encode())
        digest.update(b"".join(keys.mask + keys.mail for keys in self.keys.values()))
        return digest.digest()

    @cached_property
    def ring(self) -> Ring:
        return Ring(self.keys, self.digest)


class Mail(Wire):
    boxes: dict[str, bytes]
    """By recipient."""


class Delivery(Wire):
    sharers: list[str]
    boxes: dict[str, bytes]
    """By sender."""


class Signed(Wire):
    signature: bytes


class Survivors(Wire):
    names: list[str]


class Proof(Survivors):
    terms: dict[str, bytes]
    """Each surviving neighbour's signature from the mask step."""
    confirmations: dict[str, bytes]


class Shares(Wire):
    shares: dict[str, Bytes32]


def keys_statement(mask: bytes, mail: bytes) -> bytes:
    return b"fl_peft keys " + mask + mail


def terms_statement(cohort: bytes, sharers: Iterable[str], request: bytes) -> bytes:
    """Binds the request too: given another model or recipe, a site could be made to add zeros."""
    return b"fl_peft terms " + cohort + _hash(sharers) + request


def survivors_statement(cohort: bytes, survivors: Iterable[str]) -> bytes:
    return b"fl_peft survivors " + cohort + _hash(survivors)


def agree(key: X25519PrivateKey, public: bytes, purpose: bytes) -> bytes:
    try:
        shared = key.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise Refusal("an unusable public key") from None
    return HKDF(hashes.SHA256(), 32, None, purpose).derive(shared)


def own_mask(seed: bytes, size: int) -> Residues:
    """AES-256 in counter mode. Each seed is used for one mask."""
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    mask = np.zeros(size, "<u8")
    buffer = mask.view(np.uint8).data
    stream.update_into(buffer, buffer)
    return mask


def add_pair_masks(total: Residues, name: str, secret: bytes, peers: dict[str, bytes]) -> None:
    """Add the masks of site `name`, given its peers' public keys. Each peer adds the opposite."""
    key = X25519PrivateKey.from_private_bytes(secret)
    for peer, public in peers.items():
        mask = own_mask(agree(key, public, b"fl_peft mask"), len(total))
        (np.add if name < peer else np.subtract)(total, mask, out=total)


def _hash(names: Iterable[str]) -> bytes:
    return hashlib.sha256(json.dumps(sorted(names)).encode()).digest()
