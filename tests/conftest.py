import os

# Before numpy loads: tests run side by side, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

# Settings meant for a real node, or for the internet, must not reach the processes under test.
for name in [name for name in os.environ if name.startswith("KERNELMESH_")]:
    del os.environ[name]
os.environ["no_proxy"] = "*"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    # Many tests mostly wait for other processes.
    return os.cpu_count() + 2


@pytest.fixture
def fleet(tmp_path):
    from tests.support.fleet import Fleet

    fleet = Fleet(tmp_path)
    yield fleet
    fleet.close()
    for process in fleet.processes:
        assert not process.popen or "Traceback" not in process.log(), process.log()
