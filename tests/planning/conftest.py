import pytest
from support.tuning import own_tuning_file


@pytest.fixture
def file(tmp_path):
    with own_tuning_file(tmp_path / "cache") as path:
        yield path
