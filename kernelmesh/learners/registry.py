"""The methods that a node can run. Each is imported only when asked for."""

from importlib import import_module

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method

DEFAULT_METHOD = "consensus"
LIVE_METHODS = ("consensus", "omkl", "halk")
WATCH_METHOD = "watch"  # which --watch chooses, and no other job can use


def live_method(name: str) -> Method:
    if name not in (*LIVE_METHODS, WATCH_METHOD):
        raise InputError(f"a node cannot run the method {name!r}; it has {', '.join(LIVE_METHODS)}")
    method: Method = import_module(f"kernelmesh.learners.{name}").METHOD
    return method
