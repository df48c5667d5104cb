"""The messages by which Home Assistant finds a node's answers, and shows them as entities."""

import json
import re
from collections.abc import Mapping
from importlib.metadata import version
from itertools import product
from typing import NamedTuple

from kernelmesh.schema.schema import Job, Schema
from kernelmesh_node.mqtt.config import HomeAssistant
from kernelmesh_node.mqtt.topics import as_level

_MOST_INPUTS = 20


class _Entity(NamedTuple):
    component: str
    key: str  # in an answer
    options: dict[str, object]


class Discovery:
    """Each site is a device."""

    def __init__(self, config: HomeAssistant, name: str, status_topic: str, schema: Schema) -> None:
        self._config, self._name, self._status_topic = config, name, status_topic
        self._entities = _entities(schema, config.unit)
        self._state_topic = f"kernelmesh/{name}/state"
        self._version = version("kernelmesh")

    def state_topic(self, site: str) -> str:
        return f"{self._state_topic}/{as_level(site)}" if site else self._state_topic

    def importance(self, shares: Mapping[str, float]) -> list[tuple[str, bytes]]:
        """The input that matters most, with the largest shares as its attributes."""
        topic = f"{self._state_topic}-inputs"
        largest = {name: round(share, 3) for name, share in list(shares.items())[:_MOST_INPUTS]}
        options = {
            "name": "Most important input",
            "entity_category": "diagnostic",
            "state_topic": topic,
            **_attributes(("shares",)),
        }
        state = json.dumps({"input": next(iter(largest)), "shares": largest}).encode()
        return [self._announcement("", _Entity("sensor", "input", options)), (topic, state)]

    def is_own(self, topic: str) -> bool:
        is_config = topic.startswith(f"{self._config.prefix}/") and topic.endswith("/config")
        return is_config or topic.startswith(self._state_topic)

    def announcements(self, site: str) -> list[tuple[str, bytes]]:
        """Topics and payloads, to be retained so that Home Assistant finds them when it starts."""
        return [self._announcement(site, each) for each in self._entities]

    def _announcement(self, site: str, entity: _Entity) -> tuple[str, bytes]:
        device_id = "__".join(map(_identifier, filter(None, ("kernelmesh", self._name, site))))
        component, key, options = entity
        unique_id = f"{device_id}__{_identifier(key)}"
        payload = {
            "unique_id": unique_id,
            "state_topic": self.state_topic(site),
            "value_template": f"{{{{ value_json[{json.dumps(key)}] }}}}",
            "device": {
                "identifiers": [device_id],
                "name": f"{self._name} {site}".strip(),
                "model": "kernelmesh node",
                "sw_version": self._version,
            },
            "origin": {"name": "kernelmesh", "sw_version": self._version},
            **options,
        }
        if "json_attributes_template" in options:
            payload["json_attributes_topic"] = payload["state_topic"]
        if self._status_topic:
            payload["availability_topic"] = self._status_topic
        topic = f"{self._config.prefix}/{component}/{unique_id}/config"
        return topic, json.dumps(payload).encode()


def _entities(schema: Schema, unit: str) -> list[_Entity]:
    if schema.job == Job.WATCH:
        alarm: dict[str, object] = {
            "name": "Alarm",
            "device_class": "problem",
            "value_template": "{{ 'ON' if value_json.alarm else 'OFF' }}",
        }
        return [
            _Entity("binary_sensor", "alarm", alarm | _attributes(("input", "warnings"))),
            _Entity("sensor", "score", {"name": "Score", **_number("")}),
        ]
    pairs = product(schema.targets, schema.horizons or ("",))
    titles = [f"{target} in {horizon}" if horizon else target for target, horizon in pairs]
    names = dict(zip([f"_{each}" for each in schema.outputs] or [""], titles, strict=True))
    details = ("probabilities",) if schema.classes else ("lower", "upper")
    kind = {} if schema.classes else _number("" if schema.other_targets else unit)
    return [
        _Entity(
            "sensor",
            f"prediction{suffix}",
            {"name": name, **kind, **_attributes((*details, "warnings"), suffix)},
        )
        for suffix, name in names.items()
    ]


def _number(unit: str) -> dict[str, object]:
    measured = {"state_class": "measurement", "suggested_display_precision": 2}
    return measured | ({"unit_of_measurement": unit} if unit else {})


def _attributes(names: tuple[str, ...], suffix: str = "") -> dict[str, object]:
    keys = {name: name if name == "warnings" else name + suffix for name in names}
    pairs = ", ".join(f"'{name}': value_json.get({json.dumps(key)})" for name, key in keys.items())
    return {"json_attributes_template": f"{{{{ {{{pairs}}} | tojson }}}}"}


def _identifier(text: str) -> str:
    """Only letters, digits, - and _ are allowed. Different names must stay different."""
    return re.sub("[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}-", text)
