"""Processes that start at once, as they are forked from one that has imported the libraries already."""

import multiprocessing
import os
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from orthoneg.cli import main

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["orthoneg.bench.runner", "orthoneg.generate.runner"])


def redirected(folder, environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY), descriptor)
    function(*arguments)


class Child:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def printed(self, stream="out"):
        return (self.folder / stream).read_text()

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.process.is_alive(), self.printed("err")
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def end(self, signal=None, timeout=300):
        """Its status, or None if it outlasts `timeout`."""
        if signal:
            os.kill(self.process.pid, signal)
        self.process.join(timeout)
        return self.process.exitcode


@contextmanager
def forked(function, *arguments):
    with TemporaryDirectory() as name:
        for stream in ("out", "err"):
            Path(name, stream).touch()
        process = SERVER.Process(target=redirected, args=(Path(name), dict(os.environ), function, arguments))
        process.start()
        try:
            yield Child(process, Path(name))
        finally:
            process.kill()
            process.join()


def command(*arguments):
    return forked(main, [str(argument) for argument in arguments])
