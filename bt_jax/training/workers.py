"""Independent tasks in worker processes, each on its own share of the CPU's cores.

Tasks return nothing, because their results go to the store. A worker reads pickles on stdin, and
answers on stdout. It ends when stdin does, so none outlives a run that was killed.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from bt_jax import host, progress
from bt_jax.errors import UserError
from bt_jax.training.loop import TERMINATED, saving_on_sigterm

# Ctrl-C reaches every process of the terminal, and only the first should answer it.
PROGRAM = f"""
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
from {__name__} import serve; serve()
"""
THREAD_VARIABLES = "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"  # the first is XLA's
POLL_SECONDS = 0.2


class Task(NamedTuple):
    call: Callable[[], object]
    after: frozenset[str] = frozenset()  # the names of tasks that must end first
    prefix: str = ""  # for its progress, to tell it from tasks that are like it


def pickles(stream: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the writer has ended
        while True:
            yield pickle.load(stream)


def send(stream: IO[bytes], message: Any) -> None:
    with contextlib.suppress(BrokenPipeError):  # the reader's end is noticed by `pickles`
        stream.write(pickle.dumps(message))
        stream.flush()


def serve() -> None:
    """A worker's whole life."""
    host.keep_freed_memory()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's network prints must not get among the answers
    progress.relay = lambda *message: send(answers, message)
    requests: queue.SimpleQueue = queue.SimpleQueue()

    def listen() -> None:
        try:
            for request in pickles(os.fdopen(0, "rb")):
                requests.put(request)
        except Exception:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        prepare, tasks = requests.get()
        if prepare:
            prepare()
        while True:
            tasks[name := requests.get()].call()
            send(answers, ("done", name))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        send(answers, ("failed", error))


@contextlib.contextmanager
def started(number: int, count: int, answers: queue.SimpleQueue) -> Iterator[subprocess.Popen]:
    """Worker `number` of `count`. Its answers go into the queue, with that number in front."""
    threads = str(max(host.usable_cores() // count, 1))
    variables = dict.fromkeys(THREAD_VARIABLES, threads) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command, pipe = [sys.executable, "-P", "-c", PROGRAM], subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | variables)

    def listen() -> None:
        assert process.stdout is not None
        try:
            for answer in pickles(process.stdout):
                answers.put((number, *answer))
        finally:
            answers.put((number, "ended", process.wait()))

    try:
        host.pin(process.pid, number, count)
        threading.Thread(target=listen, daemon=True).start()
        yield process
    finally:
        process.kill()
        process.wait()


def work_through(tasks: dict[str, Task], count: int, prepare: Callable[[], object] | None) -> None:
    """Run the tasks in `count` workers, the earliest that is ready first.

    Each worker first calls `prepare`. An error in one task ends them all, and is raised here.
    """
    answers: queue.SimpleQueue = queue.SimpleQueue()
    waiting, unfinished = dict(tasks), set(tasks)
    prefixes = dict.fromkeys(range(count), "")
    idle = list(range(min(count, len(tasks))))
    with saving_on_sigterm(), contextlib.ExitStack() as stack:
        workers: list[Any] = [stack.enter_context(started(n, count, answers)) for n in idle]
        board = stack.enter_context(contextlib.closing(progress.Board(len(tasks), len(workers))))
        for worker in workers:
            send(worker.stdin, (prepare, tasks))
        while unfinished and not TERMINATED.is_set():
            ready = [name for name, task in waiting.items() if not task.after & unfinished]
            for name in ready[: len(idle)]:
                send(workers[number := idle.pop()].stdin, name)
                prefixes[number] = waiting.pop(name).prefix
            try:
                number, kind, content = answers.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if kind == "say":
                progress.say(prefixes[number] + content)
            elif kind == "bar":
                board.show(number, content and prefixes[number] + content)
            elif kind == "done":
                unfinished.remove(content)
                idle.append(number)
                board.advance()
            elif kind == "failed":
                raise content
            elif content in (-signal.SIGTERM, 128 + signal.SIGTERM):  # Slurm signals every process
                TERMINATED.set()
            else:
                raise UserError(
                    f"A worker ended with status {content}, perhaps for lack of memory. "
                    f"The same command with --workers={count // 2} goes on from here."
                )
        if TERMINATED.is_set():
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.wait()  # while it saves a checkpoint
