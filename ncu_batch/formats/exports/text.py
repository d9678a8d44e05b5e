"""Reads any text that ncu or nsys printed, in one pass. Each line goes to the reader that knows it."""

from ncu_batch.formats.exports.console import Console
from ncu_batch.formats.exports.csv_lines import NCU_HEADER, CsvLines
from ncu_batch.formats.exports.launches import CUT_OFF, Export, Forms
from ncu_batch.formats.exports.messages import Messages
from ncu_batch.formats.exports.nsys_stats import SUMMARY, TRACE
from ncu_batch.formats.exports.source import BLOCK, UNPACK_FIRST, Source, text_blocks
from ncu_batch.model.errors import BadInput

LONGEST_SILENCE = 256 << 20
MOST_IDLE_LINES = 2_000_000  # of those that look enough like a profiler's to be examined one by one
_SIGNS = ("==PROF==", "==ERROR==", "==WARNING==", ".sum", ".SUM", "Context", "nvocation", "Section:", "Duration", "---")
_SIGNS_OF_HEADER = ("Name", "NAME", "ernel name", "ernel_name", "nstances")
_NO_NEWLINE = "its last line has no newline; if the file was cut off there, the last value lacks digits"


def read_text(source: Source, decimal: str | None = None) -> Export:
    """Returns the launches in a text. Raises `BadInput`, with the cause, if it has none."""
    forms, messages = Forms(decimal), Messages()
    tables, console = CsvLines(forms), Console(forms)
    last_line, number, found, silence, idle_lines, empty = "", 1, 0, 0, 0, True
    for block in text_blocks(source):
        numbers = range(number, number + block.count("\n") + 1)
        number, empty = numbers[-1], empty and not block.strip()
        # A program can print gigabytes of its own, and they need no reading line by line.
        in_table = tables.table is not None and tables.delimiter in block
        if in_table or len(block) < BLOCK or any(sign in block for sign in _SIGNS + _SIGNS_OF_HEADER):
            last_line = _take(block, numbers, tables, messages, console, source.cut_off)
            idle_lines += len(numbers)
        before, found = found, min(messages.announced, MOST_IDLE_LINES) + sum(len(f.counts) for f in forms.values())
        silence, idle_lines = (silence + len(block), idle_lines) if found == before else (0, 0)
        if source.packed and (silence > LONGEST_SILENCE or idle_lines > MOST_IDLE_LINES):
            amount = f"{LONGEST_SILENCE >> 20} MiB" if silence > LONGEST_SILENCE else f"{MOST_IDLE_LINES:,} lines"
            raise BadInput(f"it unpacks to more than {amount} in a row without a launch, the limit. {UNPACK_FIRST}")
    cut, at_risk = map(any, zip(tables.finish(last_line, number, source.cut_off), console.finish(), strict=True))
    filled = {form: launches for form, launches in forms.items() if any(launches.counts)}
    if TRACE in filled:
        filled.pop(SUMMARY, None)  # `nsys stats` prints several reports of the same launches
    if len(filled) > 1:
        raise BadInput(
            f"it mixes forms ({', '.join(filled)}), which may show the same launches twice. "
            "Keep one, or give each a file of its own."
        )
    if not filled and (cut or source.cut_off or tables.broken):
        raise BadInput("it is cut off or broken before its first launch is whole. Copy or export it again.")
    if not filled:
        raise BadInput(messages.cause() or _why_no_launch(tables.other_report, bool(forms), empty))
    [launches] = filled.values()
    gaps = [CUT_OFF] * (cut or source.cut_off) + messages.gaps(sum(launches.counts))
    if lines := tables.broken:
        more = f" and {len(lines) - 1:,} more are" if len(lines) > 1 else " is"
        gaps.append(f"the row at line {lines[0]}{more} broken or cut off, and left out")
    return launches.export(gaps, [_NO_NEWLINE] if at_risk else [])


def _take(block: str, numbers: range, tables: CsvLines, messages: Messages, console: Console, cut_off: bool) -> str:
    """Reads a block's whole lines, and returns the last line if it has no newline."""
    if '"Process ID"' in block:
        block = NCU_HEADER.sub(lambda header: header[1].replace("\n", "") + "\n" * header[1].count("\n"), block)
    *lines, last_line = block.split("\n")
    others = {
        number: line
        for number, line in zip(numbers, lines, strict=False)
        if not line
        or not (
            tables.take_row(line, number) or ("==" in line and messages.take(line)) or tables.take_other(line, number)
        )
    }
    last_line = "" if messages.take(last_line) else last_line
    others[numbers[-1]] = "" if tables.table or cut_off else last_line
    console.take("\n".join(others.values()), list(others))
    return last_line


def _why_no_launch(other_report: str, has_header: bool, empty: bool) -> str:
    if other_report:
        command = "nsys stats --report cuda_gpu_kern_sum --format csv REPORT"
        return f"this is {other_report}, not a kernel report. Make one with `{command}`."
    if has_header:
        return "it has a header but no kernel launch under it. Check that the profiled program used the GPU."
    if empty:
        return "it is empty. ncu prints its results to stdout when the program ends; check that they were saved."
    return (
        "it holds no launch in a form that can be read: an .ncu-rep, ncu's CSV (with its header) or console "
        "output, or nsys's .sqlite, .nsys-rep or kernel CSV. `ncu --import REPORT --csv` makes one."
    )
