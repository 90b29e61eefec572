"""The text encoding of a delimited file."""

import re
from typing import NamedTuple

import chardet

_WESTERN = "Windows-1252"
_CANDIDATES = [
    *["utf-8", "utf-8-sig", "utf-16", "cp874", "cp932", "cp949", "gb18030", "big5", "euc-jp"],
    *[f"cp{number}" for number in range(1250, 1258)],
    *["cp850", "cp866", "iso8859-2", "koi8-r", "mac-roman"],
]
# Western names such as Muñoz score slightly higher in other Latin code pages.
_WESTERN_PRIOR = 1.4


class Encoding(NamedTuple):
    name: str
    is_reliable: bool  # whether non-ASCII labels may be output without confirmation


def detect_encoding(head: bytes) -> Encoding:
    """The likeliest encoding. A few names cannot identify a code page, so only Unicode and Western text is reliable."""
    # ASCII words are the same in every code page, and would outweigh the others in the statistics.
    sample = b" ".join(word for word in re.split(rb"[\0-@]+", head) if not word.isascii())
    results = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CANDIDATES)
    best = max(results, key=lambda result: result["confidence"] * _WESTERN_PRIOR ** (result["encoding"] == _WESTERN))
    name = best["encoding"] or "utf-8"
    is_western = sample.decode(name, "replace") == sample.decode(_WESTERN, "replace")
    return Encoding(name, name.lower().startswith("utf") or is_western)
