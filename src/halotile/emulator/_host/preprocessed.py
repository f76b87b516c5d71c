"""A unit after the C++ preprocessor, where no macro hides a launch or a kernel any more."""

import bisect
import re
from collections.abc import Container, Iterable
from typing import TypeAlias

from halotile._cuda.declarations import Token, tokenize

Edit: TypeAlias = tuple[Token, str]  # some text, and what takes its place

MARKS = ("__host__", "__device__", "__global__", "__shared__", "__constant__", "__managed__")

_MARK = re.compile(rf"\b(?:{'|'.join(MARKS)})\b")
_LINE_MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)".*\n', re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


class Preprocessed:
    """`tokens` are those of the program's own files. The rest of the text is the system's."""

    def __init__(self, text: str, own_files: Container[str]) -> None:
        self.tokens: list[Token] = []
        self._places: list[tuple[int, str, int]] = []  # an offset, and its file and line
        markers = list(_LINE_MARKER.finditer(text))
        ends = [*(each.start() for each in markers[1:]), len(text)]
        pieces, offset = [], 0
        for marker, end in zip(markers, ends, strict=True):
            file, piece = _file_name(marker[2]), text[marker.end() : end]
            offset += len(marker[0])
            if file in own_files:
                self._places.append((offset, file, int(marker[1])))
                self.tokens += [Token(t.text, offset + t.start) for t in tokenize(piece)[0]]
            else:
                piece = _MARK.sub("", piece)
            pieces += [marker[0], piece]
            offset += len(piece)
        self.text = "".join(pieces)

    def place(self, token: Token) -> tuple[str, int]:
        """The file and the line that a token came from."""
        index = bisect.bisect(self._places, token.start, key=lambda place: place[0]) - 1
        offset, file, line = self._places[index]
        return file, line + self.text.count("\n", offset, token.start)

    def on_one_line(self, first: Token, last: Token) -> str:
        return _LINE_MARKER.sub("", self.text[first.start : last.end]).replace("\n", " ")

    def edited(self, edits: Iterable[Edit]) -> str:
        """Edits must add no line. One that is empty leaves spaces."""
        pieces, at = [], 0
        for token, replacement in sorted(edits, key=lambda edit: (edit[0].start, edit[0].end)):
            pieces += [self.text[at : token.start], replacement or re.sub(".", " ", token.text)]
            at = token.end
        return "".join([*pieces, self.text[at:]])


def _file_name(quoted: str) -> str:
    def unescaped(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]

    data = _ESCAPE.sub(unescaped, quoted.encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape").removeprefix("./")
