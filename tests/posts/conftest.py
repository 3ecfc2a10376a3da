import pytest

from mlnqa.posts import read_threads


@pytest.fixture
def read_files(tmp_path):
    """Write the files, given as one content or by name, and read them back as threads."""

    def write_and_read(files, labels=None, name="threads.jsonl", **options):
        paths = []
        for file, content in (files if isinstance(files, dict) else {name: files}).items():
            paths.append(tmp_path / file)
            paths[-1].write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_threads(paths, labels, **options))

    return write_and_read
