"""Input formats. To add one, implement `ThreadReader` and add a row to `READERS`."""

from mlnqa.utils.registry import Registry

# The first match wins, so a specific format precedes its syntax ("json"); "table" matches any file.
READERS = Registry(
    "format",
    {
        "stackexchange": "mlnqa.posts.readers.stackexchange:StackExchangeReader",
        "semeval": "mlnqa.posts.readers.semeval:SemEvalReader",
        "json": "mlnqa.posts.readers.json:JsonReader",
        "table": "mlnqa.posts.readers.csv.table:CsvReader",
    },
)
