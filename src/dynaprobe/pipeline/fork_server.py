"""The process that imports modules once, and forks for each script. `forking` is its client.

The fork server of multiprocessing is unsuitable: it reruns the parent's main script, and imports from the
working directory.
"""

import gc
import json
import logging
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn, TypedDict

from dynaprobe.models.quiet import preserve_logging
from dynaprobe.pipeline.code_changes import record_imports
from dynaprobe.pipeline.deferred_imports import MODEL_PACKAGES, defer_imports
from dynaprobe.pipeline.supervision import EXIT_HOOKS
lazy from dynaprobe.pipeline.job import get_package_versions

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
MAX_MESSAGE_BYTES = 1 << 20
# Every script imports these.
COMMON_MODULES = (
    "dynaprobe.core.store",
    "dynaprobe.pipeline.job",
    "dynaprobe.core.progress",
    "snakemake.iocontainers",
    "snakemake.logging",
)
# A server also imports a module of these packages once `MIN_REPORTS` of its jobs had to import it themselves.
# Other packages may be unsafe to fork, or may have another version in a model's environment.
SHAREABLE_PACKAGES = {
    *("dynaprobe", "numpy", "scipy", "pandas", "xarray", "sklearn", "statsmodels"),
    *("matplotlib", "fontTools", "PIL", "torch", "transformers", "huggingface_hub"),
}
ADAPTER_PACKAGE = "dynaprobe.models.families."
MIN_REPORTS = 2


class ScriptRequest(TypedDict):
    """A script to run. It is sent with the descriptor of a socket for the reply.

    Attributes:
        modules: The server imports these before it forks.
    """

    script: str
    modules: list[str]
    thread_count: int
    directory: str
    environment: dict[str, str]


class ScriptResult(TypedDict):
    """The exit status of a script, which is negative for a signal, and the resources that its process used."""

    status: int
    cpu_seconds: float
    peak_kibibytes: int


class Server:
    """Serves the requests on one socket until the client closes it."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._reports, self._report_sender = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._report_counts: Counter[str] = Counter()
        self._queued_modules: deque[str] = deque()
        self._child_servers: set[int] = set()

    def serve(self) -> NoReturn:
        """Handle requests in order. While there are none, import the queued modules."""
        signal.signal(signal.SIGTERM, self._exit)
        while True:
            self._reap_children()
            timeout = 0 if self._queued_modules else None
            readable = select.select([self._requests, self._reports], [], [], timeout)[0]
            if self._reports in readable:
                self._receive_report()
            elif readable:
                self._handle_request()
            else:
                import_modules([self._queued_modules.popleft()])

    def _handle_request(self) -> None:
        try:
            message, descriptors, *_ = socket.recv_fds(self._requests, MAX_MESSAGE_BYTES, 1)
        except ConnectionError:
            self._exit()
        match json.loads(message or "null"):
            case ["preload", modules]:
                self._queued_modules += modules
            case ["fork", defers_imports]:
                if not (pid := os.fork()):
                    self._requests.close()
                    if defers_imports:
                        defer_imports(*MODEL_PACKAGES)
                    Server(socket.socket(fileno=descriptors[0])).serve()
                self._child_servers.add(pid)
            case ["run", request]:
                get_package_versions()
                import_modules(request["modules"])
                if not os.fork():
                    self._requests.close()
                    self._supervise_script(request, descriptors[0])
            case _:
                self._exit()
        for descriptor in descriptors:
            os.close(descriptor)

    def _receive_report(self) -> None:
        modules = json.loads(self._reports.recv(MAX_MESSAGE_BYTES))
        self._report_counts.update(modules)
        import_modules(module for module in modules if self._report_counts[module] == MIN_REPORTS)

    def _send_report(self, inherited_modules: set[str]) -> None:
        modules = [
            name
            for name in list(sys.modules)
            if name not in inherited_modules
            and name.partition(".")[0] in SHAREABLE_PACKAGES
            and not name.startswith(ADAPTER_PACKAGE)
        ]
        with suppress(OSError):
            self._report_sender.send(json.dumps(modules).encode(), socket.MSG_DONTWAIT)

    def _supervise_script(self, request: ScriptRequest, reply: int) -> NoReturn:
        """Only a parent learns that a process was killed, so each job has a separate parent."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if not (pid := os.fork()):
            os.close(reply)
            inherited_modules = set(sys.modules)
            EXIT_HOOKS.append(lambda: self._send_report(inherited_modules))
            _execute_script(request)
        _, status, usage = os.wait4(pid, 0)
        result = ScriptResult(
            status=os.waitstatus_to_exitcode(status),
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            peak_kibibytes=usage.ru_maxrss,
        )
        with suppress(ConnectionError):
            os.write(reply, json.dumps(result).encode())
        os._exit(0)

    def _reap_children(self) -> None:
        """A child counts in the run's processor time and memory only once it has been waited for."""
        with suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                self._child_servers.discard(pid)

    def _exit(self, *_: object) -> NoReturn:
        self._reap_children()
        for pid in self._child_servers:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGTERM)
                os.waitpid(pid, 0)
        os._exit(0)


def import_modules(modules: Iterable[str]) -> None:
    for module in modules:
        # A job that needs the module gets the same error, and reports it.
        with suppress(Exception), preserve_logging():
            import_module(module)
    record_imports()


def _execute_script(request: ScriptRequest) -> NoReturn:
    """A job's script exits its process itself, so it returns here only after a failure."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A collection would write to the inherited objects, and so copy their pages.
        gc.freeze()
        gc.enable()
        os.chdir(request["directory"])
        thread_count = request["thread_count"]
        os.environ.update(request["environment"] | dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
        tempfile.tempdir, sys.argv = os.environ["TMPDIR"], [request["script"]]
        if random := sys.modules.get("numpy.random"):
            random.seed()
        if thread_count > 1:
            import_module("threadpoolctl").threadpool_limits(thread_count)
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(thread_count)
        runpy.run_path(request["script"], run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    logging.disable(logging.INFO)
    import_modules(COMMON_MODULES)
    Server(socket.socket(fileno=int(sys.argv[1]))).serve()


if __name__ == "__main__":
    main()
