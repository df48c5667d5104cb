"""The names of members, which also appear in certificates, metrics and logs, and of streams."""

import re

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_NAME_LENGTH

CENTRE = "fusion"
# The learners of generation 0 number their streams from 0, and each later one has its own numbers.
FIRST_STREAM = 0
# Who is retired, who is present though it has published nothing else, and in which generation.
MEMBERSHIP = -1
# It has one entry, the fleet's latest generation. Any member may write it, under this origin.
GENERATIONS, FLEET = -2, "*"
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME_LENGTH - 1}}}")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def retirement_notice(name: str) -> str:
    return f"{name} has been retired; enroll the device under a new name"


def check_node_name(name: str) -> str:
    if not is_name(name):
        raise InputError(
            f"{name[:80]!r} is not a valid name: use up to {MAX_NAME_LENGTH} letters, digits, "
            "dots, dashes and underscores, starting with a letter or digit"
        )
    if name == CENTRE:
        raise InputError(f"the name {CENTRE!r} belongs to the fusion centre")
    return name
