"""Picks named values, and the sensor's own time, out of a message."""

from contextlib import suppress
from typing import Any, NamedTuple

from kernelmesh.errors import InputError
from kernelmesh.schema.payload import by_name, decode_text, parse_json
from kernelmesh.schema.values import Values, show_all
from kernelmesh_node.mqtt.config import Subscription
from kernelmesh_node.mqtt.message import MAX_PAYLOAD_BYTES

_ABSENT = object()
# Where Tasmota, Telegraf, Shelly, Zigbee2MQTT and The Things Stack put the time.
_TIME_PATHS = ("time", "Time", "timestamp", "ts", "params.ts", "last_seen", "received_at")
# An earlier time, before September 2001, is an uptime, a time of day, or a clock that was not set.
_EARLIEST_TIME = 1e9
_VALUES = Values()


class Content(NamedTuple):
    values: dict[str, object]
    time: float | None = None  # on the sensor's clock
    is_zigbee: bool = False


def extract(subscription: Subscription, payload: bytes) -> Content:
    """Raises InputError if the payload holds none of what the subscription asks for."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"a payload has at most {MAX_PAYLOAD_BYTES >> 10} KiB")
    text = decode_text(payload).strip().rstrip("\0")  # C firmware may send its string's last byte
    if subscription.field and not subscription.path:
        value = parse_json(text) if text.startswith(('"', "{", "[")) else text
        return Content({subscription.field: value})
    document = parse_json(text)
    return Content(
        _pick(subscription, document),
        _time_in(document, (subscription.time,) if subscription.time else _TIME_PATHS),
        isinstance(document, dict) and "linkquality" in document,
    )


def _pick(subscription: Subscription, document: Any) -> dict[str, object]:
    field, fields, path = subscription.field, subscription.fields, subscription.path
    if path and (document := _find(document, path)) is _ABSENT:
        if subscription.changes_only:
            return {}
        raise InputError(f"the JSON has no {path!r}")
    if field:
        return {field: document}
    if not fields:
        document = by_name(document) if isinstance(document, list) else document
        if not isinstance(document, dict):
            raise InputError("this is not a JSON object; name a bare value with `field`")
        return document
    found = {name: _find(document, where) for name, where in fields.items()}
    values = {name: value for name, value in found.items() if value is not _ABSENT}
    if not values and not subscription.changes_only:
        raise InputError(f"the JSON has none of {show_all(fields.values())}")
    return values


def _time_in(document: Any, paths: tuple[str, ...]) -> float | None:
    for path in paths:
        if (value := _find(document, path)) is not _ABSENT:
            with suppress(ValueError):
                if (time := _VALUES.instant(value)) >= _EARLIEST_TIME:
                    return time
    return None


def _find(document: Any, path: str) -> Any:
    """Follow keys joined by dots. A key may hold dots, as PM2.5 does.

    A list of named values has their names for keys, and any other list its positions.
    """
    if isinstance(document, list):
        document = by_name(document) or {str(index): each for index, each in enumerate(document)}
    if not isinstance(document, dict):
        return _ABSENT
    if path in document:
        return document[path]
    dot = -1
    while (dot := path.find(".", dot + 1)) >= 0:
        if (value := _find(document.get(path[:dot]), path[dot + 1 :])) is not _ABSENT:
            return value
    return _ABSENT
