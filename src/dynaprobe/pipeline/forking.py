"""Runs scripts in forks of processes that have done their imports, which take longer than most jobs do."""

import atexit
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, Self

from dynaprobe.core.machine import has_gpu_driver
from dynaprobe.pipeline.fork_server import MAX_MESSAGE_BYTES, THREAD_VARIABLES, ScriptRequest, ScriptResult

# Jobs without torch, jobs that load a checkpoint, and jobs that load a user's model have separate servers. The
# first then never wait for torch, and a user's code sees its libraries as they are imported anywhere else.
type ServerKind = Literal["base", "checkpoint", "user"]

# A run later quotes `sys.executable` for the shell.
PYTHON = sys.executable


def can_fork(may_use_gpu: bool) -> bool:
    """CUDA cannot be used in a fork once an import has initialized it."""
    return sys.platform == "linux" and not (may_use_gpu and has_gpu_driver())


class ForkServer:
    """The connection to a server process. Only `run_script` waits for the server."""

    def __init__(self, requests: socket.socket) -> None:
        self.requests = requests

    @classmethod
    def start(cls) -> Self:
        """Start a server, which ends with this process."""
        requests, remote_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with remote_end:
            process = subprocess.Popen(
                [PYTHON, "-P", "-m", ScriptRequest.__module__, str(remote_end.fileno())],
                pass_fds=[remote_end.fileno()],
                # A fork has none of its parent's threads, so no thread pool may exist yet.
                env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
            )
        atexit.register(process.wait)
        atexit.register(process.terminate)
        return cls(requests)

    def fork(self, *, defers_imports: bool) -> Self:
        """Return a copy of the server. If it `defers_imports`, the model packages load only what is used."""
        requests, remote_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with remote_end, suppress(ConnectionError):
            self._send_request(["fork", defers_imports], [remote_end.fileno()])
        return type(self)(requests)

    def preload(self, modules: Iterable[str]) -> None:
        """Have the server import `modules` in this order, while no script waits for it."""
        with suppress(ConnectionError):
            self._send_request(["preload", list(modules)])

    def run_script(
        self, script: str, modules: Iterable[str], thread_count: int, temporary_directory: str
    ) -> ScriptResult | None:
        """Run `script` once the server has imported `modules`. Return None if the server had already exited."""
        request = ScriptRequest(
            script=script,
            modules=list(modules),
            thread_count=thread_count,
            directory=str(Path.cwd()),
            environment=os.environ | {"TMPDIR": temporary_directory},
        )
        local_end, remote_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with local_end:
            with remote_end:
                try:
                    self._send_request(["run", request], [remote_end.fileno()])
                except ConnectionError:
                    return None
            reply = local_end.recv(MAX_MESSAGE_BYTES)
        # A request that the server received and dropped, as on Ctrl-C, has failed.
        return json.loads(reply) if reply else ScriptResult(status=1, cpu_seconds=0, peak_kibibytes=0)

    def _send_request(self, request: list[object], descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self.requests, [json.dumps(request).encode()], descriptors)


@cache
def ensure_server(kind: ServerKind) -> ForkServer:
    """Return this process's server of this `kind`, which starts on first use."""
    if kind == "base":
        return ForkServer.start()
    return ensure_server("base").fork(defers_imports=kind == "checkpoint")
