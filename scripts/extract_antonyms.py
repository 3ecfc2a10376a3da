"""Rebuild mlnqa/threads/lexicon/ from Debian's juman-dic and wordnet-base.

apt-get install juman-dic wordnet-base
python scripts/extract_antonyms.py
"""

import argparse
import re
import shutil
from pathlib import Path

from mlnqa.threads.text import analyze_texts

LEXICON = Path(__file__).resolve().parents[1] / "mlnqa" / "threads" / "lexicon"


def iter_juman_pairs(dictionary):
    for entry in dictionary.read_text("utf-8").splitlines():
        word, opposites = re.search("代表表記:([^/]+)/", entry), re.search('反義:([^ "]+)', entry)
        if word and opposites:
            for opposite in re.findall(":([^:/]+)/", opposites[1]):
                yield word[1], opposite


def iter_wordnet_pairs(directory):
    """The pointers marked "!" in the data files, whose format is in wndb(5)."""
    for part in ("adj", "adv", "noun", "verb"):
        lines = (directory / f"data.{part}").read_text("utf-8").splitlines()
        synsets = {line[:8]: line.partition("|")[0] for line in lines if line[0] != " "}

        def word(synset, number):
            return synset.split()[2 + 2 * int(number, 16)].partition("(")[0]

        for synset in synsets.values():
            for target, here, there in re.findall(r" ! (\d{8}) \w (\w\w)(\w\w)", synset):
                yield word(synset, here), word(synsets[target], there)


def lemmatize_word(word):
    """As the text analysis gives it; None unless it is one content word."""
    tokens = analyze_texts([word])
    content = tokens.lemma[tokens.content]
    # JUMAN lists adjectival nouns with their copula, as in 簡単だ.
    whole = len(tokens.lemma) == 1 + (word.endswith("だ") and len(word) > 1)
    if whole and len(content) == 1 and "_" not in word:
        return tokens.vocabulary.names[content[0]]
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"))
    data_directory = parser.parse_args().share
    for package, pairs in {
        "juman-dic": iter_juman_pairs(data_directory / "juman/dic/ContentW.dic"),
        "wordnet-base": iter_wordnet_pairs(data_directory / "wordnet"),
    }.items():
        lemmas = ({lemmatize_word(one), lemmatize_word(other)} for one, other in pairs)
        lines = {"\t".join(sorted(pair)) for pair in lemmas if len(pair) == 2 and None not in pair}
        (LEXICON / f"antonyms-{package}.tsv").write_text("\n".join(sorted(lines)) + "\n", "utf-8")
        shutil.copyfile(
            data_directory / "doc" / package / "copyright", LEXICON / f"NOTICE-{package}.txt"
        )
        print(f"{package}: {len(lines)} pairs")


if __name__ == "__main__":
    main()
