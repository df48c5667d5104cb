"""Errors, by whose fault they are. Each message is one line, written for the user."""


class KernelmeshError(Exception):
    """Something that the user can put right. Commands print it without a traceback."""


class InputError(KernelmeshError):
    """A sample, file or option is not acceptable. Nothing was changed."""


class RevisedError(InputError):
    """Rows were encoded for a schema that a revision has replaced, and must be encoded again."""


class PeerError(KernelmeshError):
    """A peer broke the protocol or does not belong to this fleet."""


class StorageError(KernelmeshError):
    """State could not be read or written."""


class OverloadError(KernelmeshError):
    """A queue is full. Nothing was changed, and the same call may succeed later."""
