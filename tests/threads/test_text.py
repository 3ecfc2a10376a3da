from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.threads.text import Entity, analyze_texts, split_sentences
from mlnqa.threads.text.tokens import SENTENCE_CACHE, tokenize_sentence


def get_column(text, name="word"):
    tokens = analyze_texts([text])
    return [tokens.vocabulary.names[code] for code in getattr(tokens, name)]


def test_japanese_words_are_orthographic_base_forms():
    assert get_column("私は東京でトヨタを使わなかった") == [
        *("私", "は", "東京", "で", "トヨタ", "を", "使う", "ない", "た")
    ]


def test_lemmas_merge_spelling_variants():
    assert get_column("玉ねぎ", "lemma") == get_column("タマネギ", "lemma")


def test_unknown_words_keep_surface_form():
    assert get_column("Pythonと1905とズギャボンヌ") == [
        "python",
        "と",
        "1905",
        "と",
        "ズギャボンヌ",
    ]


def test_named_entities_have_types():
    entities = analyze_texts(["田中が東京でトヨタ", "Maybe ask Ooredoo"]).entity
    assert entities[entities > 0].tolist() == [Entity.PERSON, Entity.PLACE] + [Entity.NAME] * 2


def test_english_is_stemmed_and_negation_is_split():
    assert get_column("It doesn’t need 2.5 Cables") == ["it", "does", "not", "need", "2.5", "cabl"]


def test_character_width_is_normalized():
    assert get_column("ＵＳＢﾒﾓﾘを３本") == get_column("USBメモリを3本")


@pytest.mark.parametrize("separator", ["\0", "\ud800", " " * 70_000, "\t", "\u200b "])
def test_tokenizer_continues_after_control_characters(separator):
    assert get_column(f"{separator}犬{separator}猫") == ["犬", "猫"]


def test_tokenizer_accepts_million_character_sentence():
    assert len(analyze_texts(["犬と猫が" * 260_000]).word) == 1_040_000


def test_tokenizer_is_thread_safe():
    texts = ["犬が走った。" * 20, "猫は寝ている。" * 20, "鳥も飛びたい。" * 20] * 60
    expected = [get_column(text) for text in texts[:3]] * 60
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(get_column, texts)) == expected


def test_split_sentences_handles_quotes_and_abbreviations():
    assert split_sentences("「本当?」と聞いた。はい!!\nSee e.g. v1.2 now. Done") == [
        *("「本当?」と聞いた。", "はい!!", "See e.g. v1.2 now.", "Done")
    ]


def test_urls_are_extracted():
    tokens = analyze_texts(["見てhttps://www.example.com/a?b=1。(http://example.com/)."])
    assert tokens.urls == [["example.com/a?b=1", "example.com"]]
    assert "example" not in tokens.texts[0]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ja", "Windows Updateが終わりません。"),
        ("en", "Best pizza?"),
        ("en", "What does 猫 mean when it is written on the side of a box in a shop?"),
        ("en", "Best pan? Cast iron or steel? Cast iron, for sure. Carbon steel, hands down."),
        ("und", "¿Dónde puedo comprar una bicicleta barata en Madrid? No tengo mucho dinero."),
        ("und", "Wo kann ich in Berlin ein günstiges Fahrrad kaufen? Ich habe nicht viel Geld."),
        ("und", "请问在北京哪里可以买到便宜的自行车?我没有很多钱,所以想买二手的。"),
        ("und", "Где купить велосипед?"),
    ],
)
def test_language_detection_matches_expected_code(language, text):
    assert analyze_texts([text]).languages(np.zeros(1, int)) == [language]


@given(st.lists(st.text(st.characters() | st.sampled_from("犬の。 \n.a")), max_size=3))
def test_tokenization_is_independent_of_batch(texts):
    tokens = analyze_texts(texts)
    for index, text in enumerate(texts):
        words = tokens.word[tokens.text == index]
        assert [tokens.vocabulary.names[code] for code in words] == get_column(text)


def test_sentence_cache_agrees_with_the_tokenizer(monkeypatch):
    texts = ["Use vinegar. It doesn't smell.", "", "お酢を使います。Use vinegar."]
    sentences = analyze_texts(texts).sentences
    expected = list(map(tokenize_sentence, sentences))
    assert SENTENCE_CACHE.tokenize("Not analysed") == ["Not", "analysed"]
    monkeypatch.delattr("mlnqa.threads.text.tokens.tokenize_sentence")
    assert list(map(SENTENCE_CACHE.tokenize, sentences)) == expected
