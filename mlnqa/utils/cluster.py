"""Running tasks on a Dask cluster, with the client's resource files and predicate modules."""

import asyncio
import logging
import os
import pickle
import shutil
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle

from mlnqa.errors import MlnqaError, UsageError, format_extra_hint
from mlnqa.utils.dependencies import hash_files, list_files, list_helper_modules
from mlnqa.utils.pickling import dumps
from mlnqa.utils.worker_pool import Pool, run_task

try:
    from distributed import Client, KilledWorker, Security, rpc
except ImportError:
    raise UsageError("Dask is not installed", hint=format_extra_hint("dask")) from None

CONNECT_TIMEOUT = 10  # seconds
RESPONSE_TIMEOUT = 60
POLL_INTERVAL = 2
MAX_UPLOAD_SIZE = 256 << 20  # bytes per resource

_worker_lock = threading.RLock()
_task_resources: ContextVar[dict[str, _Resource]] = ContextVar("task_resources")


@contextmanager
def open_cluster(function: Callable[[Any], Any], address: str) -> Iterator[Pool]:
    """Connect to the scheduler at `address`, and yield a pool that applies `function`."""
    with ExitStack() as stack:
        for name in ("distributed", "distributed.client"):  # they log each connection error
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        # Dask advises scattering large data, but scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        client = _connect(address)
        stack.callback(_close_client, client)
        cluster = _Cluster(client, address, function)
        try:
            yield Pool(cluster.submit_task, cluster.wait_for_result, cluster.count_threads() or 2)
        except ModuleNotFoundError as error:
            hint = "install mlnqa, and whatever your predicates import, on every worker"
            raise UsageError(f"a Dask worker has no module {error.name}", hint=hint) from error


def _connect(address: str) -> Any:
    async def get_server_type() -> str:
        arguments = Security().get_connection_args("client")
        async with rpc(address, timeout=CONNECT_TIMEOUT, connection_args=arguments) as server:
            return (await asyncio.wait_for(server.identity(), CONNECT_TIMEOUT))["type"]

    try:
        # Client's timeout does not cover the handshake, which an HTTP port never answers.
        with ThreadPoolExecutor(1) as executor:  # the caller's thread may have an event loop
            server_type = executor.submit(asyncio.run, get_server_type()).result()
        if server_type == "Scheduler":
            return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        reason = f"the server is a Dask {server_type}"
    except Exception as error:  # another protocol's response can raise any exception
        reason = str(error) or f"no valid response in {CONNECT_TIMEOUT} s"
    hint = "use the address that `dask scheduler` prints after 'Scheduler at', not the dashboard's"
    raise UsageError(f"cannot reach a Dask scheduler at {address}: {reason}", hint=hint)


def _close_client(client: Any) -> None:
    with suppress(OSError, CancelledError):
        client.close(timeout=CONNECT_TIMEOUT)


