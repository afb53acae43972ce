"""The report as data, made from the scores.jsonl of one or more runs. docs/eval.md describes its members."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..capabilities import KINDS
from .arms import IN_PROMPT, PLAIN, SANDBOX, STATE
from .grading import SCORES, UNSCORED
from .intervals import by_question, paired, unseen_share
from .runs import remembered
from .storage import EvalError, Json, read_json, read_lines

WAYS = {PLAIN: "plain", SANDBOX: "sandbox", IN_PROMPT: "sandbox, documents in prompt"}
FEW_QUESTIONS = 20


@dataclass
class Scores:
    folder: Path
    records: list[Json]


@dataclass
class Results:
    settings: Json
    tasks: dict[str, dict[str, Scores]]  # by name, then by way


def load(folders: Sequence[Path]) -> Results:
    """Runs of one model in different modes, or on different tasks, may be taken together."""
    results = Results({}, {})
    for folder in folders:
        run = remembered(folder)
        model = run["settings"]["llm_name"]
        if results.settings.get("llm_name", model) != model:
            raise EvalError(f"{folder} is a run of another model, {model}; see 'sbx-eval compare'")
        results.settings = run["settings"] | results.settings
        for arm in run["arms"]:
            ways = results.tasks.setdefault(arm["task"], {})
            if arm["way"] in ways:
                raise EvalError(f"two of these runs have {arm['task']}, {WAYS[arm['way']]}; see 'sbx-eval compare'")
            if not (folder / arm["folder"] / SCORES).exists():
                raise EvalError(f"{folder} has not been scored; run 'sbx-eval score' on it")
            ways[arm["way"]] = Scores(folder / arm["folder"], list(read_lines(folder / arm["folder"] / SCORES)))
    return results


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def describe_arm(scores: Scores) -> Json:
    records = scores.records
    ran = [record for record in records if record["status"] not in ("not_run", "error", "too_long")]
    questions = by_question(records)
    state = read_json(scores.folder / STATE)

    def total(name: str) -> float:
        return sum(record.get(name, 0) for record in ran)

    found = {
        "episodes": len(records),
        "scored": sum(record["score"] is not None for record in records),
        "unscored": dict(Counter(record["status"] for record in records if record["score"] is None)),
        "score": _ratio(sum(questions.values()), len(questions)),
        "turns": _ratio(total("turns"), len(ran)),
        "tokens": _ratio(total("tokens"), len(ran)),
        "billed_tokens": _ratio(total("prompt_tokens") + total("generated_tokens"), len(ran)),
        "cost": total("cost") if any("cost" in record for record in ran) else None,
        "queries_per_minute": _ratio(60 * state.get("episodes", 0), state.get("seconds", 0)) if ran else None,
        "out_of_budget": _ratio(sum(record["stop_reason"] != "submitted" for record in ran), len(ran)),
    }
    if any("tool_calls" in record for record in records):
        found |= {
            "environment_token_share": _ratio(total("environment_tokens"), total("tokens")),
            "environment_time_share": _ratio(total("tool_time"), total("tool_time") + total("model_time")),
            "capability_use": {kind: _ratio(total(kind), total("turns")) for kind in KINDS},
            "wandering": _ratio(total("wandering"), total("turns")),
            **{name: total(name) for name in ("tool_calls", "tool_errors", "refusals")},
        }
    return found


def _contrast(ways: dict[str, Scores], before: str, after: str) -> Json | None:
    if before not in ways or after not in ways:
        return None

    def of(measure: str) -> tuple[dict[str, float], dict[str, float]]:
        return by_question(ways[before].records, measure), by_question(ways[after].records, measure)

    found = paired([of("score")])
    if found:
        old, new = of("tokens")
        shared = [question for question in old if question in new]
        found["token_ratio"] = _ratio(sum(map(new.__getitem__, shared)), sum(map(old.__getitem__, shared)))
    return found


def _sandbox_way(ways: dict[str, Scores]) -> str:
    return SANDBOX if SANDBOX in ways else IN_PROMPT


def _unscored_notes(name: str, ways: dict[str, Scores]) -> list[str]:
    notes = []
    for way, scores in ways.items():
        for status, words in UNSCORED.items():
            if apart := [record for record in scores.records if record["status"] == status]:
                reason = Counter(record["reason"] for record in apart).most_common(1)[0][0]
                notes.append(
                    f"{name}, {WAYS[way]}: {len(apart)} of {len(scores.records)} unscored, {words}: {reason:.400}"
                )
        if cut := sum(record.get("cut_short", False) for record in scores.records):
            notes.append(
                f"{name}, {WAYS[way]}: the server counted so few tokens in {cut} prompts that it may have cut them."
            )
    return notes


def _describe_task(ways: dict[str, Scores]) -> Json:
    found = {
        "arms": {way: describe_arm(ways[way]) for way in WAYS if way in ways},
        "lift": _contrast(ways, PLAIN, _sandbox_way(ways)),
        "files_over_prompt": _contrast(ways, IN_PROMPT, SANDBOX),
    }
    if any(record["status"] == "too_long" for scores in ways.values() for record in scores.records):
        harsh = {
            way: Scores(
                each.folder, [row | {"score": 0} if row["status"] == "too_long" else row for row in each.records]
            )
            for way, each in ways.items()
        }
        if lift := _contrast(harsh, PLAIN, _sandbox_way(ways)):
            found["lift_if_too_long_is_wrong"] = lift | {"token_ratio": None}
    return found


def _lift_notes(name: str, task: Json) -> list[str]:
    notes = []
    if harsh := task.get("lift_if_too_long_is_wrong"):
        notes.append(f"{name}: counting too long as wrong, the lift would be {100 * harsh['difference']:+.1f}.")
    lift = task["lift"]
    if lift and lift["interval"] and lift["interval"][0] == lift["interval"][1]:
        notes.append(
            f"{name}: all {lift['questions']} questions changed alike, so the interval has no width; "
            f"up to {unseen_share(lift['questions']):.0%} of such questions could still differ."
        )
    elif lift and lift["questions"] < FEW_QUESTIONS:
        notes.append(f"{name}: with fewer than {FEW_QUESTIONS} questions, a bootstrap interval is too narrow.")
    return notes


def sandboxes(results: Results) -> list[Json]:
    """Each image and profile that episodes ran under."""
    names = ("image", "image_digest", "profile")
    records = (record for ways in results.tasks.values() for scores in ways.values() for record in scores.records)
    seen = {tuple(record[name] for name in names) for record in records if record.get("image_digest")}
    return [dict(zip(names, each, strict=True)) for each in sorted(seen)]


def summarize(results: Results) -> Json:
    tasks = {name: _describe_task(ways) for name, ways in results.tasks.items()}
    lifted = {name: ways for name, ways in results.tasks.items() if tasks[name]["lift"]}
    pairs = [
        (by_question(ways[PLAIN].records), by_question(ways[_sandbox_way(ways)].records)) for ways in lifted.values()
    ]
    overall = paired(pairs) if len(pairs) > 1 else None
    notes = [
        note
        for name, ways in results.tasks.items()
        for note in _unscored_notes(name, ways) + _lift_notes(name, tasks[name])
    ]
    return {
        "settings": results.settings,
        "sandboxes": sandboxes(results),
        "tasks": tasks,
        "overall": overall and overall | {"tasks": list(lifted)},
        "complete": not any(
            set(arm["unscored"]) - {"too_long"} for task in tasks.values() for arm in task["arms"].values()
        ),
        "notes": notes,
    }
