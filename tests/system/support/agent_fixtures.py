"""Fixtures for the tests of sbx-agent. Every model's address that they give is on loopback."""

import contextlib
import sys
from pathlib import Path

import pytest

from .agent import Run, run_arguments
from .evaluation import Evaluation
from .model_server import ModelServer
from .programs import Program


@pytest.fixture
def model():
    """model(*script, kind=, faults=) starts a scripted server."""
    with contextlib.ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(contextlib.closing(ModelServer(*script, **options)))


@pytest.fixture
def run(sbx_agent, scratch):
    """run(server, *flags) runs a task to its end. Later flags override the usual ones."""

    def run_task(server, *flags, **options):
        return Run(sbx_agent(*run_arguments(server, *flags), **options), scratch / "output")

    return run_task


@pytest.fixture
def sbx_eval(daemon, prefix, scratch):
    with contextlib.closing(Program(Path(sys.executable), scratch, daemon.socket)) as python:
        yield Evaluation(python, scratch, prefix)
