"""Scores an arm's episodes, and writes scores.jsonl for the report and the three outputs of llm-in-sandbox.

Each problem gets one record. Its `status` is "scored", or says why its `score` is null.
"""

import contextlib
import json
import sys
from collections.abc import Iterator

from .. import capabilities
from ..scoring import MissingChecker, ScoringError
from . import hidden_tests, judge
from .arms import PLAIN, Arm
from .problems import Problem
from .runner import RESULTS, episode_folder
from .scorers import Attempt
from .settings import to_save
from .storage import Json, file_name, read_lines, replacing, write_json, write_lines
from .text import printable

SCORES = "scores.jsonl"
UNSCORED = {
    "not_run": "not run",
    "error": "infrastructure error",
    "missing_checker": "missing checker",
    "checker_error": "checker failed",
    "too_long": "prompt too long",
}
EXCERPT_CHARACTERS = 300
MOST_CHARACTERS_A_TOKEN = 12
_COPIED = ("stop_reason", "image", "image_digest", "profile", "cost", "model_time", "tool_time")
_TOKENS = ("prompt_tokens", "cached_tokens", "generated_tokens", "environment_tokens")


def _is_refusal(step: Json) -> bool:
    return bool(step["metadata"].get("error") == "denied" or "[network: " in step["observation"])


def _measure(episode: Json, plain: bool) -> Json:
    steps = episode["steps"]
    found = {name: episode[name] for name in (*_COPIED, *_TOKENS) if name in episode}
    # The conversation counted once, as the paper does; prompt_tokens counts it again at every turn.
    first_prompt = steps[0]["metadata"].get("prompt_tokens", 0) if steps else 0
    found["tokens"] = first_prompt + episode["generated_tokens"] + episode["environment_tokens"]
    found["turns"] = episode["turns"]
    if not plain:
        turns = capabilities.count_turns(steps)
        found |= {kind: turns[kind] for kind in (*capabilities.KINDS, "wandering")}
        found["tool_calls"] = sum(bool(step["action"]["function"]) for step in steps)
        found["refusals"] = sum(map(_is_refusal, steps))
        found["tool_errors"] = sum(step["metadata"].get("ok") is False and not _is_refusal(step) for step in steps)
    return found


def _no_attempt(episode: Json | None) -> tuple[str, str] | None:
    if episode is None:
        return "not_run", "the run stopped early, or the question has changed"
    if episode["stop_reason"] == "error":
        return "error", episode["error"]
    if episode["stop_reason"] == "token_limit" and not episode["turns"]:
        return "too_long", "it exceeds the context or --max_token_limit, and was never read"
    return None


def try_scorer(arm: Arm, problem: Problem, answer: str, check: Json, votes: judge.Votes) -> Json:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return {
                "status": "scored",
                "score": arm.task.scorer.score(Attempt(problem, answer, arm.settings, check, votes)),
            }
    except (MissingChecker, ImportError) as error:
        return {"status": "missing_checker", "reason": str(error)}
    except ScoringError as error:
        return {"status": "checker_error", "reason": str(error)}
    except (Exception, SystemExit) as error:  # the user's own code
        return {"status": "checker_error", "reason": f"{type(error).__name__}: {error}"}


def missing_checker(arm: Arm) -> str | None:
    """What is known to be missing before any episode has run."""
    votes = judge.missing(arm.settings) or [False]
    outcome = try_scorer(arm, arm.task.problems[0], "0", {"exit_code": 1}, votes)
    return outcome["reason"] if outcome["status"] == "missing_checker" else None


def _episodes(arm: Arm) -> Iterator[Json]:
    """Those that were asked what the task now asks."""
    asked = arm.state()["asked"]
    for episode in read_lines(arm.folder / RESULTS):
        if episode["id"] in arm.asked and asked.get(episode["id"]) == arm.asked[episode["id"]]:
            yield episode


