"""MQTT's topic names, and the filters that match them."""

from itertools import zip_longest

_MAX_BYTES = 65_535


def is_valid(topic: str, wildcards: bool) -> bool:
    if not topic or not topic.isprintable() or len(topic.encode()) > _MAX_BYTES:
        return False
    *levels, last = topic.split("/")
    if wildcards:
        levels, last = [each for each in levels if each != "+"], "" if last in ("+", "#") else last
    return not any("+" in level or "#" in level for level in (*levels, last))


def overlap(first: str, second: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter that matches only itself."""
    for one, other in zip_longest(first.split("/"), second.split("/")):
        if "#" in (one, other):
            return True
        if one is None or other is None or (one != other and "+" not in (one, other)):
            return False
    return True
