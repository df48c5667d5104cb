"""The file that `--mqtt` names."""

import os
import re
import ssl
import tomllib
from itertools import combinations
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Schema
from kernelmesh.service.transports.address import Address
from kernelmesh_node.mqtt.topics import SITE, is_valid, overlap

PASSWORD_VARIABLE = "KERNELMESH_MQTT_PASSWORD"
STALE_AFTER_S = 600.0
MAX_SITES = 4096
# In a steady room a Zigbee sensor reports about hourly. Zigbee2MQTT then sends a message for each
# attribute, with the last known values of the others.
_ZIGBEE_STALE_AFTER_S, _ZIGBEE_ROUND_S = 7500.0, 3.0
_MAX_FILE_BYTES = 1 << 20
_HOST = re.compile(r"[0-9A-Fa-f:.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f.]*|[\w-]{1,63}(\.[\w-]{1,63})*\.?")
_HINTS = {
    "unknown field `password`": f"; name a `password_file`, or set {PASSWORD_VARIABLE}",
    "got `object` - at `subscribe`": "; write [[subscribe]], with two brackets",
    "got `object` - at `subscribe[": '; put a name that holds a dot in quotes, as in "pm2.5"',
}

Seconds = Annotated[float, Meta(gt=0)]
Name = Annotated[str, Meta(max_length=1024)]


class Broker(Struct, forbid_unknown_fields=True):
    host: str = "localhost"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    username: Name | None = None
    password_file: str | None = None
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: Name | None = None
    persistent_session: bool = True
    status_topic: str | None = None


class Subscription(Struct, forbid_unknown_fields=True):
    """With neither `field` nor `fields`, a payload's keys match the model's names."""

    topic: str
    field: str = ""  # the name of the one value that a message holds
    fields: dict[str, str] = {}  # each name's path in the JSON
    path: str = ""  # where in the JSON to start
    time: str = ""  # the path of the sensor's own time, if it is not a usual one
    stale_after_s: Seconds | None = None
    silent_after_s: Seconds | None = None
    round_s: Annotated[float, Meta(ge=0, le=3600)] | None = None
    changes_only: bool = False  # whether a key that a message leaves out keeps its value
    trigger: bool = True  # whether a message with inputs makes a sample
    label_delay_s: Annotated[float, Meta(ge=0, le=1e9)] = 0.0

    @property
    def filter(self) -> str:
        return self.topic.replace(SITE, "+")

    def site_in(self, topic: str) -> str:
        if SITE not in self.topic:
            return ""
        return topic.split("/")[self.topic.split("/").index(SITE)]

    def timing(self, is_zigbee: bool = False) -> tuple[float, float]:
        """How long a reading lasts, and how long a round of messages does."""
        is_zigbee |= self.topic.startswith("zigbee2mqtt/")
        lasts_s, round_s = (
            (_ZIGBEE_STALE_AFTER_S, _ZIGBEE_ROUND_S) if is_zigbee else (STALE_AFTER_S, 0.0)
        )
        return self.stale_after_s or lasts_s, round_s if self.round_s is None else self.round_s


class Publication(Struct, forbid_unknown_fields=True):
    topic: str
    bare: bool = False
    retain: bool = False
    qos: Literal[0, 1] = 0


class HomeAssistant(Struct, forbid_unknown_fields=True):
    prefix: str = "homeassistant"  # of its discovery topics
    unit: str = ""  # of the target


class _File(Struct, forbid_unknown_fields=True):
    subscribe: Annotated[list[Subscription], Meta(min_length=1)]
    broker: Broker = msgspec.field(default_factory=Broker)
    publish: Publication | None = None
    home_assistant: HomeAssistant | None = None


class Login(NamedTuple):
    """How to reach the broker."""

    address: Address
    username: str | None
    password: str | None
    tls: ssl.SSLContext | None
    client_id: str
    persistent_session: bool
    status_topic: str  # "" for none


class MqttConfig(NamedTuple):
    login: Login
    subscriptions: list[Subscription]
    publication: Publication | None
    home_assistant: HomeAssistant | None


