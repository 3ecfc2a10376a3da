"""End-to-end reports of complete Stack Exchange dumps."""

import json
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from mlnqa.cli import commands

DUMPS = ("beer-2017", "coffee-2015", "genai-2023", "matheducators-2014")


@pytest.mark.parametrize("site", DUMPS)
def test_report_groups_partition_dump_answers(site, public, tmp_path):
    dump = public / "stackexchange" / f"{site}.Posts.xml"
    report = tmp_path / "report.html"
    run = CliRunner().invoke(commands, ["infer", str(dump), "-o", str(report)])
    assert run.exit_code == 0
    payloads = map(json.loads, re.findall(r"\t(\{.*)", report.read_text(encoding="utf-8")))
    grouped = [
        name
        for payload in payloads
        for group in payload["digest"]["groups"]
        for name in group["answers"]
    ]
    rows = ElementTree.parse(dump).getroot()
    assert sorted(grouped) == sorted(r.get("Id") for r in rows if r.get("PostTypeId") == "2")
