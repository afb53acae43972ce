"""math-verify in a process of its own.

An answer such as 9^{9^{9^9}} can take any time and memory, and math-verify's own guard works in the main thread only
and goes by the clock, so that a busy machine would change scores. This one goes by CPU time.
"""

import atexit
import contextlib
import importlib
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import threading

CPU_SECONDS = 10
MEMORY_BYTES = 4 << 30


class MathChecker:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self._stop)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()

    def equal(self, answer: str, truth: str) -> bool:
        """Raises ImportError without math-verify, and OSError if it fails."""
        with self._lock:
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
                process_group=0,
            )
            assert process.stdin and process.stdout
            try:
                process.stdin.write(json.dumps([answer, truth]).encode() + b"\n")
                process.stdin.flush()
                reply = process.stdout.readline()
            except BaseException:
                self._stop()
                raise
            if not reply:
                status = process.wait()
                self._stop()
                if status == -signal.SIGPROF:
                    return False
                raise OSError(f"its process ended with status {status}")
        verdict = json.loads(reply)
        if isinstance(verdict, str):
            raise ImportError(verdict)
        return bool(verdict)


def _compare(answer: str, truth: str) -> bool:
    library = importlib.import_module("math_verify")
    latex, plain = library.LatexExtractionConfig(), library.ExprExtractionConfig()
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    right = library.parse(f"\\boxed{{{truth}}}", [latex], parsing_timeout=None)
    given = library.parse(f"\\boxed{{{answer}}}", [plain, latex], parsing_timeout=None)
    return bool(library.verify(right, given, timeout_seconds=None))


def _serve() -> None:
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            verdict: bool | str = _compare(*json.loads(line))
        except ImportError as error:
            verdict = str(error)
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
