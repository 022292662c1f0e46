"""Workers on this machine."""

import queue
import threading
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from oop_dist.errors import WorkerLostError
from oop_dist.executors import machine, task
from oop_dist.executors.process import WorkerProcess


class LocalExecutor:
    """Processes that start when they are needed and are replaced when they die."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers or machine.default_workers()
        self._supervisors = ThreadPoolExecutor(self._workers)
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        self._started: list[WorkerProcess] = []
        self._lock = threading.Lock()
        self._closed = False

    def slots(self) -> int:
        return self._workers

    def broadcast(self, job: bytes) -> bytes:
        return job

    def submit(self, key: str, job: bytes, call: bytes) -> Future[bytes]:
        return self._supervisors.submit(self._perform, key, job, call)

    def cancel(self, futures: Collection[Future[bytes]]) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._started:
                process.kill()
        self._supervisors.shutdown(cancel_futures=True)

    def _perform(self, key: str, job: bytes, call: bytes) -> bytes:
        with self._lock:
            if self._closed:
                raise WorkerLostError("the job was stopped")
            if self._idle.empty():
                self._started.append(process := WorkerProcess())
            else:
                process = self._idle.get()
        try:
            reply = process.perform(key, job, call)
        except WorkerLostError:
            with self._lock:
                self._started.remove(process)
            raise
        self._idle.put(process)
        return reply


class InlineExecutor:
    def slots(self) -> int:
        return 1

    def broadcast(self, job: bytes) -> bytes:
        return job

    def submit(self, key: str, job: bytes, call: bytes) -> Future[bytes]:
        future: Future[bytes] = Future()
        future.set_result(task.perform(key, job, call))
        return future

    def cancel(self, futures: Collection[Future[bytes]]) -> None:
        pass

    def close(self) -> None:
        pass
