import pytest

from mlnqa.errors import DataError
from mlnqa.logic import parse_evidence, read_evidence
from tests.logic.test_db_format import PROGRAM, collect_facts
from tests.posts.test_compression import CODECS

TEXT = "P(A)\n!F(A, B)\n"


@pytest.mark.parametrize("suffix", CODECS)
def test_read_compressed_evidence(tmp_path, suffix):
    path, compressed = tmp_path / f"a.db{suffix}", CODECS[suffix].compress(TEXT.encode())
    path.write_bytes(compressed)
    facts = collect_facts(read_evidence([path], PROGRAM))
    assert len(facts) == 2
    assert facts == collect_facts(parse_evidence(TEXT, PROGRAM))
    path.write_bytes(compressed[:-6])
    with pytest.raises(DataError, match=path.name):
        read_evidence([path], PROGRAM)
