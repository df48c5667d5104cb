"""The key that all of a fleet's nodes share, and the seal that it puts on datagrams."""

import os
from pathlib import Path

from kernelmesh.errors import InputError
from kernelmesh.service.storage.files import write_whole

FLEET_KEY_FILE = "fleet.key"
_KEY_BYTES = 64  # for AES-256-SIV


def new_fleet_key() -> bytes:
    return os.urandom(_KEY_BYTES)


def write_fleet_key(path: Path, key: bytes) -> None:
    path.touch(mode=0o600)
    write_whole(path, f"{key.hex()}\n".encode())


def read_fleet_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(path.read_text())
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing; make the fleet's key with `kernelmesh enroll --new-fleet-key`, "
            "and copy it to this device"
        ) from None
    except ValueError:
        key = b""
    if len(key) != _KEY_BYTES:
        raise InputError(f"{path} is not a fleet key; copy it again from the fleet's directory")
    return key


class Seal:
    """AES-SIV (RFC 5297), which needs no nonce, so no crash or clone can repeat one."""

    def __init__(self, key: bytes, context: str) -> None:
        """A frame opens only with the `context` that it was sealed in."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # 9 MB

        self._cipher, self._error = AESSIV(key), (InvalidTag, ValueError)
        self._context = [context.encode()]

    def close(self, frame: bytes) -> bytes:
        return self._cipher.encrypt(frame, self._context)

    def open(self, sealed: bytes) -> bytes | None:
        try:
            return self._cipher.decrypt(sealed, self._context)
        except self._error:
            return None
