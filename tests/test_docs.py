"""The examples in the manual run, and print what the manual says.

The blocks of a page run in order, in a scratch directory that has corpora/, examples/ and rules/:

    ```sh, ```python       run; Python blocks share their variables
    ```mln title="x.mln"   any block with a title is written to that file, and not run
    ```text output         its lines are among those that the last block printed
"""

import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)(.*)\n([\s\S]*?)^\1```", re.MULTILINE)
DECIMAL = re.compile(r"(\d+\.\d+(?:e[-+]\d+)?)")
END = "\x1e"


def iter_blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        indent, language, info, body = match.groups()
        line = text.count("\n", 0, match.start()) + 2
        yield language, info.strip(), re.sub(f"(?m)^{indent}", "", body), line


def build_script(page):
    """One program for the page, and the lines that each of its steps should print."""
    steps, expected = [], []
    for language, info, body, line in iter_blocks(page):
        if title := re.search(r'title="(.+?)"', info):
            steps.append(f"Path({title[1]!r}).write_text({body!r}, encoding='utf-8')")
        elif language == "sh":
            steps.append(f"run(['bash', '-exo', 'pipefail', '-c', {body!r}], check=True)")
        elif language == "python":
            code = "\n" * (line - 1) + body
            steps.append(f"exec(compile({code!r}, {str(page)!r}, 'exec'), names)")
        else:
            if info == "output":
                expected[-1] += body.splitlines()
            continue
        expected.append([])
    head = (
        "from pathlib import Path\nfrom subprocess import run\nnames = {'__name__': '__main__'}\n"
    )
    return head + "".join(f"{step}\nprint({END!r})\n" for step in steps), expected


def match_line(expected, actual):
    """Text and integers are equal. Decimals agree to 0.5%, or to 1 in their last printed digit."""
    expected, actual = (DECIMAL.split(" ".join(line.split())) for line in (expected, actual))
    return expected[::2] == actual[::2] and all(
        float(right) == pytest.approx(float(left), 5e-3, get_unit(left))
        for left, right in zip(expected[1::2], actual[1::2], strict=True)
    )


def get_unit(number):
    return 1.01 * 10.0 ** Decimal(number).as_tuple().exponent


def test_match_line_compares_numbers():
    assert match_line("p 0.731 of 4", "p  0.732 of 4")
    assert not match_line("p 0.731 of 4", "p 0.741 of 4")
    assert not match_line("p 0.731 of 4", "p 0.731 of 5")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_print_documented_output(page, tmp_path):
    for directory in ("corpora", "examples", "rules"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    code, expected = build_script(page)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "-u", "-X", "utf8", "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=900,
    )
    assert result.returncode == 0, result.stdout[-3000:]
    for lines, printed in zip(expected, result.stdout.split(END), strict=False):
        for line in filter(None, lines):
            assert any(match_line(line, actual) for actual in printed.splitlines()), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    text = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", text)
    assert not [target for target in targets if not (page.parent / target).exists()]
