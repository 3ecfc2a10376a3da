"""MAP solvers."""

from mlnqa.utils.registry import Registry

SOLVERS = Registry(
    "solver",
    {
        "auto": "mlnqa.infer.solvers.auto:AutoSolver",
        "cpsat": "mlnqa.infer.solvers.cpsat:CpSatSolver",
    },
)
