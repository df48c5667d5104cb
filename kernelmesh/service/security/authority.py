"""A fleet's certificate authority."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kernelmesh.errors import InputError
from kernelmesh.service.security.fleet_key import (
    FLEET_KEY_FILE,
    new_fleet_key,
    read_fleet_key,
    write_fleet_key,
)
from kernelmesh.service.security.tls import (
    CA_FILE,
    CERTIFICATE_FILE,
    KEY_FILE,
    ROLE_URI_PREFIX,
    SERVICE_HOST,
    read_certificate,
)

# No member's name starts with an underscore.
AUTHORITY_DIRECTORY = "_authority"
# A device without a clock battery boots in 1970, and its clock may jump to any later date.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)
_FOREVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, fleet: Path) -> None:
        """Open the authority in a fleet's directory, making one if the directory is new."""
        self._fleet = fleet
        home = fleet / AUTHORITY_DIRECTORY
        self.is_new = not home.exists()
        if self.is_new:
            if any(fleet.glob(f"*/{CERTIFICATE_FILE}")):
                raise InputError(
                    f"{fleet} has certificates but no {home.name}; put that back first"
                )
            _create_authority(home)
        try:
            key = serialization.load_pem_private_key((home / KEY_FILE).read_bytes(), None)
            self._certificate = x509.load_pem_x509_certificate((home / CA_FILE).read_bytes())
        except ValueError as error:
            raise InputError(f"the files in {home} are damaged; restore them") from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key

    def is_enrolled(self, name: str) -> bool:
        return (self._fleet / name / CERTIFICATE_FILE).exists()

    def role_of(self, name: str) -> str:
        path = self._fleet / name / CERTIFICATE_FILE
        try:
            certificate = x509.load_pem_x509_certificate(path.read_bytes())
            return read_certificate(certificate, self._certificate.public_bytes(_PEM)).role
        except Exception as error:  # cryptography's errors share no base class
            raise InputError(f"{path} is damaged or is another fleet's; pass --role") from error

    def enroll(self, name: str, role: str, days: int | None = None) -> Path:
        key = ec.generate_private_key(ec.SECP256R1())
        names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(ROLE_URI_PREFIX + role)]
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if role == "node":
            # Only nodes may act as servers, so a sensor's certificate cannot pose as a peer.
            names.append(x509.DNSName(SERVICE_HOST))
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        expiry = _FOREVER if days is None else datetime.now(UTC) + timedelta(days)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _builder(_subject(name), self._certificate.subject, key, expiry)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        directory = self._fleet / name
        _write(directory, key, {CA_FILE: self._certificate, CERTIFICATE_FILE: certificate})
        self.give_fleet_key(name, role)
        return directory

    def give_fleet_key(self, name: str, role: str) -> None:
        """Only nodes get it: whoever holds it can publish under any name."""
        original, copy = (
            self._fleet / each / FLEET_KEY_FILE for each in (AUTHORITY_DIRECTORY, name)
        )
        if not original.exists():
            write_fleet_key(original, new_fleet_key())
        if role == "node":
            write_fleet_key(copy, read_fleet_key(original))
        else:
            copy.unlink(missing_ok=True)

    def change_fleet_key(self) -> list[Path]:
        """Returns the files that hold the new key, the authority's own first."""
        names = sorted(path.parent.name for path in self._fleet.glob(f"*/{CERTIFICATE_FILE}"))
        nodes = [name for name in names if self.role_of(name) == "node"]
        paths = [self._fleet / each / FLEET_KEY_FILE for each in (AUTHORITY_DIRECTORY, *nodes)]
        key = new_fleet_key()
        for path in paths:
            write_fleet_key(path, key)
        return paths


def _create_authority(home: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _subject(f"kernelmesh fleet {os.urandom(4).hex()}")
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _builder(subject, subject, key, _FOREVER)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    _write(home, key, {CA_FILE: certificate})


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, expiry: datetime
) -> x509.CertificateBuilder:
    serial = x509.random_serial_number()
    return x509.CertificateBuilder(issuer, subject, key.public_key(), serial, _ALWAYS, expiry)


def _write(
    directory: Path, key: ec.EllipticCurvePrivateKey, certificates: dict[str, x509.Certificate]
) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    key_path = directory / KEY_FILE
    key_path.unlink(missing_ok=True)
    key_path.touch(mode=0o600)
    key_path.write_bytes(
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    for name, certificate in certificates.items():
        (directory / name).write_bytes(certificate.public_bytes(_PEM))
