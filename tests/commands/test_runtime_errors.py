"""Write errors, worker exceptions, stale checkpoints and tagger threads."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mlnqa.adapters import base
from mlnqa.threads.text import japanese
from mlnqa.utils.parallel import map_in_order
from tests.commands.shell import run_cli, write_files

RULES = '#include "thread"\n-1 hasqarelation(q, j)\n3 keyword(j) => hasqarelation(q, j)\n'
PREDICATE = """
import os, pathlib, mlnqa
{header}
@mlnqa.predicate
def keyword(post: mlnqa.Post, *, batch) -> bool:
    assert not (os.path.exists("fail") and post.text == "pear 3")
    {statement}
    return WORD in post.text
"""


def write_threads():
    threads = [
        {"id": f"t{i}", "question": {"text": "q"}, "replies": [{"text": f"pear {i}"}]}
        for i in range(4)
    ]
    write_files(t_jsonl="\n".join(map(json.dumps, threads)))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", ["--help >/dev/full", "convert t.jsonl >/dev/full", "convert t.jsonl >&-"]
)
def test_cli_reports_write_error_in_one_line(arguments):
    write_threads()
    command = f"{sys.executable} -m mlnqa {arguments}"
    process = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("error: cannot write standard output")
    assert process.stderr.count("\n") == 1


def test_map_in_order_reraises_worker_exception():
    class RequestError(OSError):
        def __init__(self, word, code):
            super().__init__(f"{word}: code {code}")
            self.code, self.lock = code, threading.Lock()

    def fail_request(word):
        raise RequestError(word, 7)

    with pytest.raises(RequestError, match=r"^pear: code 7$") as caught:
        list(map_in_order(fail_request, ["pear", "apple"], jobs=2))
    assert caught.value.code == 7
    assert "fail_request" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("header", "statement"),
    [
        ("from wordlist import WORD", ""),
        ("", "from wordlist import WORD"),
        ("WORD = pathlib.Path('word.txt').read_text()", ""),
        ("", "WORD = pathlib.Path(batch.resources['lexicon'], 'en/word').read_text()"),
    ],
)
def test_resume_restarts_after_a_dependency_changed(header, statement, monkeypatch):
    def set_word(word):
        sys.modules.pop("wordlist", None)
        if "wordlist" in header + statement:
            write_files(wordlist_py=f"WORD = {word!r}")
        else:
            Path("word.txt" if header else "lexicon/en/word").write_text(word)

    monkeypatch.setattr(base, "BATCH", 1)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lexicon/en").mkdir(parents=True)
    write_threads()
    write_files(r_mln=RULES, p_py=PREDICATE.format(header=header, statement=statement), fail="")
    command = ["infer", "t.jsonl", "--rules", "r.mln", "--predicates", "p.py", "-o", "out.jsonl"]
    command += ["--resource", "lexicon=lexicon"]
    set_word("apple")
    with pytest.raises(AssertionError):
        run_cli(*command)
    assert Path(".out.jsonl.resume").exists()
    Path("fail").unlink()
    set_word("pear")
    run_cli(*command, "--resume")
    threads = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [thread["replies"][0]["is_answer"] for thread in threads] == [True] * 4


def test_tagger_is_shared_between_threads():
    sentences = [f"駅まで{count}分です。" * (count % 5 + 1) for count in range(500)]
    expected = list(map(japanese.tokenize, sentences))
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(japanese.tokenize, sentences)) == expected
        assert executor.submit(japanese._load_tagger).result() is japanese._load_tagger()
