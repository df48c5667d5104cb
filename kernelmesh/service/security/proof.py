"""How the end that accepts a link proves its name to the end that dialled.

TLS shows the dialler that it has reached one of the fleet's nodes, but gRPC does not tell it which.
A retired node could then answer under another name. So the acceptor sends its certificate again,
with a signature over the caller's name, which makes the proof useless to any third node.
"""

from typing import Any

from kernelmesh.errors import PeerError
from kernelmesh.service.security.tls import Action, Credentials, read_certificate

_CERTIFICATE, _SIGNATURE = "kernelmesh-certificate-bin", "kernelmesh-signature-bin"


def prove_name(credentials: Credentials, caller: str) -> list[tuple[str, bytes]]:
    """Return the headers that start a link's answer."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization

    key: Any = serialization.load_pem_private_key(credentials.key, None)
    certificate = x509.load_pem_x509_certificate(credentials.certificate)
    return [
        (_CERTIFICATE, certificate.public_bytes(serialization.Encoding.DER)),
        (_SIGNATURE, key.sign(*_statement(caller))),
    ]


def proven_name(credentials: Credentials, headers: Any) -> str:
    from cryptography import x509

    try:
        certificate = x509.load_der_x509_certificate(headers[_CERTIFICATE])
        identity = read_certificate(certificate, credentials.ca)
        identity.require(Action.LINK)
        key: Any = certificate.public_key()
        key.verify(headers[_SIGNATURE], *_statement(credentials.identity.name))
    except Exception as error:  # cryptography's errors share no base class
        raise PeerError("it did not prove its name") from error
    return identity.name


def _statement(caller: str) -> tuple[bytes, Any]:
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    return f"kernelmesh accepts a link from {caller}".encode(), ec.ECDSA(hashes.SHA256())
