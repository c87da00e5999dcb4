import pytest


@pytest.fixture
def read_text(tmp_path):
    """A function that writes `text` to data.csv and reads that file with `reader`."""

    def write_and_read(reader, text, encoding="utf-8", **options):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return reader(tmp_path / "data.csv", **options)

    return write_and_read
