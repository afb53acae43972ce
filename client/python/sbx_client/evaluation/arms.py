"""An arm is one task put to the model in one way. It has a folder of its own, in the shape of llm-in-sandbox's."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import hidden_tests
from .problems import SANDBOX_COLUMNS, Problem
from .runner import RESULTS, Job, Runner, episode_folder, run_tests
from .settings import agent_flags
from .storage import Json, digest, drop_lines, read_json, read_lines, write_json
from .tasks import Task
from .text import say

PLAIN, SANDBOX, IN_PROMPT = "plain", "sandbox", "sandbox_prompt"
FOLDER_SUFFIXES = {PLAIN: "vanillaLLM", SANDBOX: "LLMinSandbox", IN_PROMPT: "LLMinSandbox_prompt"}
STATE = "arm.json"


def ways(task: Task, settings: Json) -> list[str]:
    has_documents = any(problem.files or "input_dir" in problem.values for problem in task.problems)
    placement = settings["documents"] if has_documents else "files"
    in_sandbox = {"files": [SANDBOX], "prompt": [IN_PROMPT], "both": [SANDBOX, IN_PROMPT]}[placement]
    return {"llm": [PLAIN], "llm-in-sandbox": in_sandbox, "both": [PLAIN, *in_sandbox]}[settings["mode"]]


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _inline(problem: Problem) -> str:
    return _joined(*(f'<document name="{name}">\n{text}\n</document>' for name, text in problem.documents().items()))


@dataclass
class Arm:
    task: Task
    way: str
    folder: Path
    settings: Json
    tester: Callable[[Job, Path, Iterator[Json]], None] = run_tests

    def __post_init__(self) -> None:
        rows = [self._row(problem) for problem in self.task.problems]
        self.job = Job(
            rows=rows,
            mode="llm" if self.way == PLAIN else "llm-in-sandbox",
            flags=agent_flags(self.settings),
            workers=self.settings["num_workers"],
            socket=self.settings.get("socket"),
            prompts={} if self.way == PLAIN else self.task.prompts,
            environment={
                "LLM_API_KEY": self.settings.get("api_key", ""),
                "LLM_BASE_URL": self.settings.get("llm_base_url", ""),
            },
            tests={
                problem.id: hidden_tests.describe(problem, self.task.prompts, self.settings)
                for problem in self.task.problems
                if self.task.scorer.tested
            },
            keep_snapshots=self.settings["keep_snapshots"],
        )
        self.asked = {
            row["id"]: digest(row["problem_statement"], problem.question, row.get("profile"), self.job.prompts)
            for row, problem in zip(rows, self.task.problems, strict=True)
        }

    def _plain_prompt(self, problem: Problem) -> str:
        if not self.task.create_prompt:
            file = problem.values.get("answer_file")
            hint = (
                f"End your reply with the whole of {file} in one code block." if file else self.task.scorer.plain_hint
            )
            return _joined(_inline(problem), problem.statement, hint)
        try:
            prompt = self.task.create_prompt(dict(problem.values))
        except Exception as error:
            raise problem.row.error(f"create_prompt failed on this row: {type(error).__name__}: {error}") from error
        if not isinstance(prompt, str) or not prompt.strip():
            raise problem.row.error("create_prompt gave no text for this row")
        return prompt

    def _row(self, problem: Problem) -> Json:
        """Built from named columns only, so that neither the right answer nor the tests can reach the sandbox."""
        if self.way == PLAIN:
            return {"id": problem.id, "problem_statement": self._plain_prompt(problem)}
        hint = "" if "instance_prompt" in self.task.prompts else self.task.scorer.sandbox_hint
        documents = _inline(problem) if self.way == IN_PROMPT else ""
        row: Json = {"id": problem.id, "problem_statement": _joined(documents, problem.statement, hint)}
        columns = SANDBOX_COLUMNS if self.way == IN_PROMPT else (*SANDBOX_COLUMNS, "input_files", "input_dir")
        row |= {name: problem.values[name] for name in columns if name in problem.values}
        return row | ({"snapshot_s": hidden_tests.SNAPSHOT_SECONDS} if self.task.scorer.tested else {})

    def documents_withheld(self) -> bool:
        """Whether the task's own plain prompt leaves out input that the sandbox has."""
        if self.way != PLAIN or not self.task.create_prompt:
            return False
        pairs = zip(self.task.problems, self.job.rows, strict=True)
        return any(
            text.strip()[:80] not in row["problem_statement"] for each, row in pairs for text in each.files.values()
        )

    def state(self) -> Json:
        """`asked` is a digest of what each id was asked; `episodes` were run in `seconds`."""
        return {"asked": {}, "episodes": 0, "seconds": 0.0} | read_json(self.folder / STATE)

    def _finished(self) -> set[str]:
        return {line["id"] for line in read_lines(self.folder / RESULTS) if line["stop_reason"] != "error"}

    def _forget_stale(self, state: Json) -> None:
        def stale(line: Json) -> bool:
            name = line["id"]
            if name in self.asked and state["asked"].get(name) != self.asked[name]:
                return True
            test = self.job.tests.get(name)
            return bool(test and hidden_tests.verdict(episode_folder(self.folder, name), test).get("gone"))

        if count := drop_lines(self.folder / RESULTS, stale):
            say(f"{count} episodes are done again: their problems have changed, or their sandboxes were never tested.")
        for name in set(self.job.tests) - self._finished():
            (episode_folder(self.folder, name) / hidden_tests.VERDICT).unlink(missing_ok=True)

    def run(self, runner: Runner) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        state = self.state()
        self._forget_stale(state)
        state["asked"] |= self.asked
        write_json(self.folder / STATE, state)
        before = self._finished()
        if before >= set(self.asked):
            return
        start = time.monotonic()
        try:
            runner(self.job, self.folder)
        finally:
            state["seconds"] += time.monotonic() - start
            state["episodes"] += len(self._finished() - before)
            write_json(self.folder / STATE, state)
