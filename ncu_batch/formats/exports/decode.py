"""Bytes as plain text, whatever the encoding, line ends and colours."""

import codecs
import io
import re
from collections.abc import Iterator

from ncu_batch.formats.exports.unpack import Source
from ncu_batch.model.errors import BadInput

LONGEST_LINE = 4 << 20
BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_COLOUR = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\([AB0])")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def text_blocks(source: Source) -> Iterator[str]:
    """The text in pieces of whole lines. Only the last piece can lack its final newline."""
    encoding = _encoding(source.head)
    # An odd last byte, as PowerShell leaves it, is never decoded: it stays in the decoder.
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if encoding == "utf-8" else "replace")
    stream, rest = io.BufferedReader(source), ""
    while data := stream.read(BLOCK):
        text = rest + decoder.decode(data)
        # A carriage return at the very end may be half of a CRLF.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        text, rest = text[:end], text[end:]
        if len(rest) > LONGEST_LINE:
            raise BadInput(
                f"it has a line of more than {LONGEST_LINE >> 20} MiB, the limit, and no profiler prints one. "
                "Check that this is the right file, or remove that line."
            )
        if text:
            yield _plain(text)
    # After a power cut, a file may end in zeros.
    source.broken |= rest.endswith("\0\0")
    if rest := _plain(rest):
        yield rest


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _plain(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if not text.isascii():
        # Bytes that are not UTF-8 come from Windows, where they spell a no-break space or the micro sign.
        text = _NOT_UTF8.sub(lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "replace"), text)
        text = text.replace("\ufeff", "").replace("\u200b", "")
    return text.replace("\0", "").replace("\x1a", "")
