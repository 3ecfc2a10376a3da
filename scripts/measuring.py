"""Time and peak memory, for the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    output: str


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def measure_cpu_time(function, *arguments):
    """Return the CPU seconds of this process during a call, and its result."""
    start_time = time.process_time()
    result = function(*arguments)
    return time.process_time() - start_time, result


# A child's peak memory counts its parent's at the fork, so a small process starts the real one.
_LAUNCH = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.call(sys.argv[2:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
open(sys.argv[1], "w").write(f"{time.perf_counter() - start_time} {peak}")
sys.exit(status)
"""


def run(*command):
    """A whole process on one thread."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.NamedTemporaryFile("r") as measurements:
        launch = [sys.executable, "-c", _LAUNCH, measurements.name, *map(str, command)]
        output = subprocess.check_output(launch, env=environment, text=True)
        return Run(*map(float, measurements.read().split()), output)


def run_mlnqa(*arguments):
    return run(Path(sys.executable).with_name("mlnqa"), *arguments)
