"""What the `==PROF==` and `==ERROR==` lines of a saved log say about the results in it."""

import re

_REMARK = re.compile(r"==(PROF|ERROR|WARNING)==\s*(.*)")
_LATER_PASS = re.compile(r"replay pass (?!1\b)\d")
_KEPT = 20
_CAUSES = {
    "ERR_NVGPUCTRPERM": (
        "ncu was not allowed to read the GPU's counters (ERR_NVGPUCTRPERM). Profile as root, or have an administrator "
        "set the driver option NVreg_RestrictProfilingToAdminUsers=0; `ncu-batch doctor` checks it."
    ),
    "LaunchFailed": (
        "the first launch failed under the profiler (LaunchFailed). Check that the program runs alone, then profile "
        "again; `ncu-batch run` steps around launches that fail."
    ),
}


class Remarks:
    def __init__(self) -> None:
        self.announced = 0  # launches that ncu began to profile
        self._errors: list[str] = []
        self._signalled = False
        self._nothing: str | None = None
        self._report: str | None = None

    def take(self, line: str) -> bool:
        """Whether the line is one of ncu's remarks. The program's own output can precede it on the line."""
        match = _REMARK.search(line)
        if not match:
            return False
        text = match[2].strip()[:300]
        if "==ERROR==" in line:
            if len(self._errors) < _KEPT:
                self._errors.append(line.rpartition("==ERROR==")[2].strip()[:300].rstrip("."))
        elif text.startswith(('Profiling "', "Profiling -")) and not _LATER_PASS.search(line):
            self.announced += 1
        elif text.startswith("Received signal"):
            self._signalled = True
        elif nothing := re.match(r"No (kernels|ranges) were profiled", text):
            self._nothing = nothing[0].lower()
        elif text.startswith("Report:"):
            self._report = text.removeprefix("Report:").strip()
        return True

    def gaps(self, found: int) -> list[str]:
        """Why launches may be absent from a log that holds `found`."""
        gaps = []
        if self._errors:
            error = next((error for error in self._errors if "LaunchFailed" in error), self._errors[0])
            gaps.append(f"ncu reported an error ({error}), so later launches may be absent")
        if self._signalled:
            gaps.append("ncu received a signal and stopped the program")
        if self.announced > found:
            gaps.append(f"ncu began {self.announced:,} launches and the file holds {found:,}, as if it was cut off")
        return gaps

    def cause(self) -> str | None:
        """Why a log holds no launch, and what to do."""
        for word, cause in _CAUSES.items():
            if any(word in error for error in self._errors):
                return cause
        outcome = self._nothing or "no results were printed"
        if self._errors:
            if code := re.search(r"application returned an error code \((\d+)\)", self._errors[0]):
                return f"the application returned error code {code[1]}, so {outcome}. Make it run without ncu first."
            return f"ncu reported an error ({self._errors[0]}), and {outcome}. Mend that, and profile again."
        if self._signalled:
            return f"ncu received a signal, and {outcome}. Profile again, and let it finish."
        if self._nothing:
            return (
                f"{outcome}. Check ncu's filters (-k, -s, --nvtx-include), and add --target-processes all "
                "if a child process does the GPU work."
            )
        if self._report:
            return f"ncu wrote its results to {self._report} and printed none. Give that file instead."
        if self.announced:
            return (
                f"the log is cut off after ncu began {self.announced:,} launches: it prints results only when the "
                "program ends. Profile again; `ncu-batch run` keeps what was measured before a hang or a kill."
            )
        return None
