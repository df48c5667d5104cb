"""Lines of text from a file or a pipe, gzipped or not."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.tables.binary import SIGNATURES, write_as_csv
from kernelmesh.tables.charset import detect_encoding
from kernelmesh.tables.reading import Dialect

# Stands for bytes that cannot be decoded, so that noise on a serial line costs one row and not the
# stream. It is half a surrogate pair, which no text holds.
UNDECODABLE = "\udcff"
codecs.register_error("kernelmesh", lambda error: (UNDECODABLE, error.end))
_GZIP = b"\x1f\x8b"
_READ_BYTES = 1 << 18
_TAKE_CHARACTERS = 16 << 20


class Lines:
    """Unlike a text file object, this can hand over what has arrived without waiting for more."""

    def __init__(self, stream: io.BufferedReader, name: str, encoding: str | None) -> None:
        """Unless `encoding` says, a pipe is UTF-8, as a serial line often starts with noise."""
        self.name = name
        self.notes: list[str] = []
        self.taken = 0  # which is the number of the last line taken
        self._stream = stream
        self.is_live = not stream.seekable()
        self._size = 0
        if not self.is_live:
            start = stream.tell()
            self._size = stream.seek(0, io.SEEK_END)
            stream.seek(start)
        is_gzip = stream.peek(2).startswith(_GZIP)
        self._source = gzip.GzipFile(fileobj=stream) if is_gzip else stream
        self._decoder = _decoder(encoding or "utf_8")
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._is_settled = bool(encoding) or self.is_live
        self._waiting: deque[str] = deque()
        self._unfinished = ""
        self._ended = False
        self._progress = 0.0

    @property
    def progress(self) -> float | None:
        """The share of a file that has been taken. A pipe has none."""
        if not self._size:
            return None
        read = self._stream.tell() / self._size
        estimate = read * self.taken / max(1, self.taken + len(self._waiting))
        self._progress = max(self._progress, estimate)
        return self._progress

    def take(self, most: int) -> list[str]:
        """Up to `most` lines, and none only at the end. A pipe is waited on for one line only."""
        size = 0
        while not self._ended and len(self._waiting) < (1 if self.is_live else most):
            size += self._fill()
            if size > _TAKE_CHARACTERS and self._waiting:
                break
        lines = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
        self.taken += len(lines)
        return lines

    def give_back(self, lines: Sequence[str]) -> None:
        self._waiting.extendleft(reversed(lines))
        self.taken -= len(lines)

    def peek(self, most: int) -> list[str]:
        lines = self.take(most)
        self.give_back(lines)
        return lines

    def _fill(self) -> int:
        try:
            data = self._source.read1(_READ_BYTES)
            if not self._is_settled:
                data += self._source.readline(_READ_BYTES)  # so that no character is cut short
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or incomplete gzip file") from error
        self._ended = not data
        if not self._is_settled and not data.isascii():
            self._settle_encoding(data)
        try:
            text = self._newlines.decode(self._decoder.decode(data, self._ended), self._ended)
        except UnicodeError as error:  # such as UTF-16 with no byte order mark
            raise InputError(f"{self.name} does not have that encoding: {error}") from None
        # Joined files have a byte order mark at each join.
        lines = (self._unfinished + text.replace("\ufeff", "")).split("\n")
        if len(lines[0]) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"line {self.taken + len(self._waiting) + 1} of {self.name} is longer than the "
                f"limit of {MAX_MESSAGE_BYTES:,} characters"
            )
        self._unfinished = lines.pop()
        self._waiting.extend(lines)
        if self._ended and self._unfinished:
            self._waiting.append(self._unfinished)
        return len(data)

    def _settle_encoding(self, data: bytes) -> None:
        encoding = detect_encoding(data)
        self._decoder, self._is_settled = _decoder(encoding), True
        if encoding == "cp1252":
            self.notes.append(f"{self.name} is read as Windows-1252; if it is not, give --encoding")


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)("kernelmesh")


@contextmanager
def open_lines(
    source: Path | BinaryIO, expected: Sequence[str], dialect: Dialect
) -> Iterator[Lines]:
    """`expected` are names that mark a workbook's sheet. A stream that is passed in stays open."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if not isinstance(stream, io.BufferedReader):
            stream = io.BufferedReader(stream)
            stack.callback(stream.detach)
        name = source.name if isinstance(source, Path) else "the input"
        if not stream.peek(4).startswith(SIGNATURES):
            yield Lines(stream, name, dialect.encoding)
            return
        text: Any = stack.enter_context(TemporaryFile())
        notes = write_as_csv(stream, text, name, dialect.sheet, expected)
        text.seek(0)
        lines = Lines(text, name, "utf-8")
        lines.notes += notes
        yield lines
