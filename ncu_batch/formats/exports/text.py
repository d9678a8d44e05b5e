"""Any text that ncu or nsys printed, told apart by its content and read in one pass."""

from dataclasses import replace

from ncu_batch.formats.exports.console import Console
from ncu_batch.formats.exports.decode import BLOCK, text_blocks
from ncu_batch.formats.exports.export import Export
from ncu_batch.formats.exports.nsys_csv import SUMMARY, TRACE
from ncu_batch.formats.exports.numbers import Convention
from ncu_batch.formats.exports.records import Records
from ncu_batch.formats.exports.remarks import Remarks
from ncu_batch.formats.exports.sheet import Sheet
from ncu_batch.formats.exports.unpack import UNPACK_FIRST, Source
from ncu_batch.metrics.counters import NCU_DURATION
from ncu_batch.model.errors import BadInput

LONGEST_SILENCE = 256 << 20
MOST_IDLE_LINES = 2_000_000  # of those that look enough like a profiler's to be examined one by one
CUT_OFF = "it was cut off, so only its whole launches are counted"
_SIGNS = ("==PROF==", "==ERROR==", "==WARNING==", ".sum", ".SUM", "Context", "nvocation", "Section:", "Duration")
_HEADER_SIGNS = ("Name", "NAME", "ernel name", "ernel_name", "nstances")
_EDGE = 200  # lines at either end of a block that may belong with its neighbour
_NO_NEWLINE = "its last line has no newline; if the file was cut off there, the last value lacks digits"


def read_text(source: Source, decimal: str | None = None) -> Export:
    """The launches in a text; `BadInput`, with the cause, if it has none."""
    reader = _Reader(decimal)
    rest, silence, examined = "", 0, 0
    for block in text_blocks(source):
        before = reader.progress()
        rest = reader.take_block(block)
        silence, examined = (silence + len(block), examined) if reader.progress() == before else (0, reader.examined)
        if source.packed and (silence > LONGEST_SILENCE or reader.examined - examined > MOST_IDLE_LINES):
            amount = f"{LONGEST_SILENCE >> 20} MiB" if silence > LONGEST_SILENCE else f"{MOST_IDLE_LINES:,} lines"
            raise BadInput(f"it unpacks to more than {amount} in a row without a launch, the limit. {UNPACK_FIRST}")
    return reader.export(rest, source.broken)


class _Reader:
    def __init__(self, decimal: str | None) -> None:
        self._number = self.examined = 0
        self._convention = Convention(decimal)
        self._sheets: dict[str, Sheet] = {}
        self._remarks = Remarks()
        self._records = Records(self._sheet, self._convention)
        self._console = Console(self._sheet)
        self._empty = True

    def _sheet(self, form: str) -> Sheet:
        if form not in self._sheets:
            self._sheets[form] = Sheet(form, self._convention)
        return self._sheets[form]

    def progress(self) -> int:
        return min(self._remarks.announced, MOST_IDLE_LINES) + sum(map(len, self._sheets.values()))

    def take_block(self, block: str) -> str:
        """Read a block's whole lines, and return what follows the last."""
        in_table = self._records.table is not None and self._records.delimiter in block
        if in_table or len(block) < BLOCK // 8 or any(sign in block for sign in _SIGNS + _HEADER_SIGNS):
            *lines, rest = block.split("\n")
            self._take(lines)
            return rest
        # A program can print gigabytes of its own, and they need no reading line by line.
        *first, others = block.split("\n", _EDGE)
        *last, rest = others.rsplit("\n", _EDGE)
        self._take(first)
        self._number += last[0].count("\n") if last else 0
        self._take([line.rpartition("\n")[2] for line in last])
        return rest

    def _take(self, lines: list[str]) -> None:
        records, at = self._records, 0
        self._empty = self._empty and not any(map(str.strip, lines))
        while at < len(lines):
            line, number = lines[at], self._number + at + 1
            many = records.take_many(lines, at, number) if line.startswith('"') else 0
            at += many or 1
            if many or records.take_row(line, number) or ("==" in line and self._remarks.take(line)):
                continue
            if not (line and records.take_other(line, number)):
                self._console.take(line, number)
        self._number += len(lines)
        self.examined += len(lines)

    def export(self, last_line: str, broken: bool) -> Export:
        self._empty &= not last_line.strip()
        if self._remarks.take(last_line):
            last_line = ""
        in_table = self._records.table is not None
        cut, at_risk = self._records.finish(last_line, self._number + 1, broken)
        log_cut, log_at_risk = self._console.finish("" if in_table or broken else last_line, self._number + 1)
        cut |= log_cut or broken
        sheet = self._only_sheet(cut)
        export = sheet.export()
        gaps = [CUT_OFF] * cut + self._remarks.gaps(sum(sheet.counts))
        if lines := self._records.broken:
            more = f" and {len(lines) - 1:,} more are" if len(lines) > 1 else " is"
            gaps.append(f"the row at line {lines[0]}{more} broken or cut off, and left out")
        warnings = (*export.warnings, *[_NO_NEWLINE] * (at_risk or log_at_risk))
        if NCU_DURATION in export.values:
            export = replace(export, launches=export.launches.assign(duration=export.values[NCU_DURATION]))
        return replace(export, values={} if export.from_nsys else export.values, gaps=tuple(gaps), warnings=warnings)

    def _only_sheet(self, cut: bool) -> Sheet:
        sheets = {form: sheet for form, sheet in self._sheets.items() if len(sheet)}
        if TRACE in sheets:
            sheets.pop(SUMMARY, None)  # `nsys stats` prints several reports of the same launches
        if len(sheets) > 1:
            raise BadInput(
                f"it mixes forms ({', '.join(sheets)}), which may show the same launches twice. "
                "Keep one, or give each a file of its own."
            )
        if not sheets:
            raise BadInput(self._why_no_launch(cut))
        return sheets.popitem()[1]

    def _why_no_launch(self, cut: bool) -> str:
        if cut or self._records.broken:
            return "it is cut off or broken before its first launch is whole. Copy or export it again."
        if cause := self._remarks.cause():
            return cause
        if self._records.look_alike:
            return (
                f"this is {self._records.look_alike}, not a kernel report. "
                "Make one with `nsys stats --report cuda_gpu_kern_sum --format csv REPORT`."
            )
        if self._sheets:
            return "it has a header but no kernel launch under it. Check that the profiled program used the GPU."
        if self._empty:
            return "it is empty. ncu prints its results to stdout when the program ends; check that they were saved."
        return (
            "it holds no launch in a form that can be read: an .ncu-rep, ncu's CSV (with its header) or console "
            "output, or nsys's .sqlite, .nsys-rep or kernel CSV. `ncu --import REPORT --csv` makes one."
        )
