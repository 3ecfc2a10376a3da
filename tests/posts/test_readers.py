import json

from mlnqa.posts import read_threads
from mlnqa.posts.readers import READERS
from mlnqa.posts.readers.base import ThreadReader
from mlnqa.posts.readers.json import iter_json_values


class TicketReader(ThreadReader):
    suffixes = (".tickets",)

    def matches_format(self, path, header):
        return '"ticket_no"' in header

    def read_records(self, path, options):
        for ticket, span in iter_json_values(path, options):
            yield {"id": ticket["ticket_no"], "posts": ticket["log"]}, span


def test_read_threads_uses_registered_reader(tmp_path, monkeypatch):
    readers = type(READERS)("format", {"tickets": f"{__name__}:TicketReader", **READERS})
    monkeypatch.setattr("mlnqa.posts.files.READERS", readers)
    (tmp_path / "a.tickets").write_text(json.dumps({"ticket_no": 7, "log": ["Why?", "So."]}))
    (tmp_path / "b.jsonl").write_text(json.dumps({"id": 8, "question": "How?"}))
    threads = {t.id: [post.text for post in t.posts] for t in read_threads(tmp_path)}
    assert threads == {"7": ["Why?", "So."], "8": ["How?"]}
