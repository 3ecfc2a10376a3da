"""One-hidden-layer perceptrons, trained by scikit-learn and evaluated in NumPy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.interrupts import propagate_interrupts

Network = list[NDArray[np.float32]]  # hidden weights, output weights, then their biases
Inputs = NDArray[np.float32]

BATCH_SIZE = 256
EPOCHS = 20
MIN_UPDATE_COUNT = 300
_CHUNK_SIZE = 512  # rows, so that the activations stay in the CPU cache


def fit_scaler(features: Inputs) -> list[Inputs]:
    """Return each feature's mean and inverse standard deviation, which is 0 if it is constant."""
    if not len(features):
        return [np.zeros(features.shape[1], np.float32)] * 2
    deviation = features.std(0)
    return [
        features.mean(0),
        np.where(deviation > 1e-4, 1 / (deviation + 0.02), 0).astype(np.float32),
    ]


def standardize_features(features: Inputs, scale: Sequence[Inputs]) -> Inputs:
    """Standardize `features` by `scale`, and clip to [-4, 4] to bound outliers."""
    standardized = features - scale[0]
    standardized *= scale[1]
    return standardized.clip(-4, 4, out=standardized)


def compute_logits(networks: Sequence[Network], inputs: Inputs) -> FloatArray:
    """Return the mean logits of `networks`, of shape (row, class)."""
    w, v, b, c = (np.array(parameters, float) for parameters in zip(*networks, strict=True))
    w = np.concatenate(w, axis=1)  # one product computes the hidden layers of all networks
    mean = np.empty((len(inputs), c.shape[1]))
    for start in range(0, len(inputs), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        hidden = inputs[rows].astype(float) @ w
        hidden += b.ravel()
        by_network = hidden.clip(0, np.inf, out=hidden).reshape(-1, *b.shape).swapaxes(0, 1)
        mean[rows] = (by_network @ v + c[:, None]).mean(0)
    # Of two classes, scikit-learn scores only the second.
    return np.hstack([np.zeros_like(mean), mean]) if mean.shape[1] == 1 else mean


def normalize_logits(logits: FloatArray) -> FloatArray:
    """Return the log softmax of each row of `logits`, without the import time of scipy.special."""
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


@propagate_interrupts()
def fit_network(
    inputs: Inputs,
    targets: IntArray,
    classes: int,
    *,
    hidden_size: int,
    penalty: float,
    seed: int,
    start: Network | None,
) -> Network:
    """Train a network. A warm start from `start` uses a lower learning rate."""
    from sklearn.neural_network import MLPClassifier

    if not len(inputs):
        outputs = classes if classes > 2 else 1
        shapes = [
            (inputs.shape[1], hidden_size),
            (hidden_size, outputs),
            (hidden_size,),
            (outputs,),
        ]
        return start or [np.zeros(shape, np.float32) for shape in shapes]
    batch = min(BATCH_SIZE, len(inputs))
    model = MLPClassifier(
        (hidden_size,),
        alpha=penalty * batch / BATCH_SIZE,
        batch_size=batch,
        learning_rate_init=3e-4 if start else 2e-3,
        random_state=np.random.RandomState(seed),
    )
    if not start:  # tile small inputs to amortize the overhead of partial_fit
        copies = max(1, MIN_UPDATE_COUNT * batch // (EPOCHS * len(inputs)))
        inputs, targets = np.tile(inputs, (copies, 1)), np.tile(targets, copies)
    model.partial_fit(inputs, targets, classes=range(max(classes, 2)))
    if start:
        for values, old in zip(model.coefs_ + model.intercepts_, start, strict=True):
            values[:] = old
    snapshots = []
    for epoch in range(1, EPOCHS):
        model.partial_fit(inputs, targets)
        if epoch >= EPOCHS * 3 // 4:  # weight averaging over the final epochs
            snapshots.append([values.copy() for values in model.coefs_ + model.intercepts_])
    return [np.mean(values, 0) for values in zip(*snapshots, strict=True)]
