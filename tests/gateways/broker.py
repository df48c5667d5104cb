"""A real mosquitto on loopback, and a client of it."""

import getpass
import queue
import socket
import subprocess

import paho.mqtt.client as paho

from kernelmesh.sim.ports import free_address
from tests.support.fleet import eventually
from tests.support.programs import find_program


class Broker:
    def __init__(self, directory, settings="allow_anonymous true"):
        self.address = free_address()
        self._program, self._config = find_program("mosquitto"), directory / "mosquitto.conf"
        self.log = directory / "mosquitto.log"
        self._config.write_text(
            f"user {getpass.getuser()}\nlog_dest file {self.log}\nmax_queued_messages 100000\n"
            f"set_tcp_nodelay true\nlistener {self.address.port} 127.0.0.1\n{settings}\n"
        )
        self._process = self._client = None
        self.received = queue.Queue()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._config])
        eventually(self._is_listening)
        return self

    def stop(self):
        if self._client:
            self._client.disconnect()
            self._client.loop_stop()
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = self._client = None

    close = stop

    def publish(self, *messages, retain=False, qos=1):
        """Send (topic, payload) pairs, and wait until the broker has them all."""
        client = self._connected()
        for sent in [client.publish(*message, qos=qos, retain=retain) for message in messages]:
            sent.wait_for_publish(60)

    def subscribe(self, topic):
        # The broker deals with one client's packets in order, so there is no need to wait.
        self._connected().subscribe(topic)

    def _connected(self):
        if not self._client:
            self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
            self._client.on_message = lambda *event: self.received.put(event[2].payload)
            self._client.connect(*self.address)
            self._client.loop_start()
            eventually(self._client.is_connected)
        return self._client

    def _is_listening(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0


def make_certificates(directory):
    """Write ca.crt, and server.crt and server.key for localhost, as mosquitto-tls(7) says."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -new -x509 -days 9 -extensions v3_ca {key} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req -new {key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 9",
    ):
        arguments = [find_program("openssl"), *command.split()]
        subprocess.run(arguments, cwd=directory, check=True, capture_output=True)
