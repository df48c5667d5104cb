"""200 `kill -9`s at random moments. Run: python -m benchmarks.field.kills"""

import sys

from tests.field.kills import kill_under_load
from tests.support.fleet import running_fleet


def show_progress(tally):
    print(f"{tally.total()} kills", end="\r", file=sys.stderr)


if __name__ == "__main__":
    with running_fleet() as fleet:
        for name, count in kill_under_load(fleet, kills=200, on_progress=show_progress).items():
            print(f"{name}: {count:,}")
    print("Every acknowledged sample was learned exactly once.")
