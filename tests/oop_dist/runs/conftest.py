import pytest

from tests.kit import shades, write


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "in", shades(7, start=10))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
