import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.errors import UsageError
from mlnqa.utils.atomic_write import open_output, open_output_directory
from mlnqa.utils.csv_escape import escape_cell, unescape_cell
from mlnqa.utils.terminal import escape_controls


def test_open_output_keeps_target_on_failure(tmp_path):
    target = tmp_path / "out.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(target) as file:
        file.write("new")
        file.flush()
        assert target.read_text() == "old"
        raise KeyboardInterrupt
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(target, "old")]


def test_open_output_keeps_permissions_and_symlinks(tmp_path):
    target, link = tmp_path / "out.txt", tmp_path / "link.txt"
    target.touch(0o600)
    link.symlink_to(target)
    with open_output(link) as file:
        file.write("新")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == ("新".encode(), 0o600)


@pytest.mark.parametrize("source", ["in.jsonl", "link.jsonl", "."])
def test_open_output_rejects_input_path(tmp_path, source):
    (tmp_path / "in.jsonl").touch()
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "in.jsonl")
    output = open_output(tmp_path / "in.jsonl", [tmp_path / source])
    with pytest.raises(UsageError, match="also an input"), output:
        pass


def test_open_output_reports_missing_directory(tmp_path):
    with pytest.raises(UsageError, match="cannot write"), open_output(tmp_path / "no" / "out"):
        pass


def test_output_directory_rejects_unrelated_files(tmp_path):
    for name in ("a1", "a2"):
        with open_output_directory(tmp_path / "out", r"a\d") as directory:
            (directory / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a2", "out"]
    (tmp_path / "out" / "thesis.doc").touch()
    with pytest.raises(UsageError, match="thesis"), open_output_directory(tmp_path / "out", r"a\d"):
        pass


def test_terminal_output_escapes_control_characters():
    assert escape_controls("\x1b[2J\r\x9b\u202e日\n") == "\\x1b[2J\\r\\x9b\\u202e日\n"


@given(st.text("=+-@' \ta", max_size=5))
def test_cell_escaping_disables_formulas_and_round_trips(text):
    assert not escape_cell(text).lstrip().startswith(("=", "+", "-", "@"))
    assert unescape_cell(escape_cell(text)) == text
