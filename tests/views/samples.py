from mlnqa.posts import Post, Relation
from mlnqa.threads.views.result import Result

INJECTION_TEXT = (
    "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
    "<!-- \x1b[2J\x9b1m {data} \u2028 P(x) => Q(x)."
)


def build_result(texts, relations=(), authors=None, non_answers=(), name="t", **fields):
    """Replies are numbered from 1. A relation is (earlier, later, label[, confidence, ...])."""
    replies = tuple(
        Post(text, str(n), authors and authors[n - 1], is_answer=n not in non_answers)
        for n, text in enumerate(texts, 1)
    )
    pairs = tuple(Relation(str(i), str(j), *rest) for i, j, *rest in relations)
    return Result(Post(f"Question {name}?", "q"), replies, pairs, name, **fields)


def build_injection_result():
    """Return a result with `INJECTION_TEXT` in every user-controlled field."""
    posts = [
        Post(
            INJECTION_TEXT,
            f"={n}{INJECTION_TEXT}",
            INJECTION_TEXT,
            None,
            INJECTION_TEXT,
            INJECTION_TEXT,
            extra={INJECTION_TEXT: INJECTION_TEXT},
        )
        for n in range(3)
    ]
    posts.append(Post("=SUM(1)", "__proto__"))
    relation = Relation(
        posts[1].id, posts[2].id, INJECTION_TEXT, 0.5, None, ((INJECTION_TEXT, float("inf")),)
    )
    return Result(
        posts[0],
        tuple(posts[1:]),
        (relation,),
        INJECTION_TEXT,
        INJECTION_TEXT,
        notes=(INJECTION_TEXT,),
    )
