"""What some tests need from the machine. They skip where it is missing."""

import shutil
import subprocess

import pytest


def require(*command, reason):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {reason}")
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        pytest.skip(f"needs {reason}")
    return run.stdout
