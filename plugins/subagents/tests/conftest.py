import pytest

from .cast import staged


@pytest.fixture
def stage(tmp_path, hostbus_home):
    with staged(tmp_path, hostbus_home) as running:
        yield running
