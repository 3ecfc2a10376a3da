import csv
import io
from xml.sax.saxutils import quoteattr

import pytest

TABLE = "thread,id,author,time,text\n1,10,ann,2026-04-02,Q\n1,11,bo,2026-04-03,42\n"


@pytest.mark.parametrize(
    "row",
    ["Total,5,,,", "TOTAL:,2,2,2,2", "Grand Total,5", "1 Count,2,,,", ",,合計,,2", "Yhteensä,5,,,"],
)
def test_read_csv_skips_totals_row(read_files, row):
    assert read_files(f"{TABLE}{row}\n", name="a.csv") == read_files(TABLE, name="a.csv")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("thread,text\n1,Q\n1,Total\n", ["Q", "Total"]),
        ("thread,text\ntotal,How many?\ntotal,5\n", ["How many?", "5"]),
        ("author,thread,text\nann,1,Q\nSum,1,5\n", ["Q", "5"]),
        ("question,answer\nWord count,500\nTotal,1\n", ["Word count", "500"]),
    ],
)
def test_read_csv_keeps_post_resembling_totals(read_files, content, expected):
    [thread] = read_files(content, name="a.csv")
    assert [post.text for post in thread.posts] == expected


def test_read_stackexchange_csv_matches_xml(read_files):
    question = {"Title": "T", "Body": "<p>Q</p>", "Tags": "<a><b>", "AcceptedAnswerId": 2}
    rows = [
        {"Id": 1, "PostTypeId": 1, "OwnerUserId": 5, "Score": 3} | question,
        {"Id": 2, "PostTypeId": 2, "ParentId": 1, "OwnerUserId": -1, "Body": "a"},
        {"Id": 3, "PostTypeId": 2, "ParentId": 1, "OwnerUserId": 7, "Body": "b"},
        {"Id": 4, "PostTypeId": 2, "ParentId": 1, "DeletionDate": "2020-01-02"},
        {"Id": 5, "PostTypeId": 1, "DeletionDate": "2020-01-02"},
        {"Id": 6, "PostTypeId": 5, "Body": "A tag wiki"},
        {"Id": 1000000001, "PostTypeId": 1, "Body": "Fabricated"},
        {"Id": 1000000010, "PostTypeId": 2, "ParentId": 1000000001, "Body": "Fabricated"},
    ]
    lines = (" ".join(f"{k}={quoteattr(str(v))}" for k, v in row.items()) for row in rows)
    xml = "<posts>" + "".join(f"<row {line}/>" for line in lines) + "</posts>"
    table = io.StringIO()
    writer = csv.DictWriter(table, dict.fromkeys(name for row in rows for name in row))
    writer.writeheader()
    writer.writerows(rows)
    [thread] = read_files(xml, name="Posts.xml")
    replies = [(reply.text, reply.author, reply.extra["accepted"]) for reply in thread.replies]
    assert replies == [("a", None, True), ("b", "7", False)]
    assert read_files(table.getvalue(), name="a.csv") == [thread]
    header, _, body = table.getvalue().partition("\n")
    assert read_files(f"{header.upper()}\n{body}", name="a.csv") == [thread]
