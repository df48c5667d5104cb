"""A member's certificate, and what each role may do."""

import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernelmesh.errors import InputError, KernelmeshError
from kernelmesh.service.transports.address import Address

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

CA_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.pem", "cert.pem", "key.pem"
# Every service's certificate is valid for this host name, so addresses can change freely.
SERVICE_HOST = "kernelmesh"
ROLE_URI_PREFIX = "kernelmesh:role:"


class Action(Enum):
    LINK = "link to this fleet"
    RETIRE = "retire a device"
    REVISE = "revise the fleet"
    FORGET = "make a node forget samples"
    BACK_UP = "back up a member, whose state holds raw samples"
    EXPORT = "export the shared model"
    LEARN = "send samples"
    READ = "read predictions and status"


ROLES = {
    "node": frozenset(Action) - {Action.REVISE, Action.FORGET, Action.BACK_UP},
    "admin": frozenset(Action) - {Action.LINK},
    "feeder": frozenset({Action.LEARN, Action.READ}),
    "reader": frozenset({Action.READ}),
}


class ForbiddenError(KernelmeshError):
    """The caller's certificate does not allow what it asked for."""


class Identity(NamedTuple):
    name: str
    role: str

    @classmethod
    def of(cls, common_name: str, alternative_names: Iterable[str]) -> "Identity":
        uris = (name for name in alternative_names if name.startswith(ROLE_URI_PREFIX))
        return cls(common_name, next(uris, "").removeprefix(ROLE_URI_PREFIX))

    def require(self, action: Action) -> None:
        if action not in ROLES.get(self.role, ()):
            raise ForbiddenError(
                f"{self.name} is enrolled as {self.role or 'nothing'} and cannot {action.value}"
            )


@dataclass(frozen=True)
class Credentials:
    """The three files that `kernelmesh enroll` puts in a member's directory."""

    directory: Path
    ca: bytes
    certificate: bytes
    key: bytes = field(repr=False)
    identity: Identity
    expires_at: float  # seconds since 1970

    @classmethod
    def load(cls, directory: Path) -> "Credentials":
        from cryptography import x509  # 9 MB that a service without TLS does not need

        paths = [directory / name for name in (CA_FILE, CERTIFICATE_FILE, KEY_FILE)]
        if missing := [path.name for path in paths if not path.exists()]:
            raise InputError(
                f"{directory} lacks {', '.join(missing)}; give the directory that "
                "`kernelmesh enroll` made for this device"
            )
        ca, pem, key = (path.read_bytes() for path in paths)
        try:
            certificate = x509.load_pem_x509_certificate(pem)
            identity = read_certificate(certificate, ca)
            _context(directory)
        except Exception as error:  # cryptography's errors share no base class
            raise InputError(
                f"the files in {directory} are damaged or do not belong together; enroll again"
            ) from error
        return cls(directory, ca, pem, key, identity, certificate.not_valid_after_utc.timestamp())

    def server_context(self) -> ssl.SSLContext:
        """For servers other than gRPC's. It admits only this fleet's certificates."""
        return _context(self.directory)


def read_certificate(certificate: "Certificate", ca: bytes) -> Identity:
    """Raises one of cryptography's errors unless this authority issued the certificate."""
    from cryptography import x509

    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(ca))
    (name,) = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return Identity.of(str(name.value), names.get_values_for_type(x509.UniformResourceIdentifier))


def _context(directory: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=directory / CA_FILE)
    context.load_cert_chain(directory / CERTIFICATE_FILE, directory / KEY_FILE)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def require_tls_off_loopback(address: Address, credentials: Credentials | None) -> None:
    if credentials is None and not address.is_loopback:
        raise InputError(
            f"{address} is not a loopback address, so it needs mutual TLS; make certificates with "
            "`kernelmesh enroll` and pass --tls DIR"
        )
