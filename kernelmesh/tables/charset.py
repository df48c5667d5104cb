"""Which encoding a text file has."""

import math
import re

# In order of preference. A table has too few letters to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Later ones may be noise, which should cost its row and not change how the rest is read.
_FIRST_BYTES_BEYOND_ASCII = re.compile(rb"\A\xff\xfe|\A\xfe\xff|[\x80-\xff]+")


def detect_encoding(data: bytes) -> str:
    if not (telling := _FIRST_BYTES_BEYOND_ASCII.search(data)):
        return "utf_8"
    from charset_normalizer import from_bytes

    matches = from_bytes(telling[0], cp_isolation=_ENCODINGS, threshold=math.inf)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
