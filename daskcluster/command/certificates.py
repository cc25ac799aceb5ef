"""Certificates for one cluster: a private authority, and a key for each role."""

import datetime
import os
from pathlib import Path
from typing import Any

from ..extras import require

ROLES = ("scheduler", "worker", "client")


def make_certificates(folder: Path, days: int) -> None:
    """The authority's key is not kept, so that nobody can add to the cluster's members."""
    require("tls", "cryptography")
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Choose a new folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    authority, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(
        _certificate(None, authority, authority, days).public_bytes(pem)
    )
    for role in ROLES:
        key = ec.generate_private_key(ec.SECP256R1())
        (folder / f"{role}.pem").write_bytes(
            _certificate(role, key, authority, days).public_bytes(pem)
        )
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        with os.fdopen(
            os.open(folder / f"{role}.key", os.O_WRONLY | os.O_CREAT, 0o600), "wb"
        ) as file:
            file.write(secret)


def _certificate(role: str | None, key: Any, authority: Any, days: int) -> Any:
    """The authority's own if there is no role."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

    def name(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"daskcluster {text}")])

    now, signs = datetime.datetime.now(datetime.UTC), role is None
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        x509.CertificateBuilder()
        .subject_name(name(role or "authority"))
        .issuer_name(name("authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # clocks differ
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(
            x509.KeyUsage(True, False, False, False, False, signs, signs, False, False),
            critical=True,
        )
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False
        )
        .sign(authority, hashes.SHA256())
    )
