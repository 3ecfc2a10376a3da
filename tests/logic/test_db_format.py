import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.errors import DataError
from mlnqa.logic import format_atom, parse_evidence, read_evidence
from tests.logic.evidence_format import format_evidence
from tests.logic.helpers import parse_program

PROGRAM = parse_program(
    "hidden P(t)\nobserved F(t, t)\nobserved s(t): real\nobserved Rain()\nt mother(t)"
)


def collect_facts(evidence):
    names = evidence.symbols.names
    return {
        (row[0], name, *(names[code] for code in row[1:])): "?" if math.isnan(value) else value
        for name, table in evidence.facts.items()
        for row, value in zip(table.rows.tolist(), table.values.tolist(), strict=True)
    }


def test_parse_evidence_accepts_all_line_forms():
    text = """
        P(A) // a comment with ... and P(Z)
        ! P( b )
        ?P("http://x/*,(y)\\"")
        /* P(Y)
        */ F(1,-2).
        F(A, B) F(B, A)
        P(A)
        t = {C,
             D}
        -1e-3 s(太郎)
        s(A) 2
        Rain
        B = mother(A)
        F（C、D）
    """
    evidence = parse_evidence(text, PROGRAM)
    assert collect_facts(evidence) == {
        (0, "P", "A"): 1,
        (0, "P", "b"): 0,
        (0, "P", 'http://x/*,(y)"'): "?",
        (0, "F", "1", "-2"): 1,
        (0, "F", "A", "B"): 1,
        (0, "F", "B", "A"): 1,
        (0, "F", "C", "D"): 1,
        (0, "s", "太郎"): -0.001,
        (0, "s", "A"): 2,
        (0, "Rain"): 1,
        (0, "mother", "A", "B"): 1,
    }
    assert [evidence.symbols.names[code] for _, code in evidence.members["t"]] == ["C", "D"]
    assert [evidence.span("F", row).line for row in range(4)] == [6, 7, 7, 15]
    assert collect_facts(
        parse_evidence(format_evidence(evidence, PROGRAM), PROGRAM)
    ) == collect_facts(evidence)


@given(st.text(st.characters(exclude_categories=())), st.text('"\\,()/* \n{}=-（u0n'))
def test_format_constant_round_trips(first, second):
    atom = format_atom("F", (first, second))
    assert atom.isprintable()
    assert collect_facts(parse_evidence(atom, PROGRAM)) == {(0, "F", first, second): 1}
    (rule,) = parse_program(f"F(t, t)\n{atom}").rules
    assert [term.name for term in rule.formula.arguments] == [first, second]


def test_read_evidence_merges_comma_separated_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.db").write_bytes(b"\xef\xbb\xbfP(A)\r\n\r\n")
    (tmp_path / "b.db").write_text("!P(A)\nP(B)")
    (tmp_path / "c,d.db").write_text("")
    (tmp_path / "e.db").write_text("P(E)")
    evidence = read_evidence(["a.db,e.db", "c,d.db", "b.db"], PROGRAM)
    assert evidence.examples == ["a.db,e.db", "c,d.db", "b.db"]
    assert collect_facts(evidence) == {
        (0, "P", "A"): 1,
        (0, "P", "E"): 1,
        (2, "P", "A"): 0,
        (2, "P", "B"): 1,
    }
    with pytest.raises(DataError, match=r"b.db:1: this contradicts a.db:1"):
        read_evidence(["a.db,b.db"], PROGRAM)
    with pytest.raises(DataError, match=r"x.db: cannot be read"):
        read_evidence(["a.db,x.db"], PROGRAM)
    (tmp_path / "e.db").write_bytes("P(A)\nP(太郎)".encode("cp932"))
    with pytest.raises(DataError, match=r"e.db:2: is not UTF-8"):
        read_evidence(["e.db"], PROGRAM)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("!P(A)", "contradicts <evidence>:1"),
        ("?P(A)", "contradicts"),
        ("C = mother(A)", "mother has one value"),
        ("F(A)", "F takes 2 arguments, not 1"),
        ("P()", "P takes 1 argument, not 0"),
        ("Rain(A)", "Rain takes 0 arguments, not 1"),
        ("rain()", "did you mean Rain?"),
        ("F(A, )", "invalid constant"),
        ("P(New York)", "invalid constant"),
        ('P("A" "B")', "invalid constant"),
        ("P(A", "invalid fact syntax"),
        ("P(A) => P(B)", "invalid fact syntax"),
        ("s(A)", "real-valued"),
        ("1e999 s(A)", "finite"),
        ("0.5 P(B)", "--dialect tuffy"),
        ("P(B) 0.5", "hybrid"),
        ("?F(A, B)", "cannot be unknown"),
        ("---", "--dialect pracmln"),
        ("u = {A}", "no type u"),
    ],
)
def test_parse_evidence_error_reports_line(line, expected_message):
    with pytest.raises(DataError) as caught:
        parse_evidence(f"P(A)\nB = mother(A)\n{line}\nP(C)", PROGRAM)
    assert expected_message in str(caught.value)
    assert (caught.value.span.line, caught.value.span.excerpt) == (3, line)
