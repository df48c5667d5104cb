"""One connection, against a real broker."""

import asyncio
import re
import ssl
import time
from contextlib import asynccontextmanager, closing

import pytest

from kernelmesh.service.transports.address import Address
from kernelmesh_node.mqtt import session as session_module
from kernelmesh_node.mqtt.config import Login, load_config
from kernelmesh_node.mqtt.session import BrokerError, Session
from tests.gateways.broker import Broker, make_certificates
from tests.support.fleet import SCHEMA, eventually


@asynccontextmanager
async def connected(broker, topics=("t",), settings=""):
    path = broker.log.with_name("mqtt.toml")
    path.write_text(
        f'subscribe = [{{topic = "t"}}]\nbroker.port = {broker.address.port}\n{settings}'
    )
    session = Session(load_config(path, SCHEMA, "one", "0").login, topics, time.time())
    await session.open()
    try:
        while not (session.is_subscribed or session.inbox):
            await session.wait(60)
        yield session
    finally:
        await session.close()


async def receive(session, count, group=1000):
    messages = []
    while len(messages) < count:
        await session.wait(60)
        session.acknowledge(taken := session.take(group))
        messages += taken
    return messages


def numbers(count):
    return [("t", str(number)) for number in range(count)]


@pytest.mark.parametrize(("window", "group"), [(20, 1000), (20, 7), (1, 1000), (0, 30)])
def test_every_message_of_a_backlog_is_marked_and_the_next_is_not(tmp_path, window, group):
    async def scenario(broker):
        async with connected(broker) as session:
            assert not session.was_kept
        broker.publish(*numbers(300))
        async with connected(broker) as session:
            backlog = await receive(session, 300, group)
            assert [int(each.payload) for each in backlog] == list(range(300))
            assert all(each.backlog_since for each in backlog)
            while session.is_behind:
                await asyncio.sleep(0.01)
            broker.publish(*numbers(1))
            assert (await receive(session, 1))[0].backlog_since is None

    settings = f"allow_anonymous true\nmax_inflight_messages {window}"
    with closing(Broker(tmp_path, settings).start()) as broker:
        asyncio.run(scenario(broker))


@pytest.mark.parametrize("qos", [0, 1])
def test_a_full_inbox_pushes_back_and_loses_nothing(tmp_path, monkeypatch, qos):
    monkeypatch.setattr(session_module, "_MAX_WAITING", 50)

    async def scenario(broker):
        async with connected(broker) as session:
            broker.publish(*numbers(500), qos=qos)
            while len(session.inbox) < 50:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.1)
            assert len(session.inbox) == 50
            shed = session.shed()
            assert shed == (0 if qos else 50)
            rest = await receive(session, 500 - shed)
            assert [int(each.payload) for each in rest] == list(range(shed, 500))

    settings = "allow_anonymous true\nmax_inflight_messages 0"
    with closing(Broker(tmp_path, settings).start()) as broker:
        asyncio.run(scenario(broker))


def test_no_request_subscribes_to_more_than_eight_topics(tmp_path):
    async def scenario(broker):
        async with connected(broker, [f"t/{number}" for number in range(20)]):
            pass

    with closing(Broker(tmp_path, "allow_anonymous true\nlog_type all").start()) as broker:
        asyncio.run(scenario(broker))
        eventually(lambda: "DISCONNECT" in broker.log.read_text())
        requests = broker.log.read_text().split("Received SUBSCRIBE")[1:]
    assert [len(re.findall(r"\tt/\d+ \(QoS 1\)", each)) for each in requests] == [8, 8, 4]


def test_a_ca_made_as_mosquitto_says_passes_the_defaults_of_python_3_13(tmp_path, monkeypatch):
    def strict_context(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def scenario(broker):
        async with connected(broker, settings='broker.ca_file = "ca.crt"') as session:
            for topic, payload in numbers(300):
                session.publish(topic, payload.encode(), qos=1, retain=False)
            assert len(await receive(session, 300)) == 300

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    make_certificates(tmp_path)
    settings = (
        f"certfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key\nallow_anonymous true"
    )
    with closing(Broker(tmp_path, settings).start()) as broker:
        asyncio.run(scenario(broker))


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        b"\x20\x02\x00\x00\x30\x01\x00",
        b"\x20\x02\x00\x00\x30\x03\x00\x01\xff",
    ],
)
def test_a_server_that_is_no_broker_is_a_failure_like_any_other(tmp_path, answer):
    async def scenario():
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))

        def reply(_, writer):
            writer.write(answer)
            writer.close()

        async with await asyncio.start_server(reply, "127.0.0.1") as server:
            address = Address(*server.sockets[0].getsockname())
            session = Session(Login(address, None, None, None, "one", True, ""), ["t"], 0)
            with pytest.raises(BrokerError):
                await session.open()
                while True:
                    await session.wait(60)
        assert errors == []

    asyncio.run(scenario())
