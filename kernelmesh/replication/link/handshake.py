"""Who may link with whom, and why a link closes."""

from typing import NamedTuple

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION
from kernelmesh.replication.ledger.names import CENTRE, is_name
from kernelmesh.v1.link_pb2 import (
    REASON_BAD_FRAME,
    REASON_ENDED,
    REASON_MISMATCH,
    REASON_OWN_ADDRESS,
    REASON_SAME_NAME,
    ROLE_CENTRE,
    ROLE_PEER,
    ROLE_SPOKE,
    Hello,
    Reason,
)

PROTOCOL = 2
PARTNER = {ROLE_PEER: ROLE_PEER, ROLE_SPOKE: ROLE_CENTRE, ROLE_CENTRE: ROLE_SPOKE}
_DESCRIPTION = {
    ROLE_PEER: "a node that takes --peer links",
    ROLE_SPOKE: "a node that uses --fusion",
    ROLE_CENTRE: "a fusion centre",
}


class Closure(NamedTuple):
    reason: Reason = REASON_ENDED
    words: str = ""  # they make sense at both ends
    by_peer: bool = False


class LinkError(PeerError):
    """A frame has closed its link."""

    def __init__(self, reason: Reason, words: str, by_peer: bool = False) -> None:
        super().__init__(words)
        self.closure = Closure(reason, words, by_peer)


def check_hello(ours: Hello, theirs: Hello, certified_name: str | None) -> None:
    us, them = ours.name, theirs.name
    if not is_name(them):
        raise LinkError(
            REASON_BAD_FRAME, f"the link did not start with a valid name: {them[:80]!r}"
        )
    if mismatch := _mismatch(ours, theirs, certified_name):
        raise LinkError(REASON_MISMATCH, mismatch)
    if them == us and theirs.incarnation == ours.incarnation:
        raise LinkError(REASON_OWN_ADDRESS, "that address is this node's own")
    if them == us:
        raise LinkError(
            REASON_SAME_NAME, f"both ends of the link are called {us}; each node needs its own name"
        )
    if not 0 < theirs.incarnation <= LAST_INCARNATION:
        raise LinkError(REASON_BAD_FRAME, f"the incarnation of {them} is out of range")


def _mismatch(ours: Hello, theirs: Hello, certified_name: str | None) -> str:
    us, them = ours.name, theirs.name
    if theirs.protocol != ours.protocol:
        return (
            f"{them} speaks protocol {theirs.protocol} and {us} speaks {ours.protocol}; "
            "upgrade the older one"
        )
    if theirs.model_digest != ours.model_digest:
        return (
            f"{them} has model file {theirs.model_digest[:32].hex()} and {us} has "
            f"{ours.model_digest.hex()}; give both the same file"
        )
    if theirs.rules != ours.rules:
        return f"{them} and {us} run releases that pool differently; upgrade the older one"
    if certified_name not in (None, them):
        return f"{them} holds the certificate of {certified_name}; enroll it by its name"
    if theirs.role != PARTNER[ours.role] or (them == CENTRE) != (theirs.role == ROLE_CENTRE):
        return (
            f"{them} is {_DESCRIPTION.get(theirs.role, 'of an unknown kind')}, and cannot link "
            f"with {us}, which is {_DESCRIPTION[ours.role]}"
        )
    return ""
