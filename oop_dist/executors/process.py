"""One supervised worker process.

It is a fresh interpreter, not a `multiprocessing` child: those run the user's script again, and Dask's workers may
not have any.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection

from oop_dist.errors import WorkerLostError
from oop_dist.executors import task

_MAIN = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:];"
    "from oop_dist.executors.process import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)


class WorkerProcess:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | task.ONE_THREAD,
            )
        self._connection = Connection(ours.detach())
        self._key = ""

    def perform(self, key: str, job: bytes, call: bytes) -> bytes:
        try:
            self._connection.send((key, None if key == self._key else job, call))
            self._key = key
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            code = self._process.wait()
            reason = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerLostError(f"the worker process died ({reason})") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    connection, job = Connection(descriptor), b""
    try:
        while True:
            key, new_job, call = connection.recv()
            job = new_job or job
            connection.send_bytes(task.perform(key, job, call))
    except (EOFError, OSError):
        os._exit(0)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
