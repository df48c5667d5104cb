"""Sends predictions to the broker, while they are current."""

import math
import time
from collections.abc import Mapping, Sequence

import msgspec

from kernelmesh.predictions import Prediction, spelling
from kernelmesh.schema.schema import SAMPLE_ID, Schema
from kernelmesh_node.intake import Answer
from kernelmesh_node.mqtt.backlog import CURRENT_S
from kernelmesh_node.mqtt.config import MAX_SITES, MqttConfig
from kernelmesh_node.mqtt.home_assistant import Discovery
from kernelmesh_node.mqtt.join import Row
from kernelmesh_node.mqtt.session import Session
from kernelmesh_node.mqtt.topics import SITE, as_level


class Publisher:
    def __init__(self, config: MqttConfig, name: str, schema: Schema) -> None:
        self.sent = self.withheld = 0
        self._publication = config.publication
        self._status_topic = config.login.status_topic
        self._current_s = CURRENT_S + max(each.timing()[1] for each in config.subscriptions)
        self._schema = schema  # only for its job, targets and site, which no revision changes
        self._discovery = (
            Discovery(config.home_assistant, name, self._status_topic, schema)
            if config.home_assistant
            else None
        )
        self._announced: set[str] = set()  # sites, on this connection

    def is_own(self, topic: str) -> bool:
        return topic == self._status_topic or bool(
            self._discovery and self._discovery.is_own(topic)
        )

    def greet(self, session: Session) -> None:
        """A broker that has restarted may have lost what it retained."""
        self._announced.clear()
        if not self._schema.site:
            self._announce(session, "")

    def publish(self, session: Session, rows: Sequence[tuple[str, Row]], answer: Answer) -> None:
        if not (self._publication or self._discovery):
            return
        oldest = time.time() - self._current_s
        for (site, row), prediction in zip(rows, answer.predictions(), strict=True):
            if prediction.value is None or not self._has_reading(row):
                continue
            is_current = not row.moment.in_backlog and row.moment.latest >= oldest
            if is_current and self._send(session, site, row, prediction):
                self.sent += 1
            else:
                self.withheld += 1

    def publish_importance(self, session: Session, shares: Mapping[str, float]) -> None:
        if self._discovery and shares:
            for topic, payload in self._discovery.importance(shares):
                session.publish(topic, payload, qos=1, retain=True)

    def _send(self, session: Session, site: str, row: Row, prediction: Prediction) -> bool:
        document, is_sent = self._json(site, row, prediction), True
        if self._discovery:
            self._announce(session, site)
            is_sent = session.publish(self._discovery.state_topic(site), document, 0, retain=True)
        if to := self._publication:
            payload = document
            if to.bare and prediction.value is not None:
                payload = spelling(prediction.value).encode()
            topic = to.topic.replace(SITE, as_level(site))
            is_sent = session.publish(topic, payload, to.qos, to.retain)
        return is_sent

    def _announce(self, session: Session, site: str) -> None:
        if self._discovery and site not in self._announced and len(self._announced) < MAX_SITES:
            self._announced.add(site)
            for topic, payload in self._discovery.announcements(site):
                session.publish(topic, payload, qos=1, retain=True)

    def _has_reading(self, row: Row) -> bool:
        """With every reading missing, a prediction would be a guess that looks like a value."""
        if row.inputs is None:
            return False
        readings = [*row.inputs.values(), *(row.labels.values() if self._schema.horizons else ())]
        return not all(map(math.isnan, readings))

    def _json(self, site: str, row: Row, prediction: Prediction) -> bytes:
        names = {SAMPLE_ID: row.sample_id, self._schema.site: site}
        return msgspec.json.encode(
            prediction.to_dict() | {key: name for key, name in names.items() if name}
        )
