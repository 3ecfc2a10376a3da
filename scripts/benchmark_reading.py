"""Measure the time and peak memory of each format conversion, and the report's load time."""

import csv
import json
import random
import shutil
import sys
import tempfile
from html import escape
from itertools import cycle, islice
from pathlib import Path
from xml.sax.saxutils import quoteattr

import click
from measuring import run, run_mlnqa

CORPUS = Path(__file__).resolve().parents[1] / "corpora" / "english.jsonl"
CONVERSION_SCRIPT = """
import mlnqa, sys
source, target, format = sys.argv[1:]
mlnqa.View(format).save(mlnqa.read_threads(source), target)
"""
CONVERSIONS = [
    *((name, "jsonl") for name in ("lines.jsonl", "array.json", "posts.csv", "Posts.xml")),
    *(("lines.jsonl", format) for format in ("text", "csv", "html")),
]


def generate_threads(thread_count):
    records = [json.loads(line) for line in CORPUS.read_text(encoding="utf-8").splitlines()]
    return [
        record | {"id": str(n)} for n, record in enumerate(islice(cycle(records), thread_count))
    ]


def write_inputs(directory, thread_count):
    """Write the same threads in four formats. The CSV and XML posts are shuffled."""
    records = generate_threads(thread_count)
    (directory / "lines.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (directory / "array.json").write_text(json.dumps(records))
    posts = [
        (thread["id"], post)
        for thread in records
        for post in (thread["question"], *thread["replies"])
    ]
    random.Random(0).shuffle(posts)
    with open(directory / "posts.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["thread", "id", "author", "time", "text"])
        writer.writerows(
            [name, post["id"], post["author"], post["time"], post["text"]] for name, post in posts
        )
    with open(directory / "Posts.xml", "w", encoding="utf-8") as file:
        file.write("<posts>\n")
        for name, post in posts:
            attributes = f'Id="{name}-{post["id"]}" PostTypeId="2" ParentId="{name}"'
            attributes = f'Id="{name}" PostTypeId="1"' if post["id"] == "q" else attributes
            body = quoteattr(f"<p>{escape(post['text'])}</p>")
            file.write(
                f'<row {attributes} CreationDate="{post["time"]}" Score="1" Body={body} />\n'
            )
        file.write("</posts>\n")


def measure_load_time(report, thread_count):
    """Return a line with the seconds from navigation to the first frame of the index."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(report.as_uri())
        first_frame_script = (
            "new Promise(done => requestAnimationFrame(() => done(performance.now())))"
        )
        seconds = page.evaluate(first_frame_script) / 1000
        page.get_by_text(f"{thread_count:,} threads").wait_for()
    size = report.stat().st_size / 1e6
    return f"A report of {thread_count:,} threads opens in {seconds:.2f} s ({size:.1f} MB)."


@click.command()
@click.option("--threads", "thread_count", default=2000, show_default=True)
def main(thread_count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        print("from | to | threads | command s | Python s | command MB | Python MB")
        for size in (thread_count, 10 * thread_count):
            write_inputs(directory, size)
            for name, format in CONVERSIONS:
                source, target = directory / name, directory / f"out.{format}"
                rows = ["--rows=relations"] * (format == "csv")
                command = run_mlnqa("convert", source, "-o", target, f"--format={format}", *rows)
                python = run(sys.executable, "-c", CONVERSION_SCRIPT, source, target, format)
                print(
                    f"{name} | {format} | {size:,} | {command.seconds:.2f} | {python.seconds:.2f}"
                    f" | {command.megabytes:.0f} | {python.megabytes:.0f}"
                )
        print(measure_load_time(directory / "out.html", 10 * thread_count))
        write_inputs(directory, 1000)
        run_mlnqa("infer", directory / "lines.jsonl", "-o", directory / "labelled.html")
        print(measure_load_time(directory / "labelled.html", 1000))


if __name__ == "__main__":
    main()
