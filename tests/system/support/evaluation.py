"""Runs sbx-eval as a user would, against the shared daemon and a scripted model."""

import json
import os
import re
from pathlib import Path

from .model_server import Reply, answer

PACKAGE_FOLDER = Path(__file__).parents[3] / "client/python"


class Evaluation:
    """Call it with a command's words. With `bare`, no package but ours can be imported."""

    def __init__(self, python, folder, prefix):
        self.python, self.folder = python, folder
        self.environment = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "PYTHONPATH": str(PACKAGE_FOLDER)}
        self.environment |= {"PYTHONDONTWRITEBYTECODE": "1", "HF_HUB_OFFLINE": "1"}

    def __call__(self, *words, status=0, bare=False, env=None, **options):
        words = ["-S"] * bare + ["-m", "sbx_client.evaluation", *words]
        done = self.python(*words, env=self.environment | (env or {}), **options)
        assert done.returncode == status and "Traceback" not in done.stderr, f"{done.stdout}\n{done.stderr[-4000:]}"
        return done

    def start(self, *words, **options):
        return self.python.start("-m", "sbx_client.evaluation", *words, env=self.environment, **options)

    def words(self, server, task, *flags, name="run"):
        return [
            "run",
            "--task",
            task,
            "--run_dir",
            name,
            "--image",
            "minimal",
            *server.flags,
            "--max_retries",
            0,
            *flags,
        ]

    def run(self, server, task, *flags, name="run", **options):
        """Returns the report."""
        self.last = self(*self.words(server, task, *flags, name=name), **options)
        return self.json(f"{name}/report.json")

    def write(self, name, content):
        """A list becomes JSON Lines."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content))
        return name

    def squares(self, count, name="squares.jsonl"):
        rows = [{"id": n, "problem_statement": f"Square the number {n}.", "ground_truth": n * n} for n in range(count)]
        return self.write(name, rows)

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def scores(self, arm="run"):
        """Each id's score, or why it has none."""
        records = self.lines(f"{arm}/scores.jsonl")
        return {each["id"]: each["status"] if each["score"] is None else each["score"] for each in records}


def in_sandbox(request):
    return "tools" in request.body


def number_in(request):
    return int(re.search(r"number (\d+)", request.task)[1])


def answering(choose):
    """A script that gives choose(request) as its answer, in either mode. Anything but text is sent as it is."""

    def reply(request):
        text = choose(request)
        if not isinstance(text, str):
            return text
        return answer(text) if in_sandbox(request) else Reply(text=text)

    return reply
