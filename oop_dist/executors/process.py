"""One supervised worker process.

It is a fresh interpreter, not a `multiprocessing` child: those run the user's script again, and Dask's workers are
not allowed to start them.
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
from oop_dist.executors import task, watchdog
from oop_dist.executors.worker_settings import ONE_THREAD

_MAIN = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:];"
    "from oop_dist.executors.process import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)


_TICK = 0.1


class TimedOutError(WorkerLostError):
    """A supervised process passed its time limit, and was killed."""


class WorkerProcess:
    """A child that performs calls.

    Args:
        supervised: this process enforces the child's `exit_after` limits, not counting time while either is suspended.
    """

    def __init__(self, supervised: bool = False) -> None:
        self._supervised = supervised
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD,
            )
        self._connection = Connection(ours.detach())
        self._key = ""

    def perform(self, key: str, job: bytes, call: bytes) -> bytes:
        try:
            self._connection.send((key, None if key == self._key else job, call, self._supervised))
            self._key = key
            while not isinstance(reply := self._connection.recv(), bytes):
                if reply is not None:
                    self._wait_for_message(reply)
            return reply
        except (EOFError, OSError):
            code = self._process.wait()
            reason = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerLostError(f"the worker process died ({reason})") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _wait_for_message(self, limit: float) -> None:
        """Wait for the child's next message. After `limit` seconds, kill the child and raise `TimedOutError`."""
        import psutil

        spent, last = 0.0, time.monotonic()
        while not self._connection.poll(_TICK):
            now = time.monotonic()
            if psutil.Process(self._process.pid).status() != psutil.STATUS_STOPPED:
                spent += min(now - last, 2 * _TICK)  # A longer tick means that this process was suspended.
            last = now
            if spent > limit:
                self.kill()
                raise TimedOutError(f"no result after {limit:.0f} s")


def serve(descriptor: int, parent: int) -> None:
    """The child's main loop: perform the calls that arrive on the socket `descriptor`."""
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    connection, job = Connection(descriptor), b""
    try:
        while True:
            key, new_job, call, supervised = connection.recv()
            watchdog.supervisor = connection.send if supervised else None
            job = new_job or job
            connection.send(task.perform(key, job, call))
    except (EOFError, OSError):
        os._exit(0)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
