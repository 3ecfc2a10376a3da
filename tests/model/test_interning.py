import random

import pytest

from mlnqa.predicates.interning import intern_strings, pack_strings


@pytest.mark.parametrize("alphabet", ["ab", "a\0", "\xff\ud800\udc00\N{GRINNING FACE}\n"])
@pytest.mark.parametrize("string_count", [0, 1, 2, 3000])
def test_interning_matches_a_dict(alphabet, string_count):
    generator = random.Random(string_count)
    strings = [
        "".join(generator.choices(alphabet, k=generator.randrange(8))) for _ in range(string_count)
    ]
    interned = intern_strings(bytearray(pack_strings(strings[:2]) + pack_strings(strings[2:])))
    assert interned.names == list(dict.fromkeys(strings))
    assert [interned.names[code] for code in interned.codes] == strings
