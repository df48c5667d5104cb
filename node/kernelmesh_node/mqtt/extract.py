"""Picks named values out of a message."""

from typing import Any

from kernelmesh.errors import InputError
from kernelmesh.schema.payload import decode_text, parse_json
from kernelmesh.schema.values import show_all
from kernelmesh_node.mqtt.config import Subscription

_ABSENT = object()


def extract(subscription: Subscription, payload: bytes) -> dict[str, object]:
    """Raises InputError if the payload holds none of what the subscription asks for."""
    text = decode_text(payload).strip().rstrip("\0")  # C firmware may send its string's last byte
    field, fields, path = subscription.field, subscription.fields, subscription.path
    if field and not path:
        return {field: parse_json(text) if text.startswith(('"', "{", "[")) else text}
    document = parse_json(text)
    if path and (document := _find(document, path)) is _ABSENT:
        raise InputError(f"the JSON has no {path!r}")
    if field:
        return {field: document}
    if not fields:
        if not isinstance(document, dict):
            raise InputError("this is not a JSON object; name a bare value with `field`")
        return document
    found = {name: _find(document, where) for name, where in fields.items()}
    if all(value is _ABSENT for value in found.values()):
        raise InputError(f"the JSON has none of {show_all(fields.values())}")
    return {name: value for name, value in found.items() if value is not _ABSENT}


def _find(document: Any, path: str) -> Any:
    """Follow keys and list positions joined by dots. A key may hold dots, as PM2.5 does."""
    if isinstance(document, list):
        document = {str(index): each for index, each in enumerate(document)}
    if not isinstance(document, dict):
        return _ABSENT
    if path in document:
        return document[path]
    dot = -1
    while (dot := path.find(".", dot + 1)) >= 0:
        if (value := _find(document.get(path[:dot]), path[dot + 1 :])) is not _ABSENT:
            return value
    return _ABSENT
