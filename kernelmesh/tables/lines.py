"""Lines of text from a file or a pipe, gzipped or not."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MESSAGE_BYTES

# Stands for bytes that are not UTF-8. Noise on a serial line then costs one row, not the stream.
UNDECODABLE = "\ufffd"
_GZIP = b"\x1f\x8b"
_READ_BYTES = 1 << 18
_TAKE_CHARACTERS = 16 << 20


class Lines:
    """Unlike a text file object, this can hand over what has arrived without waiting for more."""

    def __init__(self, stream: io.BufferedReader, name: str) -> None:
        self.name = name
        self.taken = 0  # which is the number of the last line taken
        self._stream = stream
        self.is_live = not stream.seekable()
        self._size = 0
        if not self.is_live:
            start = stream.tell()
            self._size = stream.seek(0, io.SEEK_END)
            stream.seek(start)
        is_gzip = stream.peek(2).startswith(_GZIP)
        self._read = (gzip.GzipFile(fileobj=stream) if is_gzip else stream).read1
        decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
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
            data = self._read(_READ_BYTES)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or incomplete gzip file") from error
        self._ended = not data
        lines = (self._unfinished + self._decoder.decode(data, self._ended)).split("\n")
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


@contextmanager
def open_lines(source: Path | BinaryIO) -> Iterator[Lines]:
    """A stream that is passed in stays open."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if not isinstance(stream, io.BufferedReader):
            stream = io.BufferedReader(stream)
            stack.callback(stream.detach)
        yield Lines(stream, source.name if isinstance(source, Path) else "the input")
