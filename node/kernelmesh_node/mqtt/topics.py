"""MQTT's topic names, and the filters that match them."""

from itertools import zip_longest
from urllib.parse import quote

_MAX_BYTES = 65_535
SITE = "{site}"  # stands for one level of a topic


def is_valid(topic: str, wildcards: bool) -> bool:
    if not topic or not topic.isprintable() or len(topic.encode()) > _MAX_BYTES:
        return False
    *levels, last = topic.split("/")
    if wildcards:
        levels, last = [each for each in levels if each != "+"], "" if last in ("+", "#") else last
    return not any("+" in level or "#" in level for level in (*levels, last))


def overlap(first: str, second: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter that matches only itself."""
    # A leading wildcard does not reach topics that start with $ (MQTT 3.1.1, section 4.7.2).
    if first.startswith("$") != second.startswith("$"):
        return False
    for one, other in zip_longest(first.split("/"), second.split("/")):
        if "#" in (one, other):
            return True
        if one is None or other is None or (one != other and "+" not in (one, other)):
            return False
    return True


def as_level(name: str) -> str:
    """A name, made safe to stand as one level of a topic."""
    return quote(name, safe=" :@=,()") or "_"
