"""Rebuild the built-in models from corpora/, labels/ and PUBLIC (docs/data.md)."""

import zlib
from itertools import filterfalse

import click
from labelled_data import ROOT, load_jglue
from splits import is_validation, load_corpora, load_training_threads

import mlnqa

NAMES = ("paper", "default", "neural", "llm")
JGLUE_PAIR_COUNT = 300  # of each of its two sets


def is_plain(thread):
    return thread.id.startswith("plain")


def train_paper(public, checkpoints):
    threads = [t for t in load_corpora() if not (t.id.startswith("jasites") or is_plain(t))]
    return mlnqa.Model("paper", progress=True).fit(threads)


def train_default(public, checkpoints):
    return mlnqa.Model("default", progress=True).fit(load_training_threads(public))


def load_neural_threads(public, *, from_points=False):
    """Return the training threads without ArgKP's second sample, which repeats the arguments."""
    threads = load_training_threads(public, from_points=from_points)
    return [t for t in threads if t.category != "argkp" or t.id.split("-")[-2] == "0"]


def hash_id(thread):
    return zlib.crc32(thread.id.encode())


def is_encoder_held_out(thread):
    """The validation threads and, to shorten an epoch, half of the longest threads."""
    is_long = thread.category in ("writing", "matheducators")
    return is_validation(thread) or (is_long and hash_id(thread) % 2 == 1)


def build_encoder_stages(public):
    """Return two stages: relations derived from points, then the plain threads and direct labels.

    To shorten it, the second stage replays only half of the first stage's threads.
    """
    derived, direct = (
        list(filterfalse(is_encoder_held_out, load_neural_threads(public, from_points=from_points)))
        for from_points in (True, False)
    )
    return [
        ([*filterfalse(is_plain, derived), *load_jglue(public, JGLUE_PAIR_COUNT)], 2),
        ([thread for thread in direct if is_plain(thread) or hash_id(thread) // 2 % 2 == 0], 1),
    ]


def train_neural(public, checkpoints):
    resources = {
        "checkpoints": checkpoints,
        "encoder_held_out": lambda threads: list(map(is_encoder_held_out, threads)),
        "encoder_stages": build_encoder_stages(public),
    }
    model = mlnqa.Model("neural", resources=resources, progress=True)
    return model.fit(load_neural_threads(public))


def build_llm(public, checkpoints):
    return mlnqa.Model("llm")  # its rule file gives the weights


@click.command(help=__doc__)
@click.argument("public", type=click.Path(exists=True, file_okay=False))
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--checkpoints", type=click.Path(), help="A directory from which fine-tuning resumes."
)
def main(public, names, checkpoints):
    trainers = dict(zip(NAMES, (train_paper, train_default, train_neural, build_llm), strict=True))
    for name in names or NAMES:
        trainers[name](public, checkpoints).save(ROOT / "mlnqa" / "models" / f"{name}.mlnqa")


if __name__ == "__main__":
    main()
