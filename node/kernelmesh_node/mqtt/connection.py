"""Stays connected to the broker, and keeps its messages in a bounded inbox."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiomqtt

from kernelmesh.service.observe.logs import Complaints
from kernelmesh_node.mqtt.config import Login, Publication

log = logging.getLogger(__name__)

_MAX_WAITING, _MAX_WAITING_BYTES = 20_000, 16 << 20
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5.0
_KEEPALIVE_S = 30
# aiomqtt and paho would log each failure, every time. Ours are said once.
_SILENT = logging.Logger("mqtt", logging.CRITICAL + 1)


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    arrived_at: float


class Inbox:
    def __init__(self) -> None:
        self.dropped = 0
        self._messages: deque[Message] = deque()
        self._bytes = 0
        self._has_messages = asyncio.Event()
        self._complaints = Complaints(log)

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        if len(self) >= _MAX_WAITING or self._bytes >= _MAX_WAITING_BYTES:
            self.dropped += 1
            self._complaints.warn("", "Dropping MQTT messages: they come faster than the disk.")
            return
        self._messages.append(message)
        self._bytes += len(message.topic) + len(message.payload)
        self._has_messages.set()

    async def wait(self) -> None:
        await self._has_messages.wait()

    def take(self, most: int) -> list[Message]:
        taken = [self._messages.popleft() for _ in range(min(most, len(self)))]
        self._bytes -= sum(len(each.topic) + len(each.payload) for each in taken)
        if not self._messages:
            self._has_messages.clear()
        return taken


class Connection:
    def __init__(self, login: Login, topics: Sequence[str], default_client_id: str) -> None:
        self.inbox = Inbox()
        self.problem = f"the MQTT broker at {login.address} has not answered yet"
        self._login = login
        self._topics = topics
        self._client_id = login.client_id or default_client_id
        self._client: aiomqtt.Client | None = None
        self._is_flapping = False
        self._complaints = Complaints(log)

    @property
    def is_up(self) -> bool:
        return self._client is not None

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            started_at = time.monotonic()
            try:
                await self._listen()
            except aiomqtt.MqttError as error:
                reason = _explain(error.__cause__ or error)
                self.problem = f"no link to the MQTT broker at {self._login.address}: {reason}"
                self._complaints.warn(reason, f"There is {self.problem}. The node keeps trying.")
            if time.monotonic() - started_at > _KEEPALIVE_S:
                pause_s = _FIRST_PAUSE_S
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def publish(self, where: Publication, payloads: Sequence[bytes]) -> int:
        """Return how many were sent. None is kept for later, when it would be out of date."""
        if (client := self._client) is None:
            return 0
        sending = (client.publish(where.topic, each, where.qos, where.retain) for each in payloads)
        return (await asyncio.gather(*sending, return_exceptions=True)).count(None)

    async def _listen(self) -> None:
        async with self._make_client() as client:
            grants = await client.subscribe([(topic, 1) for topic in self._topics])
            for topic, grant in zip(self._topics, grants, strict=False):
                if getattr(grant, "is_failure", False):
                    raise aiomqtt.MqttError(f"it does not allow a subscription to {topic!r}")
            self._client, self.problem = client, ""
            if not self._is_flapping:
                log.info("Subscribed at the MQTT broker at %s", self._login.address)
            subscribed_at = time.monotonic()
            try:
                # Messages go straight to the inbox, so this only waits for the link to fail.
                await anext(client.messages)
            finally:
                self._client = None
                self._is_flapping = time.monotonic() - subscribed_at < _KEEPALIVE_S

    def _make_client(self) -> aiomqtt.Client:
        inbox, login = self.inbox, self._login

        class ToInbox(asyncio.Queue[aiomqtt.Message]):
            """aiomqtt's own iterator hands messages over more slowly than they can arrive."""

            def put_nowait(self, item: Any) -> None:
                inbox.put(Message(item.topic.value, item.payload, item.retain, time.monotonic()))

        return aiomqtt.Client(
            *login.address,
            username=login.username,
            password=login.password,
            tls_context=login.tls,
            identifier=self._client_id,
            clean_session=not login.persistent_session,
            keepalive=_KEEPALIVE_S,
            queue_type=ToInbox,
            logger=_SILENT,
        )


def _explain(error: BaseException) -> str:
    text = str(error)
    hints = {
        "Connection refused": "nothing is listening there",
        "Not authori": "it refused the login; check `username` and the password",
        "Bad user": "it refused the login; check `username` and the password",
        "CERTIFICATE_VERIFY": f"its certificate is refused; check `ca_file` and `host` ({text})",
        "timed out": "it does not answer; check `host`, `port`, `tls` and `cert_file`",
        "Unspecified error": "the broker went away, or another client has the same `client_id`",
        "reset by peer": "it hung up; check `port` and `tls`",
    }
    return next((hint for sign, hint in hints.items() if sign in text), text)
