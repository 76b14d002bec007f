import pytest

from pbverify.data.sources import read_data


@pytest.fixture
def read(tmp_path):
    def run(content, target="diagnosis", **columns):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(path, target, columns)

    return run
