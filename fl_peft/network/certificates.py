"""The server's TLS certificate, under an authority that signs nothing else."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fl_peft.address import Address
from fl_peft.privacy.roster import PrivateKey, new_key

_LIFETIME = datetime.timedelta(days=5 * 365)
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fl_peft federation")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fl_peft server")])
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


def issue(address: Address) -> tuple[str, bytes]:
    """The authority's certificate, and the server's key and certificate.

    The authority's own key is thrown away, so there is none to steal.
    """
    authority_key, server_key = new_key(), new_key()
    host = x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host)
    authority = _certificate(
        _AUTHORITY,
        authority_key,
        authority_key,
        [(x509.BasicConstraints(ca=True, path_length=0), True), (_SIGNS_CERTIFICATES, True)],
    )
    server = _certificate(
        _SERVER,
        server_key,
        authority_key,
        [
            (x509.SubjectAlternativeName([host, x509.DNSName("localhost")]), False),
            (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
        ],
    )
    secret = server_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return authority.decode(), secret + server


def _certificate(
    subject: x509.Name,
    key: PrivateKey,
    signer: PrivateKey,
    extensions: list[tuple[x509.ExtensionType, bool]],
) -> bytes:
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),
        not_valid_after=now + _LIFETIME,
    )
    for extension, critical in (
        *extensions,
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ):
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
