from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import pytest

from mlnqa.errors import DataError, LimitError, Span
from mlnqa.posts import read_threads
from mlnqa.posts.markup import split_html

SEMEVAL = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE xml [<!ELEMENT xml (Thread*)>]>
<xml><Thread THREAD_SEQUENCE="Q1">
<RelQuestion RELQ_ID="Q1" RELQ_CATEGORY="Life" RELQ_USERID="U1" RELQ_USERNAME="ann">
<RelQSubject>銀行</RelQSubject><RelQBody>Which &amp; why?</RelQBody></RelQuestion>
<RelComment RELC_ID="C1" RELC_USERNAME="anonymous" RELC_RELEVANCE2RELQ="Good">
<RelCText>This\0 one&#x1B;</RelCText></RelComment>
<RelComment RELC_ID="C2" RELC_RELEVANCE2RELQ="PotentiallyUseful"><RelCText/></RelComment>
<RelComment RELC_ID="C3" RELC_RELEVANCE2RELQ="?"><RelCText>x</RelCText></RelComment>
</Thread></xml>"""


def dump_posts_xml(*rows):
    lines = (" ".join(f"{k}={quoteattr(str(v))}" for k, v in row.items()) for row in rows)
    return "<posts>\n" + "".join(f"<row {line} />\n" for line in lines) + "</posts>"


@pytest.mark.parametrize("encoding", [None, "shift_jis"])
def test_read_semeval_decodes_thread(read_files, encoding):
    [thread] = read_files(SEMEVAL.encode(encoding or "utf-8-sig"), name="a.xml", encoding=encoding)
    assert (thread.id, thread.category, thread.question.title) == ("Q1", "Life", "銀行")
    assert [(post.author, post.text, post.is_answer) for post in thread.posts] == [
        ("ann", "Which & why?", None),
        (None, "This one", True),
        (None, "", False),
        (None, "x", None),
    ]


def test_read_stackexchange_groups_answers(read_files):
    content = dump_posts_xml(
        {"Id": 1, "PostTypeId": 2, "ParentId": 4, "Body": "<pre>ls</pre>", "Score": -2},
        {"Id": 2, "PostTypeId": 1, "Title": "First", "Tags": "<a><b-c>", "OwnerUserId": -1},
        {"Id": 3, "PostTypeId": 5, "Body": "a tag's wiki"},
        {"Id": 4, "PostTypeId": 1, "Title": "Second", "AcceptedAnswerId": 5},
        {"Id": 5, "PostTypeId": 2, "ParentId": 4, "OwnerUserId": 9},
    )
    first, second = read_files(content, name="Posts.xml")
    assert (first.question.author, first.question.extra) == (None, {"tags": ["a", "b-c"]})
    assert [(reply.author, reply.code, reply.extra) for reply in second.replies] == [
        (None, "ls", {"score": -2, "accepted": False, "posted_as": "answer"}),
        ("9", "", {"accepted": True, "posted_as": "answer"}),
    ]
    assert [thread.id for thread in read_files(content, name="Posts.xml", min_answers=2)] == ["4"]


@pytest.mark.parametrize(
    ("html", "text", "code"),
    [
        ("<p>a\n b</p><p>c<br>d &lt;e&gt;</p>", "a b\n\nc\nd <e>", ""),
        ('see <a href="http://x.test/a">this</a>.', "see this (http://x.test/a).", ""),
        ('<a href="http://x.test/">http://x.test</a>', "http://x.test", ""),
        ("run <code>ls</code>:<pre><code>a\n  b\n</code></pre>ok", "run ls:\n\nok", "a\n  b"),
        ("<ul><li><p>a</p></li></ul><script>x()</script>", "• a", ""),
        ("<pre>a<pre>b</pre></pre>", "", "ab"),
        ('<a href="u"><img src="v"></a> <a class="mention" href="w">@x</a>', "[image] (u) @x", ""),
        ("<table><tr><td><B>a</B><td>b<tr><td>c</table>", "a b\nc", ""),
        ('<p><a href="u">open<p>a<p>b', "open (u)\n\na\n\nb", ""),  # HTML would copy it on
    ],
)
def test_split_html_extracts_text_and_code(html, text, code):
    assert split_html(html, Span("")) == {"text": text, "code": code}


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ('<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><posts>&b;</posts>', "entity"),
        ('<!DOCTYPE x [<!ENTITY a SYSTEM "a.txt">]><xml>&a;</xml>', "entity"),
        ("<xml>" + "<a>" * 200, "100 levels"),
        (dump_posts_xml({"Id": 1, "PostTypeId": 1, "Body": "<b>" * 20_001}), "20,000 HTML tags"),
        (SEMEVAL.replace("Which", "a" * 100_001), "100,000 characters"),
        (SEMEVAL.replace("</Thread>", "<RelComment/>" * 4998), "5,000 replies"),
        (dump_posts_xml(*[{"PostTypeId": 2, "ParentId": 1}] * 5002)[:-3], "5,000 replies"),
        (f'<posts><row Body="{"a" * 34_000_000}"/></posts>', "32,000,000 characters"),
    ],
    ids=range(8),
)
def test_read_threads_enforces_limits(read_files, content, limit):
    with pytest.raises(LimitError, match=limit):
        read_files(content, name="a.xml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SEMEVAL[:-30], r"a\.xml:9.*not valid XML"),
        ("<html></html>", "neither <Thread> nor <row>"),
        (dump_posts_xml({"Id": 1, "PostTypeId": 2}), r"a\.xml:2: the row has no ParentId"),
    ],
)
def test_read_xml_reports_cause(read_files, content, cause):
    with pytest.raises(DataError, match=cause):
        read_files(content, name="a.xml")


def test_read_stackexchange_keeps_all_answers(public):
    path = public / "stackexchange" / "coffee-2015.Posts.xml"
    rows = ElementTree.parse(path).getroot()
    expected = {
        (row.get("ParentId"), row.get("Id")) for row in rows if row.get("PostTypeId") == "2"
    }
    assert {(t.id, reply.id) for t in read_threads(path) for reply in t.replies} == expected


def test_semeval_decodes_twice_escaped_character_references(read_files):
    content = (
        '<xml><Thread><RelQuestion RELQ_ID="q"><RelQBody>Q</RelQBody></RelQuestion>'
        '<RelComment RELC_ID="c"><RelCText>It&amp;#39;s at B&amp;Q;</RelCText></RelComment>'
        "</Thread></xml>"
    )
    [thread] = read_files(content, name="a.xml")
    assert thread.replies[0].text == "It's at B&Q;"
