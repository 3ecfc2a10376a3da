import json
from datetime import UTC, datetime

import pandas as pd
import pytest

from mlnqa import links
from mlnqa.errors import DataError, MlnqaWarning, UsageError
from mlnqa.links import collect
from mlnqa.links.activity import to_datetime
from mlnqa.posts import Post, Thread

TIMES = [datetime(2024, 1, 2, 9, 30, tzinfo=UTC), datetime(2024, 1, 25, 18, 0, tzinfo=UTC)]
ANSWERS = [("1", "ann", TIMES[0]), ("2", "7", TIMES[1])]
CLEAN = "question,user,time\n1,ann,2024-01-02T09:30:00\n2,7,2024-01-25T18:00:00\n"


def read_rows(data, **options):
    a = links.read_activity(data, **options)
    return list(
        zip(a.question_ids[a.question], a.users[a.user], map(to_datetime, a.time), strict=True)
    )


@pytest.fixture(params=[1, 1000])
def write_file(request, tmp_path, monkeypatch):
    """Return a file writer; parametrized over the reader's chunk size."""
    monkeypatch.setattr(collect, "CHUNK_ROW_COUNT", request.param)

    def save(text, name="answers.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def format_table(first, second):
    return f"question,user,time\n1,ann,{first}\n2,7,{second}\n"


TABLE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and spaces": CLEAN.replace(",", "; "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "Answers, 2024\n\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "other names": CLEAN.replace("question,user,time", "Question ID,Author,Created At"),
    "japanese": CLEAN.replace("question,user,time", "質問ID,回答者,回答日時").replace(",7", ",７"),
    "float ids": CLEAN.replace("\n2,7", "\n2.0,7.0"),
    "nul": CLEAN.replace("ann", "a\0nn"),
    "trailing separators": CLEAN.replace(":00\n", ":00,\n"),
    "header again": CLEAN.replace("\n2,", "\nquestion,user,time\n2,"),
    "deleted users": CLEAN + "1,,2024-01-03\n1,[deleted],2024-01-03\n2,Anonymous,2024-01-03\n",
    "text": 'question,user,time,text\n1,ann,2024-01-02 09:30,"a\nb"\n2,7,2024-01-25 18:00,c',
    "stray quotes in TSV": 'question\tuser\ttime\ttext\n1\tann\t2024-01-02 09:30\t"a\n'
    '2\t7\t2024-01-25 18:00\t"b" c\n',
    "date beside time": "question,user,date,time\n1,ann,2024-01-02,9:30\n2,7,2024-01-25,18:00\n",
    "questions have no parent": CLEAN.replace("question", "ParentId") + ",bob,2024-01-01\n",
    "a reply to a reply": "id,parent,user,time\n1,,bob,2024-01-01\n2,,bob,2024-01-01\n"
    "3,1,ann,2024-01-02 09:30\n6,5,7,2024-01-25 18:00\n5,4,,2024-01-03\n4,2,,2024-01-03\n",
    "parent 0": "id,parent,user,time\n1,0,bob,2024-01-01\n3,1,ann,2024-01-02 09:30\n"
    "4,2,7,2024-01-25 18:00\n",
    "answers numbered apart": "id,parent,user,time\n2,1,ann,2024-01-02 09:30\n"
    "3,2,7,2024-01-25 18:00\n",
    "mixed zones": format_table("2024-01-02T18:30:00+09:00", "2024-01-25 13:00:00-0500"),
    "zone and none": format_table("2024-01-02T18:30:00+09:00", "2024-01-25 18:00"),
    "day first": format_table("02/01/2024 09:30", "25/01/2024 18:00"),
    "month first": format_table("1/2/2024 9:30 AM", "1/25/2024 6:00 PM"),
    "words": format_table("2024年1月2日 9時30分", "25 Jan 2024 18:00"),
    "seconds": format_table(1704187800, 1706205600),
    "milliseconds": format_table(1704187800000, 1706205600000),
    "digits": format_table(202401020930, 202401251800),
    "spreadsheet days": format_table(45293.3958333333, 45316.75),
}


