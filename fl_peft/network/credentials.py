"""The headers by which a site proves its key: a signed timestamp, as Flower's nodes send."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC, datetime

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fl_peft.network.runtime import KEY_HEADER, SIGNATURE_HEADER, TIME_HEADER
from fl_peft.privacy.roster import PrivateKey, Roster, public_text, sign
from fl_peft.privacy.wire import Refusal, require

HEADERS = (KEY_HEADER, SIGNATURE_HEADER, TIME_HEADER)
REFUSAL_HEADER = "fl-peft-refusal"
# The SuperLink's own window.
_SECONDS_AHEAD, _SECONDS_BEHIND = 5, 305


def credentials(key: PrivateKey) -> dict[str, str]:
    now = datetime.now(UTC).isoformat()
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return {
        KEY_HEADER: b64encode(pem).decode(),
        SIGNATURE_HEADER: b64encode(sign(key, now.encode())).decode(),
        TIME_HEADER: now,
    }


def authenticate(headers: Mapping[str, str], roster: Roster) -> str:
    """The name of the site that signed these headers."""
    try:
        key = serialization.load_pem_public_key(b64decode(headers[KEY_HEADER]))
        text = public_text(key) if isinstance(key, ec.EllipticCurvePublicKey) else None
        signature, stamp = b64decode(headers[SIGNATURE_HEADER]), headers[TIME_HEADER]
        age = (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
    except (KeyError, TypeError, ValueError, UnsupportedAlgorithm):
        raise Refusal("the request is not signed") from None
    name = next((name for name, known in roster.keys.items() if known == text), "")
    require(roster.signed_by(name, signature, stamp.encode()), "its key is unknown or revoked")
    require(
        -_SECONDS_AHEAD < age < _SECONDS_BEHIND, f"its clock is {abs(age):.0f} s from the server's"
    )
    return name
