"""Thread data types, file readers and the JSON Lines writer."""

from mlnqa.posts.files import find_data_files
from mlnqa.posts.options import ReaderOptions
from mlnqa.posts.reading import read_threads
from mlnqa.posts.records import parse_thread
from mlnqa.posts.thread import Post, Relation, Thread
from mlnqa.posts.writers import build_thread_record, write_threads

__all__ = [
    "Post",
    "ReaderOptions",
    "Relation",
    "Thread",
    "build_thread_record",
    "find_data_files",
    "parse_thread",
    "read_threads",
    "write_threads",
]
