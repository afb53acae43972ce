"""One split of a task, loaded, put to the model and scored by sbx-eval's own code."""

import functools
from pathlib import Path

from .._connection import Json
from ..evaluation import grading, tasks
from ..evaluation.arms import PLAIN, SANDBOX, Arm
from ..evaluation.storage import digest
from ..scoring import MissingChecker, ScoringError
from .errors import RlError
from .group import Row


class Task:
    """Its rows are those that sbx-agent would get: they hold no right answer."""

    def __init__(self, path: Path, split: str) -> None:
        if not path.exists():
            raise RlError(f"there is no task {path}; `sbx-rl prepare` makes one")
        settings = {"split": split, "repeats": 1, "num_workers": 1, "keep_snapshots": False}
        task = tasks.load(str(path.absolute()), settings)
        if task.scorer.judged or task.scorer.tested:
            raise RlError(f"{path} is scored by a judge or by hidden tests, which sbx-rl does not run")
        self._arm = Arm(task, SANDBOX, Path(), settings)
        self._problems = {problem.id: problem for problem in task.problems}
        self.rows = self._arm.job.rows
        self.prompts = task.prompts
        if reason := grading.missing_checker(self._arm):
            raise MissingChecker(reason)

    @functools.cached_property
    def plain_rows(self) -> list[Json]:
        """With the documents in the problem."""
        return Arm(self._arm.task, PLAIN, Path(), self._arm.settings).job.rows

    @property
    def digest(self) -> str:
        return digest(self._arm.asked, [problem.truth for problem in self._problems.values()])

    def score(self, answer: str, row: Row) -> float:
        outcome = grading.try_scorer(self._arm, self._problems[row["id"]], answer, {}, [])
        if "score" not in outcome:
            raise (MissingChecker if outcome["status"] == "missing_checker" else ScoringError)(outcome["reason"])
        return float(outcome["score"])
