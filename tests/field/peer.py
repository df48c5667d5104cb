"""A hand-driven end of a link, over real gRPC."""

import queue
import threading
import zlib
from contextlib import suppress
from functools import cache

import grpc

from kernelmesh.learners.registry import live_method
from kernelmesh.replication.link.handshake import PROTOCOL
from kernelmesh.v1.link_pb2 import Frame, Hello
from kernelmesh.v1.link_pb2_grpc import MeshStub
from tests.support.fleet import make_model


def hello(model_digest, name, protocol=PROTOCOL):
    digest = bytes.fromhex(model_digest)
    model, rules = _usual_model()
    fields = {"model_digest": digest, "rules": rules if digest == model.digest else 0}
    return Frame(hello=Hello(protocol=protocol, name=name, incarnation=1, **fields))


@cache
def _usual_model():
    """With the checksum of its rules. The other models that meet a scripted peer have none."""
    model = make_model()
    return model, zlib.crc32(live_method(model.method).pooling(model).rules.encode())


class ScriptedPeer:
    """Dials and says Hello. It reads nothing until it is told to."""

    def __init__(self, channel, first_frame):
        self.frames = []
        self._outbox = queue.SimpleQueue()
        self.send(first_frame)
        self.call = MeshStub(channel).Link(iter(self._outbox.get, None))

    def send(self, frame):
        self._outbox.put(frame)

    def listen(self):
        """Keep and acknowledge every frame, in the background."""
        threading.Thread(target=self._listen, daemon=True).start()
        return self

    def refusal(self):
        """Read until the link ends, and return the reason given."""
        return next((frame.refusal for frame in self.call if frame.refusal), "")

    def close(self):
        self.call.cancel()
        self.send(None)

    def _listen(self):
        with suppress(grpc.RpcError):
            for frame in self.call:
                self.frames.append(frame)
                if frame.acknowledge:
                    self.send(Frame(acknowledged=len(self.frames)))
