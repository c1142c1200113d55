"""The lines and quotes of a CSV file, counted without its parser.

A quoted cell may hold line breaks, but not a line that is a whole row by itself: that is what a stray quote looks
like. So such a line always starts a row, and a file can be cut before it without reading what comes earlier.
"""

import codecs
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.headers import MAX_LINE, Header

_SCAN_BYTES = 2**16
_CACHE_BYTES = 2**19
_LINE = re.compile(rb"[\r\n]([^\r\n]*)(?=[\r\n])")


class Lines:
    def __init__(self, header: Header, name: str, quoting: bool) -> None:
        self._name = name
        self._quoting = quoting
        self._separator = header.separator.encode()
        self._separators = len(header.columns) - 1
        between = re.escape(self._separator)
        self._quoted_cell = re.compile(rb'"(?<![^%b\n]")[^"]*+(?:""[^"]*+)*+("?)' % between)
        self._closed_cell = re.compile(rb'"(?<![^%b\n]")[^"\n]*+(?:""[^"\n]*+)*+"(?![^%b\n])' % (between, between))

    def _outside_quotes(self, line: bytes) -> bytes:
        return self._closed_cell.sub(b"", line) if self._quoting else line

    def _is_full(self, line: bytes) -> bool:
        return self._outside_quotes(line).count(self._separator) == self._separators

    def _is_whole_row(self, line: bytes) -> bool:
        return not self._quoting or (self._is_full(line) and b'"' not in self._outside_quotes(line))

    def row_start(self, file: IO[bytes], offset: int) -> int:
        """The first place after `offset` that surely starts a row, or the file's end."""
        file.seek(offset)
        held = b""
        while more := file.read(_SCAN_BYTES + len(held)):
            held += more
            passed = 0
            for line in _LINE.finditer(held):
                if line[1] and self._is_whole_row(line[1]):
                    return offset + line.start(1)
                passed = line.end()
            offset += passed
            held = held[passed:]
            self._check_length(len(held) // 4)
        return offset + len(held)

    def last_row_end(self, text: bytes) -> int:
        """The last place at which the text, which starts with a row, can be cut."""
        end = text.rfind(b"\n") + 1
        if not self._quoting or b'"' not in text:
            return end
        place = end
        while place > max(0, end - _SCAN_BYTES):
            start = text.rfind(b"\n", 0, place - 1) + 1
            if self._is_whole_row(text[start : place - 1]):
                return place
            place = start
        for cell in reversed([cell for cell in self._quoted_cell.finditer(text) if b"\n" in cell[0]]):
            if cell.start() < end <= cell.end():
                end = text.rfind(b"\n", 0, cell.start()) + 1
        return end

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE:
            raise InputError(f"{self._name} has a line of more than {MAX_LINE:,} characters, or an unclosed quote.")

    def texts(self, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        """Whole rows in UTF-8, with plain line feeds. Only the file's last line may lack one."""
        decoder = codecs.getincrementaldecoder(encoding)()
        held = b""
        for chunk in chunks:
            if cut := self.last_row_end(held):
                yield _with_line_feeds(held[:cut])
            self._check_length((len(held) - cut) // 4)
            is_plain = encoding == "utf-8" and chunk.isascii() and not decoder.getstate()[0]
            text = held[cut:] + (chunk if is_plain else decoder.decode(chunk).encode())
            # The line feed of a last carriage return may come with the next chunk.
            held = _with_line_feeds(text[:-1]) + b"\r" if text.endswith(b"\r") else _with_line_feeds(text)
        decoder.decode(b"", final=True)
        yield _with_line_feeds(held).rstrip(b"\0\x1a")

    def ended(self, text: bytes) -> bytes:
        """The text with its last line ended, unless that line was cut short."""
        last = text[text.rfind(b"\n") + 1 :]
        if not last:
            return text
        closes_a_cell = self._quoting and last.count(b'"') % 2 and not text.count(b'"') % 2
        if last.strip() and not closes_a_cell and last.count(self._separator) < self._separators:
            raise InputError(f"{self._name} looks truncated: its last line stops short of the last column.")
        return text + b"\n"

    def line_ends(self, text: bytes) -> np.ndarray:
        characters = np.frombuffer(text, np.uint8)
        starts = range(0, len(text), _CACHE_BYTES)
        ends = np.concatenate([(characters[at : at + _CACHE_BYTES] == ord("\n")).nonzero()[0] + at for at in starts])
        self._check_length(int(np.diff(ends, prepend=-1).max(initial=0)) - 1)
        return ends

    def ends_in_a_quote(self, text: bytes) -> bool:
        last = text[text.rfind(b"\n", 0, -1) + 1 :]
        return self._quoting and any(not cell[1] for cell in self._quoted_cell.finditer(last))

    def row_ends(self, text: bytes, line_ends: np.ndarray) -> np.ndarray:
        """The line ends that are not inside a quoted cell."""
        ends_a_row = np.ones(len(line_ends), bool)
        for cell in self._quoted_cell.finditer(text) if self._quoting else ():
            if b"\n" in cell[0]:
                self._check_cell(text, cell)
                ends_a_row[slice(*np.searchsorted(line_ends, cell.span()))] = False
        return line_ends[ends_a_row]

    def _check_cell(self, text: bytes, cell: re.Match[bytes]) -> None:
        if cell[1] and text[cell.end() : cell.end() + 1] in (self._separator, b"\n"):
            around = text[text.rfind(b"\n", 0, cell.start()) + 1 : text.find(b"\n", cell.end())]
            first, *inner, last = around.split(b"\n")
            if not any(map(self._is_full, inner)) and not (self._is_full(first) and self._is_full(last)):
                return self._check_length(len(around))
        raise InputError(f"{self._name} has a quote that is not closed, and would swallow the rows after it.")


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
