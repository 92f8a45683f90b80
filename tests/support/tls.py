"""A throw-away CA, and certificates for servers on loopback."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def write_server_files(folder: Path, name: str) -> None:
    """Write ca.pem, and server.pem and server.key for `name` alone, not for 127.0.0.1."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def draft(subject: str, holder: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder(
                issuer_name=x509.Name.from_rfc4514_string(f"CN=CA of {name}"),
                subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
                public_key=holder.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=datetime.now(UTC) - timedelta(hours=1),
                not_valid_after=datetime.now(UTC) + timedelta(days=1),
            )
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(holder.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
            )
        )

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    ca = draft(f"CA of {name}", ca_key).add_extension(x509.BasicConstraints(True, 0), True)
    ca = ca.add_extension(signs_certificates, True)
    server = draft(name, key).add_extension(
        x509.SubjectAlternativeName([x509.DNSName(name)]), False
    )

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ca.pem").write_bytes(ca.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    (folder / "server.pem").write_bytes(server.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    (folder / "server.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
