"""Seeded schedules of faults against the pure planner, with no GPU: python benchmarks/fault_schedules.py [--seeds N]

They cover both engines and the hand-over between them: kills, stalls, a busy GPU, wrong guesses, drift and resumes.
After every attempt, the total is checked against what the program really did. tests/plan/two_engines.py has the model.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]


def main() -> int:
    from plan.two_engines import check

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    options, answers, failures = parser.parse_args(), Counter[str](), 0
    for seed in range(options.first, options.first + options.seeds):
        try:
            answers[check(seed)] += 1
        except AssertionError as error:
            failures += 1
            print(f"seed {seed} breaks the rule: {error}", flush=True)
    for answer, count in sorted(answers.items()):
        print(f"{count:7,}  {answer}")
    print(f"{options.seeds:,} schedules, {failures} failed, in {time.process_time():.0f} s of CPU time")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
