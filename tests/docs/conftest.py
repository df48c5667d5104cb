from tests.docs.manual import reader  # noqa: F401
