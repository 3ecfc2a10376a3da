from datetime import UTC, datetime

import pytest

from mlnqa.posts.times import AmbiguousDateError, infer_date_order, parse_time


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T15:00:00Z",
        "2024-01-31 15:00",
        "2024-02-01T00:00:00+09:00",
        "2024/1/31 15:00",
        "2024.01.31 15:00:00",
        "31/01/2024 15:00",
        "1/31/2024 3:00 PM",
        "1/31/24 15:00",
        "31.01.2024 15:00",
        "31 Jan 2024 15:00",
        "January 31, 2024 3pm",
        "Wed, 31 Jan 2024 10:00:00 -0500",
        "2024-02-01 00:00 JST",
        "2024-02-01 00:00 GMT+9",
        "2024-01-31 15:00:00 UTC",
        "2024年1月31日 15時",
        "2024年01月31日(水) 午後3:00",
        "２０２４／０１／３１　１５：００",
        "20240131150000",
        "1706713200",
        1706713200000,
        45322.625,
    ],
)
def test_parse_time_accepts_formats(text):
    assert parse_time(text) == datetime(2024, 1, 31, 15, tzinfo=UTC)


@pytest.mark.parametrize("text", ["", " ", None, "NaT", float("nan")])
def test_parse_time_returns_none_if_empty(text):
    assert parse_time(text) is None


@pytest.mark.parametrize(
    "text",
    ["15:00", "Jan 2024", "31 Jan", "2024-13-45", "31/31/2024", "2024-01-31 9:00 CST", 1e300],
)
def test_parse_time_rejects_incomplete_date(text):
    with pytest.raises(ValueError, match="not a date"):
        parse_time(text)


def test_parse_time_resolves_date_order():
    with pytest.raises(AmbiguousDateError, match=r"2024-02-01 \(--dates dmy\) or 2024-01-02"):
        parse_time("01/02/2024")
    assert parse_time("02/02/2024").month == 2
    assert parse_time("24/01/02", "ymd") == datetime(2024, 1, 2, tzinfo=UTC)
    assert infer_date_order(["01/02/2024", "2024-01-01", None]) is None
    assert infer_date_order(["01/02/2024", "01/13/2024"]) == "mdy"
    assert infer_date_order(["13/01/2024", "01/13/2024"]) is None
