"""Column roles and the header aliases that map to them."""

from collections.abc import Mapping, Sequence

from mlnqa.posts.normalization import normalize_name


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Aliases are in priority order, and match regardless of case, width, spaces and punctuation.
ROLES: dict[str, tuple[str, ...]] = {
    "thread": _split_names(
        "thread thread_id question_id qid topic_id discussion_id conversation_id"
        " スレッドID スレッド スレッド番号 質問ID 質問番号"
    ),
    "id": _split_names(
        "answer_id reply_id comment_id post_id message_id id aid"
        " 回答ID 回答番号 投稿ID 投稿番号 レス番号"
    ),
    "parent": _split_names("parent parent_id reply_to in_reply_to 親ID 返信先"),
    "type": _split_names("type post_type post_type_id kind role 種別 種類 区分"),
    "is_question": _split_names("is_question is_first_post"),
    "author": _split_names(
        "answer_author answer_author_id answer_user answer_user_id answerer answerer_id answered_by"
        " author author_id user user_id username owner_user_id owner author_name poster poster_id"
        " posted_by created_by post_author reply_author comment_author member member_id nickname"
        " display_name speaker name 回答者 回答者ID 回答者名 投稿者 投稿者ID 投稿者名"
        " ユーザー ユーザーID ユーザー名 ニックネーム 名前"
    ),
    "time": _split_names(
        "answer_time answer_date answer_created_at answered_at time timestamp datetime created_at"
        " creation_date created created_utc created_on created_date created_time date_created"
        " posted_at posted_on posted_date date_posted post_time post_date reply_time reply_date"
        " comment_date posted date 回答日時 投稿日時 作成日時 日時 回答日 投稿日 作成日 日付"
    ),
    "date": _split_names(
        "answer_date date post_date 日付 投稿日 回答日"
    ),  # combined with a `time` column
    # The question's author and timestamp, in a row that also holds an answer.
    "asker": _split_names(
        "asker asker_id asked_by question_author question_author_id question_user question_user_id"
        " 質問者 質問者ID 質問者名"
    ),
    "asked": _split_names(
        "asked_at question_time question_date question_created_at 質問日時 質問日"
    ),
    "title": _split_names(
        "title subject question_title thread_title topic_title post_title post_subject"
        " タイトル 件名 題名 質問タイトル"
    ),
    "text": _split_names(
        "text body content message post_text post_body post_content comment_text comment_body"
        " post comment raw selftext body_markdown 本文 内容 テキスト 投稿内容 コメント"
    ),
    "question": _split_names("question question_text question_body 質問 質問文 質問本文 質問内容"),
    "answer": _split_names(
        "answer answer_text answer_body reply reply_text 回答 回答文 回答本文 回答内容"
    ),
    "code": ("code",),
    "category": _split_names("category forum genre カテゴリ カテゴリー ジャンル"),
    "is_answer": ("is_answer",),
    "earlier": _split_names("earlier earlier_id 前の回答"),
    "later": _split_names("later later_id 後の回答"),
    "label": _split_names("label relation ラベル 関係"),
    "confidence": ("confidence",),
}


def match_columns(
    names: Sequence[str], roles: Mapping[str, Sequence[str]], chosen: Mapping[str, str | int]
) -> dict[str, int]:
    """Map each role to a column index. `chosen` takes priority; an alias never reuses a column."""
    position = {normalize_name(name): n for n, name in reversed(list(enumerate(names)))}
    for n, name in enumerate(names):  # as in "Date (UTC)"
        position.setdefault(normalize_name(name.replace("（", "(").partition("(")[0] or name), n)
    columns = {}
    for role, choice in chosen.items():
        if (number := parse_column_number(choice)) is not None:
            if 1 <= number <= len(names):
                columns[role] = number - 1
        elif normalize_name(str(choice)) in position:
            columns[role] = position[normalize_name(str(choice))]
    for role, aliases in roles.items():
        found = (position.get(normalize_name(alias)) for alias in aliases)
        unassigned = [n for n in found if n is not None and n not in columns.values()]
        if unassigned:
            columns.setdefault(role, unassigned[0])
    return columns


def parse_column_number(choice: str | int) -> int | None:
    return int(choice) if str(choice).strip().isdecimal() else None