def load_config(path: Path, schema: Schema, name: str, model_digest: str) -> MqttConfig:
    """The node's name and its model file's digest give the defaults that differ between nodes."""
    try:
        file = msgspec.convert(tomllib.loads(_read_text(path)), _File)
        broker = file.broker
        broker.client_id = broker.client_id or f"kernelmesh-{name}-{model_digest[:8]}"
        if broker.status_topic is None and (file.publish or file.home_assistant):
            broker.status_topic = f"kernelmesh/{name}/status"
        _check_topics(file)
        _check_sites(file, schema)
        if both := [each.topic for each in file.subscribe if each.field and each.fields]:
            raise InputError(f"{both[0]!r} has both `field` and `fields`; give one")
        login = _login(broker, path.parent)
        return MqttConfig(login, file.subscribe, file.publish, file.home_assistant)
    except (InputError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        problem = str(error).replace("`$.", "`")
        hint = next((hint for sign, hint in _HINTS.items() if sign in problem), "")
        raise InputError(f"{path}: {problem}{hint}") from error


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than {_MAX_FILE_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise InputError(f"save {path.name} as UTF-8") from None


def _check_topics(file: _File) -> None:
    filters = [each.filter for each in file.subscribe]
    for topic in filters:
        if not is_valid(topic, wildcards=True):
            raise InputError(
                f"{topic[:80]!r} is not a topic; + stands for one whole level, and # for the last"
            )
        if topic.startswith("$share/"):
            raise InputError(f"{topic!r} is shared, and a node needs every message to join them")
    for first, second in combinations(filters, 2):
        if overlap(first, second):
            raise InputError(
                f"{first!r} and {second!r} match the same messages; subscribe once, with `fields`"
            )
    outputs = [file.publish.topic] if file.publish else []
    others = [file.broker.status_topic] if file.broker.status_topic else []
    others += [file.home_assistant.prefix] if file.home_assistant else []
    for topic in outputs + others:
        if not is_valid(topic, wildcards=False):
            raise InputError(f"cannot publish to {topic[:80]!r}; name one topic, with no + or #")
    for topic in outputs:
        if heard := [each for each in filters if overlap(each, topic.replace(SITE, "+"))]:
            raise InputError(f"the node would hear its own predictions: {heard[0]!r} has {topic!r}")


def _check_sites(file: _File, schema: Schema) -> None:
    topics = [each.topic for each in (*file.subscribe, file.publish) if each]
    for topic in topics:
        if SITE not in topic:
            continue
        if not schema.site:
            raise InputError(f"{topic!r} names a site; make the model with `init --site`")
        if topic.count(SITE) > 1 or SITE not in topic.split("/"):
            raise InputError(f"{SITE} must be one whole level of {topic!r}")


def _login(broker: Broker, directory: Path) -> Login:
    if not _HOST.fullmatch(broker.host):
        raise InputError(
            f"{broker.host[:80]!r} is not a host name; leave out mqtt://, and give `port` apart"
        )
    password = os.environ.get(PASSWORD_VARIABLE) or None
    if broker.password_file:
        password = _read_text(directory / broker.password_file).rstrip("\r\n")
    if password is not None and not broker.username:
        raise InputError("a password needs a `username`")
    tls = _tls_context(broker, directory)
    address = Address(broker.host, broker.port or (8883 if tls else 1883))
    return Login(
        address,
        broker.username,
        password,
        tls,
        broker.client_id or "",
        broker.persistent_session,
        broker.status_topic or "",
    )


def _tls_context(broker: Broker, directory: Path) -> ssl.SSLContext | None:
    names = (broker.ca_file, broker.cert_file, broker.key_file)
    ca, certificate, key = paths = [directory / name if name else None for name in names]
    if not broker.tls and not any(paths):
        return None
    if absent := [path for path in paths if path and not path.is_file()]:
        raise InputError(f"there is no file {absent[0]}")
    if key and not certificate:
        raise InputError("`key_file` needs a `cert_file`")
    try:
        context = ssl.create_default_context(cafile=ca)
        if ca:
            # Python 3.13 asks for extensions that a CA made as mosquitto-tls(7) says does not have.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate:
            # With no password given, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"the TLS files must be readable PEM, with a matching, unencrypted key ({error})"
        ) from error
    return context
