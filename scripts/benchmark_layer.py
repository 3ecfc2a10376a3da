"""The PyTorch layer against hand-written PyTorch and, if it is installed, DeepProbLog.

python scripts/benchmark_layer.py [digits] [transitivity]

Systems alternate step by step on the same inputs. Times are medians of CPU time on one thread.
"""

import importlib.util
import runpy
import sys
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
from measuring import measure_cpu_time

import mlnqa

EXAMPLE = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples/digits/train.py"))
PAIR_SUMS = (torch.arange(10)[:, None] + torch.arange(10)).flatten()
PEER_STEP_COUNT = 30
OBJECT_COUNT, ITERATION_COUNT, WEIGHT = 512, 5, 0.01


def compute_handwritten_loss(logits, sums):
    left, right = logits[:, :, 0].softmax(-1).unbind(1)
    pairs = (left[:, :, None] * right[:, None]).flatten(1)
    return -(pairs * (sums[:, None] == PAIR_SUMS)).sum(1).log().mean()


def create_deepproblog_step(network, optimizer):
    """Use the exact engine, with cached circuits and batched network calls."""
    from deepproblog.engines import ExactEngine
    from deepproblog.model import Model
    from deepproblog.network import Network
    from deepproblog.query import Query
    from deepproblog.train import TrainObject
    from problog.logic import Constant, Term

    program = """
    nn(classifier, [X], Y, [0,1,2,3,4,5,6,7,8,9]) :: digit(X, Y).
    addition(X, Y, Z) :- digit(X, A), digit(Y, B), Z is A + B.
    """
    module = torch.nn.Sequential(network, torch.nn.Softmax(-1))
    model = Model(program, [Network(module, "classifier", optimizer, batching=True)], load=False)
    model.set_engine(ExactEngine(model), cache=True)
    trainer, operands = TrainObject(model), (Term("a"), Term("b"))

    def run_step(images, sums):
        source = {(Constant(k),): image for k, image in enumerate(images.flatten(0, 2))}
        model.add_tensor_source("batch", source)
        queries = [
            Query(
                Term("addition", *operands, Constant(total)),
                {
                    operand: Term("tensor", Term("batch", Constant(2 * example + position)))
                    for position, operand in enumerate(operands)
                },
            )
            for example, total in enumerate(sums.tolist())
        ]
        optimizer.zero_grad()
        trainer.get_loss(queries, model.solver.semiring.cross_entropy)
        optimizer.step()

    return run_step


def benchmark_digits():
    training, test = EXAMPLE.load_splits()
    networks, steps = {}, {}
    losses = {"layer": EXAMPLE.create_loss(1), "hand-written": compute_handwritten_loss}
    for name, compute_loss in losses.items():
        networks[name], optimizer = EXAMPLE.create_network(0)
        steps[name] = partial(EXAMPLE.run_step, networks[name], optimizer, compute_loss)
    batches = [EXAMPLE.sample_batch(*training, 1) for _ in range(EXAMPLE.STEP_COUNT)]
    times = compare_steps(steps, batches)
    for name, network in networks.items():
        accuracy = EXAMPLE.compute_accuracy(network, *test)
        print(f"digits, {name}: {times[name] * 1e3:.2f} ms a step, test accuracy {accuracy:.3f}")
    print(f"digits, layer / hand-written: {times['layer'] / times['hand-written']:.2f}")

    if importlib.util.find_spec("deepproblog") is None:
        print("deepproblog is not installed")
        return
    (network, optimizer), peer = EXAMPLE.create_network(0), EXAMPLE.create_network(0)
    steps = {
        "layer": partial(EXAMPLE.run_step, network, optimizer, losses["layer"]),
        "deepproblog": create_deepproblog_step(*peer),
    }
    times = compare_steps(steps, batches[:PEER_STEP_COUNT])
    for name, own in zip(steps, (network, peer[0]), strict=True):
        print(
            f"digits, first {PEER_STEP_COUNT} steps, {name}: {times[name] * 1e3:.2f} ms a step, "
            f"test accuracy {EXAMPLE.compute_accuracy(own, *test):.3f}"
        )
    print(f"digits, deepproblog / layer: {times['deepproblog'] / times['layer']:.1f}")


def compare_steps(steps, batches):
    times = [[measure_cpu_time(step, *batch)[0] for step in steps.values()] for batch in batches]
    return dict(zip(steps, map(median, zip(*times, strict=True)), strict=True))


def compute_handwritten_marginals(scores, weight):
    """Run the layer's updates, without its corrections for groundings that repeat an atom."""
    previous = marginals = scores.sigmoid()
    for iteration in range(ITERATION_COUNT):
        previous = previous.lerp(marginals, 0.5) if iteration else previous
        complement = 1 - previous
        messages = (
            torch.einsum("bxy,byz->bxz", previous, previous)
            - torch.einsum("byz,bxz->bxy", previous, complement)
            - torch.einsum("bxy,bxz->byz", previous, complement)
        )
        marginals = (scores + weight * messages).sigmoid()
    return marginals


def benchmark_transitivity():
    rules = f"hidden R(item, item)\n{WEIGHT} R(x, y) ^ R(y, z) => R(x, z)"
    layer = mlnqa.nn.MarkovLogicLayer(rules, iteration_count=ITERATION_COUNT)
    torch.manual_seed(0)
    scores = torch.randn(1, OBJECT_COUNT, OBJECT_COUNT, requires_grad=True)
    functions = {
        "layer": lambda: layer({"R": scores}).marginals["R"],
        "einsum": lambda: compute_handwritten_marginals(scores, layer.weights["0"]),
    }
    difference = (
        (functions["layer"]() - functions["einsum"]())[0].detach().fill_diagonal_(0).abs().max()
    )
    steps = {
        name: lambda own=own: own().square().sum().backward() for name, own in functions.items()
    }
    times = compare_steps(steps, [()] * 9)
    for name, seconds in times.items():
        print(f"transitivity, {name}: {seconds * 1e3:.0f} ms")
    print(f"transitivity, layer / einsum: {times['layer'] / times['einsum']:.2f}")
    print(f"transitivity, largest off-diagonal difference: {difference:.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    benchmarks = {"digits": benchmark_digits, "transitivity": benchmark_transitivity}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