@pytest.mark.parametrize("text", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_read_activity_normalizes_tables(write_file, text):
    assert read_rows(write_file(text)) == ANSWERS


def test_read_activity_resolves_nested_replies_in_frame(write_file):
    assert (
        read_rows(
            pd.read_csv(write_file(TABLE_VARIANTS["a reply to a reply"]), dtype={"user": str})
        )
        == ANSWERS
    )


def test_read_activity_decodes_encodings(write_file):
    assert read_rows(write_file(CLEAN, encoding="utf-16")) == ANSWERS
    path = write_file(TABLE_VARIANTS["japanese"], encoding="cp932")
    assert read_rows(path, encoding="shift_jis") == ANSWERS
    with pytest.raises(DataError, match="--encoding"):
        read_rows(path)


def test_relative_times_are_seconds_throughout(write_file):
    # Alone, 30000 would be a spreadsheet's date and 2014 a year.
    assert [time.timestamp() for *_, time in read_rows(write_file(format_table(2014, 30000)))] == [
        2014,
        30000,
    ]


def test_columns_by_name_or_number(write_file):
    path = write_file(CLEAN.replace("question,user,time", "a,b,c"))
    assert read_rows(path, columns={"question": "A", "user": 2, "time": "c"}) == ANSWERS
    bare = write_file(CLEAN.partition("\n")[2])
    assert read_rows(bare, columns={"question": 1, "author": 2, "time": 3}, header=False) == ANSWERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_table("01/02/2024", "03/04/2024"), r"csv:2: the date 01/02/2024 is ambiguous"),
        (format_table("2024-01-02", "now"), r"csv:3: 'now' is not a date"),
        (format_table("2024-01-02", "2024-13-45"), r"csv:3: '2024-13-45' is not a date"),
        (format_table("inf", "5"), r"csv:2: .*inf.* is not a date"),
        ("A title\n\n" + CLEAN + '3,"a\nb",2024-01-01\n4,b,soon\n', r"csv:8: 'soon'"),
        (CLEAN + ",bob,2024-01-01\n", r"csv:4: .* no question id"),
        (CLEAN + "#REF!,bob,2024-01-01\n", r"csv:4: .* no question id"),
        (CLEAN + "1.23457E+11,bob,2024-01-01\n", r"csv:4: a spreadsheet has rounded"),
        (CLEAN + "3,1.23457E+11,2024-01-01\n", r"csv:4: a spreadsheet has rounded"),
        (CLEAN + "3,Smith, J.,2024-01-01\n", r"csv:4: the row has 4 cells"),
        (CLEAN + '3,"bob,2024-01-01\n4,"eve,2024-01-01\n', r"csv:4: the row's quotes"),
        (CLEAN + '3,"bob,2024-01-01\n', r"csv:4: the row's quotes"),
        ("question,who,time\n1,a,2024-01-01\n", r"found no column for user"),
        ("question,user,time\n", r"no answer with a named author"),
        (format_table("", ""), r"no answer with a time"),
    ],
)
def test_read_activity_rejects_invalid_tables(write_file, text, message):
    with pytest.raises(DataError, match=message):
        read_rows(write_file(text))


def test_read_activity_skips_invalid_rows(write_file):
    errors = []
    path = write_file(CLEAN + "3,a,soon\n,b,2024-01-01\n4,c,soon\n5,d,e,2024-01-01\n")
    assert read_rows(path, on_bad=errors.append) == ANSWERS
    assert sorted(error.span.line for error in errors) == [4, 5, 6, 7]


def test_read_activity_warns_on_missing_times(write_file):
    with pytest.warns(MlnqaWarning, match="skipped 1 answer without a time"):
        assert read_rows(write_file(CLEAN + "3,bob,\n")) == ANSWERS


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        pd.DatetimeIndex(TIMES).tz_convert("Asia/Tokyo").as_unit("ns"),
        pd.DatetimeIndex(TIMES).tz_localize(None).as_unit("s"),
        [pd.Timestamp(TIMES[0]).tz_convert("Asia/Tokyo"), TIMES[1].replace(tzinfo=None)],
        [time.isoformat() for time in TIMES],
        pd.Categorical([time.isoformat() for time in TIMES]),
        [int(time.timestamp()) for time in TIMES],
    ],
)
def test_read_activity_accepts_dataframes(times):
    frame = pd.DataFrame({"Q": [1.0, 2.0], "user": ["ann", 7], "time": times}, index=[5, 5])
    assert read_rows(frame, columns={"question": "Q"}) == ANSWERS


def test_read_activity_rejects_invalid_input():
    with pytest.raises(DataError, match="no column for time"):
        read_rows(pd.DataFrame({"question": [1], "user": [1]}))
    with pytest.raises(UsageError, match="got tuple"):
        read_rows([("q", "ann", "2024-01-01")])


DUMP = """<posts>
<row Id="3" PostTypeId="2" ParentId="1" OwnerUserId="ann" CreationDate="2024-01-02T09:30:00.000"/>
<row Id="1" PostTypeId="1" OwnerUserId="9" CreationDate="2024-01-01T00:00:00.000"/>
<row Id="4" PostTypeId="2" ParentId="1" OwnerDisplayName="x" CreationDate="2024-01-03T00:00:00"/>
<row Id="5" PostTypeId="2" ParentId="2" OwnerUserId="7" CreationDate="2024-01-25T18:00:00.000"/>
<row Id="6" PostTypeId="5" OwnerUserId="7" CreationDate="2024-01-25T18:00:00.000"/>
</posts>"""


