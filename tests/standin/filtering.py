"""ncu's command line and filters, as they were measured. It shares no code with the planner that it checks."""

import argparse
import re
from collections import Counter
from pathlib import Path


class _Parser(argparse.ArgumentParser):
    def error(self, message):
        print(f"==ERROR== {message}. Use --help for further details.")
        raise SystemExit(1)


VALUED = """--config-file --rename-kernels --target-processes --clock-control --export --replay-mode --set --metrics
--cache-control --apply-rules --import-sass --profile-from-start --kernel-name-base --kernel-id --kernel-name --kill
--import --page --print-source --print-kernel-base --chips --query-metrics-mode --query-metrics-collection""".split()  # noqa: SIM905
SWITCHES = [
    "--force-overwrite",
    "--disable-profiler-start-stop",
    "--csv",
    "--query-metrics",
    "--list-chips",
    "--list-sets",
    "--list-sections",
    "--version",
]
_parser = _Parser(allow_abbrev=False)
for flag in VALUED:
    _parser.add_argument(flag)
for flag in SWITCHES:
    _parser.add_argument(flag, action="store_true")
_parser.set_defaults(replay_mode="kernel")
_parser.add_argument("--section", action="append", default=[])
_parser.add_argument("--launch-skip", type=int, default=0)
_parser.add_argument("--launch-count", type=int)
_parser.add_argument("command", nargs=argparse.REMAINDER)


def parse(arguments):
    words = []
    for word in arguments:
        is_file = word.startswith("@") and words[-1] not in VALUED
        words += Path(word[1:]).read_text().split() if is_file else [word]
    options = _parser.parse_args(words)
    if words.count("--set") > 1:
        _parser.error("option '--set' cannot be specified more than once")
    if options.kernel_id and (options.launch_skip or options.kernel_name):
        _parser.error("--kernel-id cannot be combined with that filter")
    if options.replay_mode == "app-range" and (options.kernel_id or options.kernel_name or options.profile_from_start):
        _parser.error("that option is not available in range replay")
    return options


class Filtering:
    """Counts run across all processes together, and only inside the profiler region."""

    def __init__(self, options):
        self.options, self.matches, self.profiled, self.invocations = options, 0, 0, Counter()
        self.names, self.numbers = (options.kernel_name or "").removeprefix("regex:"), r"\d+"
        if options.kernel_id:
            _, _, _, self.names, self.numbers = options.kernel_id.split(":")

    @property
    def exhausted(self):
        return self.profiled == self.options.launch_count

    def take(self, kernel):
        """`profile`; `skip`, which still serialises the launch; or None."""
        self.invocations[kernel] += 1
        numbered = re.fullmatch(self.numbers, str(self.invocations[kernel]))
        if self.exhausted or not (numbered and re.search(self.names.encode(), kernel.encode())):
            return None
        self.matches += 1
        if self.matches <= self.options.launch_skip:
            return "skip"
        self.profiled += 1
        return "profile"