class _Cluster:
    """The client's side of one run."""

    def __init__(self, client: Any, address: str, function: Callable[[Any], Any]) -> None:
        self.client, self.address = client, address
        self.resources: dict[str, Any] = {}  # a future of a _Resource for each absolute path
        self.has_workers = True
        self.function = self._submit(
            _Function, self._serialize_function(function), version("mlnqa")
        )

    def submit_task(self, item: Any) -> Any:
        data = dumps(item, self._upload_resource)
        return self._submit(_run_on_worker, self.function, dict(self.resources), data)

    def wait_for_result(self, future: Any) -> Any:
        with self._report_cluster_errors():
            while True:
                with suppress(TimeoutError):
                    return future.result(POLL_INTERVAL)
                self.count_threads()

    def count_threads(self) -> int:
        """Return the number of worker threads, and log a warning when it drops to 0."""
        with self._report_cluster_errors():
            workers = self.client.sync(
                self.client.scheduler.ncores, callback_timeout=RESPONSE_TIMEOUT
            )
        if self.has_workers and not workers:
            logging.getLogger("mlnqa").warning("waiting for a worker to join %s", self.address)
        self.has_workers = bool(workers)
        return sum(workers.values())

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._report_cluster_errors():
            return self.client.submit(function, *arguments, pure=False)

    @contextmanager
    def _report_cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise MlnqaError("one batch killed several Dask workers in turn") from error
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self.client.status != "running":
                raise MlnqaError(f"lost the Dask scheduler at {self.address}") from error
            raise

    def _serialize_function(self, function: Callable[[Any], Any]) -> bytes:
        """Include the predicates' helper modules, since a worker's copy of one may differ."""
        registered = cloudpickle.list_registry_pickle_by_value()
        with suppress(TypeError, pickle.PicklingError), ExitStack() as stack:
            for module in list_helper_modules():
                if module.__name__ not in registered:
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return dumps(function, self._upload_resource)
        return dumps(function, self._upload_resource)  # a helper has an unpicklable global

    def _upload_resource(self, value: Any) -> Any:
        """Replace each path in `value` with a reference that a worker resolves to a local path."""
        if type(value) in (list, tuple):
            return type(value)(map(self._upload_resource, value))
        if not isinstance(value, str | Path) or not (os.path.isfile(value) or os.path.isdir(value)):
            return value
        path = Path(os.path.abspath(value))
        if path == path.parent:  # "/" is a separator, not a resource directory
            return value
        if str(path) not in self.resources:
            try:
                resource = _Resource(path)
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
            self.resources[str(path)] = self._submit(pickle.loads, pickle.dumps(resource))
        return _PathReference(str(path), isinstance(value, Path))


class _PathReference:
    def __init__(self, client_path: str, as_path: bool) -> None:
        self.arguments = client_path, as_path

    def __reduce__(self) -> Any:
        return _resolve_path, self.arguments


def _resolve_path(client_path: str, as_path: bool) -> str | Path:
    path = _task_resources.get()[client_path].get_local_path()
    return path if as_path else str(path)


class _Resource:
    """A snapshot of a client's file or directory. Above MAX_UPLOAD_SIZE, only its checksum."""

    local_path: Path | None = None

    def __init__(self, path: Path) -> None:
        self.client_path, self.checksum = str(path), hash_files(path)
        files = list(list_files(path))
        self.contents: dict[str, bytes] | None = None
        if sum(file.stat().st_size for file in files) <= MAX_UPLOAD_SIZE:
            self.contents = {f.relative_to(path.parent).as_posix(): f.read_bytes() for f in files}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"local_path": None}  # Dask may copy this object to another machine

    def get_local_path(self) -> Path:
        with _worker_lock:
            self.local_path = self.local_path or self._materialize_files()
            return self.local_path

    def _materialize_files(self) -> Path:
        path = Path(self.client_path)
        with suppress(OSError):
            if path.exists() and hash_files(path) == self.checksum:
                return path
        if self.contents is None:
            raise UsageError(
                f"{path} is missing or different on a Dask worker",
                hint=f"copy a resource of over {MAX_UPLOAD_SIZE >> 20} MB to that path on each",
            )
        directory = Path(tempfile.mkdtemp(prefix="mlnqa-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        if not self.contents:
            (directory / path.name).mkdir()
        for name, data in self.contents.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(data)
        return directory / path.name


class _Function:
    """A pickled function, unpickled once per worker because it holds that worker's paths."""

    def __init__(self, data: bytes, client_version: str) -> None:
        self.data, self.client_version = data, client_version
        self.function: Any = None

    def __reduce__(self) -> Any:
        return _Function, (self.data, self.client_version)

    def load_function(self) -> Any:
        with _worker_lock:
            if self.function is None:
                if (worker_version := version("mlnqa")) != self.client_version:
                    raise UsageError(
                        f"a Dask worker has mlnqa {worker_version}, not {self.client_version}"
                    )
                self.function = pickle.loads(self.data)
            return self.function


def _run_on_worker(function: _Function, resources: dict[str, _Resource], item: bytes) -> Any:
    with _task_resources.set(resources):
        return run_task(function.load_function, item)
