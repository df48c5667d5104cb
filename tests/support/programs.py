import os
import shutil
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(sys.executable).parent


def find_program(name, in_debian=True):
    """Skip the test if the program is missing, unless CI should have installed it."""
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{SCRIPTS}")
    if not program and not (in_debian and os.environ.get("CI")):
        pytest.skip(f"{name} is not installed")
    assert program, f"CI must install {name}"
    return program
