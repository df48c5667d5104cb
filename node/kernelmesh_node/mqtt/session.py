"""One connection to the broker: paho's client, run by the event loop."""

import asyncio
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from kernelmesh.errors import KernelmeshError
from kernelmesh_node.mqtt.backlog import Backlog
from kernelmesh_node.mqtt.config import Login
from kernelmesh_node.mqtt.message import MAX_PAYLOAD_BYTES, Message

KEEPALIVE_S = 30
_CONNECT_S, _GOODBYE_S = 10.0, 2.0
_MAX_WAITING, _MAX_WAITING_BYTES = 5_000, 16 << 20
_MAX_UNSENT = 20_000
_MESSAGES_PER_READ = 100
# AWS IoT Core hangs up on a client that goes past either.
_TOPICS_PER_SUBSCRIBE, _MAX_IN_FLIGHT = 8, 100
# Leaving a topic that was never joined changes nothing, and every broker must answer it.
_PROBE_TOPIC = "kernelmesh/probe"


class BrokerError(KernelmeshError):
    """Why there is no connection."""


class Session:
    """Messages wait in a bounded inbox. While it is full, the socket is not read."""

    def __init__(self, login: Login, topics: Sequence[str], up_to_date_at: float) -> None:
        self.inbox: deque[Message] = deque()
        self.failure = ""
        self.was_accepted = False
        self.was_kept = False  # whether the broker kept messages while the node was away
        self._login, self._topics = login, topics
        self._heard_at = up_to_date_at
        self._backlog = Backlog(up_to_date_at)
        self._inbox_bytes = 0
        self._subscribing: dict[int | None, Sequence[str]] = {}  # by packet id
        self._is_probed = self._has_backlog = False
        self._is_reading = self._is_draining = False
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._socket: Any = None
        self._client = self._make_client()

    @property
    def is_subscribed(self) -> bool:
        # The broker's answers may stand behind a long backlog, which is proof enough.
        is_answered = self._is_probed and not self._subscribing
        return (is_answered or self._has_backlog) and not self.failure

    @property
    def is_behind(self) -> bool:
        return self._backlog.since(time.time()) is not None

    @property
    def up_to_date_at(self) -> float:
        """Everything published before this has been taken from the inbox."""
        times = [self._heard_at, self._backlog.behind_since]
        if self.inbox:
            times += [self.inbox[0].backlog_since, self.inbox[0].arrived_at]
        return min(each for each in times if each is not None)

    async def open(self) -> None:
        """Return once the broker has accepted the login. Raises BrokerError."""
        try:
            await asyncio.to_thread(self._client.connect, *self._login.address, KEEPALIVE_S)
        except OSError as error:
            raise BrokerError(_explain(error)) from error
        self._attach()
        await self._wait_for(lambda: self.was_accepted, _CONNECT_S)
        if not self.was_accepted:
            self._fail(_explain(TimeoutError()))
            raise BrokerError(self.failure)

    async def wait(self, timeout_s: float) -> None:
        """Wait for a message, or for the subscriptions. Raises BrokerError after the last."""
        was_subscribed = self.is_subscribed
        await self._wait_for(
            lambda: bool(self.inbox) or self.is_subscribed != was_subscribed, timeout_s
        )
        if self.failure and not self.inbox:
            raise BrokerError(self.failure)

    def take(self, most: int) -> list[Message]:
        taken = [self.inbox.popleft() for _ in range(min(most, len(self.inbox)))]
        self._recount_inbox(-sum(map(_size_of, taken)))
        return taken

    def shed(self) -> int:
        """If the inbox is full, drop its QoS 0 messages, which the broker would drop uncounted."""
        dropped = [each for each in self.inbox if not each.packet_id] if self._is_full else []
        if dropped:
            self.inbox = deque(each for each in self.inbox if each.packet_id)
            self._recount_inbox(-sum(map(_size_of, dropped)))
        return len(dropped)

    def acknowledge(self, messages: Sequence[Message]) -> None:
        owed = [each for each in messages if each.packet_id]
        if owed and not self.failure:
            for each in owed:
                self._client.ack(each.packet_id, qos=1)
            self._backlog.note_acknowledged(owed, time.time())
            self._probe()

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> bool:
        """Whether it is on its way. Nothing is kept for a later connection."""
        return not self.failure and not self._client.publish(topic, payload, qos, retain).rc

    def stop_reading(self) -> None:
        self._is_draining = True
        self._regulate_reading()

    async def close(self) -> None:
        if self._socket and not self.failure:
            if self._login.status_topic:
                # A broker discards the last will of a client that says goodbye.
                self.publish(self._login.status_topic, b"offline", qos=0, retain=True)
            self._client.disconnect()
            await self._wait_for(lambda: False, _GOODBYE_S)
        self._fail("the node is stopping")

    def _make_client(self) -> paho.Client:
        login = self._login
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            login.client_id,
            clean_session=not login.persistent_session,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.max_inflight_messages, client.max_queued_messages = _MAX_IN_FLIGHT, _MAX_UNSENT
        if login.username:
            client.username_pw_set(login.username, login.password)
        if login.tls:
            client.tls_set_context(login.tls)
        if login.status_topic:
            client.will_set(login.status_topic, b"offline", qos=1, retain=True)
        return client

    def _attach(self) -> None:
        client = self._client
        self._socket = client.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_unsubscribe = self._on_probe_answered
        client.on_message = self._on_message
        client.on_socket_close = lambda *_: self._fail(self._why_closed())
        client.on_socket_register_write = client.on_socket_unregister_write = self._regulate_writing
        self._regulate_reading()
        self._keep_alive()

    def _on_connect(
        self, _: Any, __: Any, flags: paho.ConnectFlags, code: ReasonCode, *___: Any
    ) -> None:
        if code.is_failure:
            is_login = code in ("Not authorized", "Bad user name or password")
            hint = "check `username` and the password" if is_login else str(code).lower()
            self._fail(f"it refused the login; {hint}")
            return
        self.was_accepted, self.was_kept = True, flags.session_present
        if not self.was_kept:
            self._backlog, self._is_probed = Backlog(None), True
        for start in range(0, len(self._topics), _TOPICS_PER_SUBSCRIBE):
            topics = self._topics[start : start + _TOPICS_PER_SUBSCRIBE]
            _, packet_id = self._client.subscribe([(topic, 1) for topic in topics])
            self._subscribing[packet_id] = topics
        self._probe()
        if self._login.status_topic:
            self.publish(self._login.status_topic, b"online", qos=1, retain=True)

    def _on_subscribe(
        self, _: Any, __: Any, packet_id: int, grants: list[ReasonCode], *___: Any
    ) -> None:
        for topic, grant in zip(self._subscribing.pop(packet_id, ()), grants, strict=False):
            if grant.is_failure:
                self._fail(f"it does not allow a subscription to {topic!r}")

    def _probe(self) -> None:
        if self._backlog.start_probe():
            self._client.unsubscribe(_PROBE_TOPIC)

    def _on_probe_answered(self, *_: Any) -> None:
        self._is_probed = True
        self._backlog.end_probe()
        if not self._backlog.awaits_acknowledgement:
            self._probe()

    def _on_message(self, _: Any, __: Any, item: paho.MQTTMessage) -> None:
        now = time.time()
        message = Message(
            item.topic,
            bytes(item.payload[: MAX_PAYLOAD_BYTES + 1]),
            now,
            item.mid if item.qos else 0,
            bool(item.retain),
            bool(item.dup),
            self._backlog.since(now),
        )
        if message.packet_id:
            self._backlog.note_received()
            self._has_backlog |= message.backlog_since is not None
        self.inbox.append(message)
        self._recount_inbox(_size_of(message))

    def _read(self) -> None:
        enough = len(self.inbox) + _MESSAGES_PER_READ
        while not self.failure:
            waiting = len(self.inbox)
            try:
                self._client.loop_read()
            except (ValueError, struct.error):
                self._fail("it sent something that is not MQTT; check `host` and `port`")
            # The event loop cannot see what TLS has already decrypted.
            is_buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            if not is_buffered and (self._is_full or not waiting < len(self.inbox) < enough):
                break
        if self.was_accepted and not self.failure:
            self._heard_at = time.time()
        self._changed.set()

    @property
    def _is_full(self) -> bool:
        return len(self.inbox) >= _MAX_WAITING or self._inbox_bytes >= _MAX_WAITING_BYTES

    def _recount_inbox(self, added_bytes: int) -> None:
        self._inbox_bytes += added_bytes
        self._regulate_reading()

    def _regulate_reading(self) -> None:
        should_read = bool(self._socket) and not (
            self._is_full or self._is_draining or self.failure
        )
        if should_read and not self._is_reading:
            self._loop.add_reader(self._socket.fileno(), self._read)
        elif self._is_reading and not should_read:
            self._loop.remove_reader(self._socket.fileno())
        self._is_reading = should_read

    def _regulate_writing(self, *_: Any) -> None:
        if self._client.want_write():
            self._loop.add_writer(self._socket.fileno(), self._client.loop_write)
        else:
            self._loop.remove_writer(self._socket.fileno())

    def _keep_alive(self) -> None:
        if not self.failure:
            self._client.loop_misc()
            self._loop.call_later(1.0, self._keep_alive)

    def _why_closed(self) -> str:
        if self.was_accepted:
            return "the broker went away, or another client has the same `client_id`"
        return "it hung up; check `port`, `tls` and `cert_file`"

    def _fail(self, reason: str) -> None:
        """The first reason stands."""
        if self.failure:
            return
        self.failure = reason
        self._changed.set()
        if self._socket:
            self._regulate_reading()
            self._loop.remove_writer(self._socket.fileno())
            self._client.on_socket_register_write = self._client.on_socket_unregister_write = None
            self._loop.call_soon(self._socket.close)

    async def _wait_for(self, condition: Callable[[], bool], timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (condition() or self.failure):
                    self._changed.clear()
                    await self._changed.wait()


def _size_of(message: Message) -> int:
    return len(message.topic) + len(message.payload)


def _explain(error: OSError) -> str:
    match error:
        case ConnectionRefusedError():
            return "nothing is listening there"
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is refused; check `ca_file` and `host` ({error.verify_message})"
            )
        case TimeoutError():
            return "it does not answer; check `host`, `port`, `tls` and `cert_file`"
        case ConnectionError() | ssl.SSLError():
            return "it hung up; check `port`, `tls` and `cert_file`"
    return str(error)
