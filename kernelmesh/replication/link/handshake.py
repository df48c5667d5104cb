"""Who may link with whom."""

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION
from kernelmesh.replication.ledger.names import CENTRE, is_name
from kernelmesh.v1.link_pb2 import ROLE_CENTRE, ROLE_PEER, ROLE_SPOKE, Hello

PROTOCOL = 1
# Lets every node be given the same list of peers.
LINK_TO_SELF = "that address is this node's own"
_PARTNER = {ROLE_PEER: ROLE_PEER, ROLE_SPOKE: ROLE_CENTRE, ROLE_CENTRE: ROLE_SPOKE}
_DESCRIPTION = {
    ROLE_PEER: "a node that takes --peer links",
    ROLE_SPOKE: "a node that uses --fusion",
    ROLE_CENTRE: "a fusion centre",
}


def retirement_notice(name: str) -> str:
    return f"{name} has been retired; enroll the device under a new name"


def check_hello(ours: Hello, theirs: Hello, certified_name: str | None) -> None:
    """Raise a PeerError whose words make sense at both ends."""
    us, them = ours.name, theirs.name
    if not is_name(them):
        raise PeerError(f"the link did not start with a valid name: {them[:80]!r}")
    if theirs.protocol != ours.protocol:
        raise PeerError(
            f"{them} speaks protocol {theirs.protocol} and {us} speaks {ours.protocol}; "
            "upgrade the older one"
        )
    if theirs.model_digest != ours.model_digest:
        raise PeerError(
            f"{them} has model file {theirs.model_digest[:32].hex()} and {us} has "
            f"{ours.model_digest.hex()}; give both the same file"
        )
    if certified_name not in (None, them):
        raise PeerError(f"{them} holds the certificate of {certified_name}; enroll it by its name")
    if theirs.role != _PARTNER[ours.role] or (them == CENTRE) != (theirs.role == ROLE_CENTRE):
        raise PeerError(
            f"{them} is {_DESCRIPTION.get(theirs.role, 'of an unknown kind')}, and cannot link "
            f"with {us}, which is {_DESCRIPTION[ours.role]}"
        )
    if them == us and theirs.incarnation == ours.incarnation:
        raise PeerError(LINK_TO_SELF)
    if them == us:
        raise PeerError(f"both ends of the link are called {us}; each node needs its own name")
    if not 0 < theirs.incarnation <= LAST_INCARNATION:
        raise PeerError(f"the incarnation of {them} is out of range")
