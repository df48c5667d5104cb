import pytest

from kernelmesh.tables.dataset import load_dataset
from kernelmesh.tables.reading import Reading


@pytest.fixture
def load(tmp_path):
    def load(content, target="y", keep=(), unlabelled=False, **reading):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(path, target, Reading(**reading), keep=keep, unlabelled=unlabelled)

    return load