def test_dumps_of_two_sites_share_no_ids(write_file):
    beer, tea = write_file(DUMP, "beer.Posts.xml"), write_file(DUMP, "tea.Posts.xml")
    assert read_rows(beer) == ANSWERS
    both = links.build_graph([beer, tea])
    assert both.users.tolist() == ["beer:7", "beer:ann", "tea:7", "tea:ann"]
    assert both.links == 0
    assert links.read_activity([beer, tea]).categories.tolist() == ["beer", "tea"]
    with pytest.raises(UsageError, match="across sites"):
        links.predict([beer, tea])
    assert links.predict([beer, tea], category="tea").values[:, :2].tolist() == [
        ["tea:7", "tea:ann"]
    ]


def test_dump_matches_equivalent_table(public):
    dump = public / "stackexchange" / "matheducators-2014.Posts.xml"
    answers = public / "links" / "matheducators-2014.csv"
    first, second = (links.evaluate(path, "2014-03-31", scores="waa") for path in (dump, answers))
    assert first == second


def test_read_activity_includes_replies_only(write_file):
    records = [
        {
            "id": question,
            "question": {"text": "?", "author": "asker", "time": "2024-01-01"},
            "replies": [{"text": ".", "author": user, "time": str(time), "is_answer": False}],
        }
        for question, user, time in ANSWERS
    ]
    assert read_rows(write_file("\n".join(map(json.dumps, records)), "threads.jsonl")) == ANSWERS
    lines = [f"{q},question,asker,2024-01-01,?\n{q},answer,{u},{t},." for q, u, t in ANSWERS]
    assert read_rows(write_file("\n".join(["thread,type,author,time,text", *lines]))) == ANSWERS


ANSWER_ROWS = "".join(f"{q},{user},{time},.\n" for q, user, time in ANSWERS)
ASKER_ROWS = "1,asker,2024-01-01,?\n2,asker,2024-01-01,?\n"


@pytest.mark.parametrize("key", ["id", "question_id"])
def test_askers_excluded_with_question_table(write_file, key):
    answers = write_file("question_id,user,time,text\n" + ANSWER_ROWS)
    questions = write_file(f"{key},user,time,text\n" + ASKER_ROWS, "questions.csv")
    assert (
        read_rows([answers, questions, write_file("thread,earlier,later,label\n", "own.csv")])
        == ANSWERS
    )


@pytest.mark.parametrize("role", ["user", "author"])
def test_askers_excluded_with_column_mapping(write_file, role):
    path = write_file("topic_id,who,time,text\n" + ASKER_ROWS + ANSWER_ROWS)
    assert read_rows(path, columns={role: "who"}) == ANSWERS


def test_askers_detected_by_type_or_title(write_file):
    typed = ASKER_ROWS.replace("?", "Question") + ANSWER_ROWS.replace(".", "1")
    assert read_rows(write_file("question_id,user,time,type\n" + typed)) == ANSWERS
    titled = ASKER_ROWS.replace("?", "?,T") + ANSWER_ROWS.replace(".", ".,")
    assert read_rows(write_file("question_id,user,time,text,title\n" + titled)) == ANSWERS


def test_threads_without_ids_are_different_questions():
    threads = [Thread(Post("?"), (Post(".", author=name, time=TIMES[0]),)) for name in "ab"]
    assert links.build_graph(threads).links == 0


@pytest.mark.parametrize("output_format", ["dump", "table", "table with text", "frame"])
def test_deleted_fabricated_and_community_posts_are_excluded(write_file, output_format):
    columns = ["Id", "PostTypeId", "ParentId", "OwnerUserId", "CreationDate", "DeletionDate"]
    posts = [
        (1, 1, None, 9, "2024-01-01", None),
        (2, 2, 1, 7, TIMES[0].isoformat(), None),
        (3, 2, 1, 8, "2024-01-03", "2024-01-04"),
        (4, 2, 1, -1, "2024-01-03", None),
        (5, 5, None, 6, "2024-01-03", None),
        (1000000001, 1, None, 5, "2025-06-01", None),
        (1000000010, 2, 1000000001, 5, "2025-06-01", None),
    ]
    frame = pd.DataFrame(posts, columns=columns)
    if output_format == "dump":
        attributes = (
            " ".join(f'{k}="{v}"' for k, v in zip(columns, post, strict=True) if v)
            for post in posts
        )
        data = write_file(
            f"<posts>{''.join(f'<row {a}/>' for a in attributes)}</posts>", "Posts.xml"
        )
    elif output_format == "frame":
        data = frame
    else:
        data = write_file(
            (frame if output_format == "table" else frame.assign(Body="text")).to_csv(index=False)
        )
    assert read_rows(data) == [("1", "7", TIMES[0])]