def _log(problem: Problem, episode: Json, record: Json, check: Json) -> str:
    parts = [f"Problem {problem.id}\n{problem.statement}"]
    for step in episode["steps"]:
        action = step["action"]
        call = action["function"] and f"{action['function']} {json.dumps(action['parameters'], ensure_ascii=False)}"
        texts = (
            f"Step {step['metadata']['step']}",
            step["reasoning_content"],
            step["thought"],
            call,
            step["observation"],
        )
        parts.append("\n".join(filter(None, texts)))
    if "output" in check:
        parts.append(f"Hidden tests, exit code {check['exit_code']}\n{check['output']}")
    score = (
        f"none, {UNSCORED[record['status']]}: {record['reason']}"
        if record["score"] is None
        else f"{record['score']:.4f}"
    )
    parts.append(f"Agent Answer: {episode['answer'] or ''}\nGround Truth: {problem.truth}\nScore: {score}\n")
    return printable("\n\n".join(parts).expandtabs())


def _record(arm: Arm, problem: Problem, episode: Json | None, votes: dict[str, judge.Votes]) -> Json:
    record: Json = {"id": problem.id, "question": problem.question, "score": None}
    record["ground_truth"] = problem.truth[:EXCERPT_CHARACTERS]
    answer = (episode and episode["answer"]) or ""
    folder = episode_folder(arm.folder, problem.id)
    check = hidden_tests.verdict(folder, arm.job.tests[problem.id]) if arm.job.tests else {}
    if excuse := _no_attempt(episode):
        record["status"], record["reason"] = excuse
    else:
        record |= try_scorer(arm, problem, answer, check, votes.get(problem.id, []))
    if episode:
        record |= _measure(episode, arm.way == PLAIN) | {"answer": answer[-EXCERPT_CHARACTERS:]}
        log = arm.folder / "logs" / f"{file_name(problem.id)}.txt"
        text = _log(problem, episode, record, check).encode()
        if not log.exists() or log.read_bytes() != text:
            log.write_bytes(text)
    return record


def _write_results(arm: Arm, records: list[Json]) -> None:
    scores = [record["score"] for record in records if record["score"] is not None]
    results = {
        "config": to_save(arm.settings) | {"mode": arm.job.mode, "docker_image": arm.settings["image"]},
        "task": arm.task.name,
        "total": len(records),
        "mean_score": sum(scores) / len(scores) if scores else None,
        "num_errors": len(records) - len(scores),
        "elapsed_time_seconds": arm.state()["seconds"],
    }
    write_json(arm.folder / "results.json", results)


def grade(arm: Arm, ask_others: bool = True) -> None:
    """Without `ask_others`, neither the judge nor the daemon is called. One episode is in memory at a time."""
    (arm.folder / "logs").mkdir(parents=True, exist_ok=True)
    problems = {problem.id: problem for problem in arm.task.problems}
    if arm.job.tests and ask_others:
        arm.tester(arm.job, arm.folder, _episodes(arm))
    votes = {}
    if arm.task.scorer.judged:
        answers = [(problems[each["id"]], each["answer"] or "") for each in _episodes(arm) if not _no_attempt(each)]
        votes = judge.ask(answers, arm.settings, arm.folder / "judge", ask_others)

    sent = {row["id"]: len(row["problem_statement"]) for row in arm.job.rows}
    records: dict[str, Json] = {}
    with replacing(arm.folder / "trajectory.json") as file:
        for episode in _episodes(arm):
            problem = problems[episode["id"]]
            if problem.id in records:
                continue
            file.write(",\n" if records else "{\n")
            record = records[problem.id] = _record(arm, problem, episode, votes)
            record["cut_short"] = 0 < record["tokens"] * MOST_CHARACTERS_A_TOKEN < sent[problem.id]
            entry = {
                "problem_statement": problem.statement,
                "trajectory": [] if arm.way == PLAIN else episode["steps"],
                "reward": record["score"],
                "agent_answer": episode["answer"] or "",
                "ground_truth": problem.truth,
            }
            file.write(f"{json.dumps(problem.id)}: {json.dumps(entry, ensure_ascii=False)}")
        file.write("\n}\n" if records else "{}\n")
    ordered = [records.get(name) or _record(arm, problem, None, votes) for name, problem in problems.items()]
    write_lines(arm.folder / SCORES, ordered)
    _write_results(arm, ordered)
