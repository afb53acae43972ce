"""What changed from one run to another, question by question."""

from .arms import PLAIN, SANDBOX
from .intervals import by_question, paired
from .storage import EvalError, Json
from .summary import WAYS, Results, Scores, describe_arm, sandboxes
from .tables import NOTHING, Table, contrast_cells, for_terminal, shown

IDS_SHOWN = 8


def _arm_change(old: Scores, new: Scores | None) -> Json:
    before, after = by_question(old.records), by_question(new.records if new else [])
    ids = {record["question"]: record["id"] for record in reversed(old.records)}
    shared = [question for question in before if question in after]
    described = describe_arm(old), describe_arm(new) if new else {}
    return {
        "score": paired([(before, after)]),
        "better": [ids[question] for question in shared if after[question] > before[question]],
        "worse": [ids[question] for question in shared if after[question] < before[question]],
        "lost": [ids[question] for question in before if question not in after],
        **{name: [each.get(name) for each in described] for name in ("tokens", "turns")},
    }


def _lifts(ways: dict[str, Scores]) -> dict[str, float]:
    plain, sandbox = (by_question(ways[way].records) if way in ways else {} for way in (PLAIN, SANDBOX))
    return {question: sandbox[question] - plain[question] for question in plain if question in sandbox}


def compare(old: Results, new: Results) -> Json:
    tasks: Json = {}
    for name, ways in old.tasks.items():
        now = new.tasks.get(name, {})
        arms = {way: _arm_change(scores, now.get(way)) for way, scores in ways.items()}
        tasks[name] = {"arms": arms, "lift": paired([(_lifts(ways), _lifts(now))])}
    if not any(arm["score"] for task in tasks.values() for arm in task["arms"].values()):
        raise EvalError("these runs have no scored question in common, in the same task and mode")
    before, after = (each.settings | {"sandboxes": sandboxes(each)} for each in (old, new))
    changed = {
        name: [before.get(name), after.get(name)] for name in before | after if before.get(name) != after.get(name)
    }
    return {"settings": changed, "tasks": tasks, "new_tasks": [name for name in new.tasks if name not in old.tasks]}


def failures(changes: Json, max_drop: float | None, significant: bool) -> list[str]:
    """With either gate, a question that has lost its score fails too: an outage must not pass for "no worse"."""
    found = []
    for name, task in changes["tasks"].items() if max_drop is not None or significant else ():
        for way, arm in task["arms"].items():
            score, where = arm["score"], f"{name}, {WAYS[way]}"
            if arm["lost"]:
                found.append(f"{where}: {len(arm['lost'])} questions that had a score have none now")
            drop = round(-100 * score["difference"], 9) if score else 0
            certain = score and score["interval"] and score["interval"][1] < 0
            if drop > (max_drop or 0) and (certain or not significant):
                found.append(f"{where}: the score fell by {drop:.1f} points")
    return found


def render(changes: Json) -> str:
    rows = [["Task", "Mode", "Pairs", "Before", "After", "Change", "95% interval", "Tokens", "Turns"]]
    notes = []
    for name, task in changes["tasks"].items():
        for way, arm in task["arms"].items():
            effort = [
                " > ".join(shown(each, form) for each in arm[key])
                for key, form in (("tokens", ",.0f"), ("turns", ".1f"))
            ]
            rows.append(
                [name, WAYS[way], *(contrast_cells(arm["score"]) if arm["score"] else ["0", *[NOTHING] * 4]), *effort]
            )
            for key, words in (("worse", "worse"), ("better", "better"), ("lost", "no longer scored")):
                if ids := arm[key]:
                    listed = ", ".join(ids[:IDS_SHOWN]) + ", ..." * (len(ids) > IDS_SHOWN)
                    notes.append(f"{name}, {WAYS[way]}: {len(ids)} {words}: {listed}")
        if task["lift"]:
            rows.append([name, "lift", *contrast_cells(task["lift"]), "", ""])
    notes += [f"{name} is only in the second run." for name in changes["new_tasks"]]
    notes += [f"FAILED {failure}" for failure in changes["failures"]]
    heading = [f"{name}: {before} > {after}" for name, (before, after) in changes["settings"].items()]
    return for_terminal(heading or ["The settings are the same."], [Table("Scores, out of 100", rows, labels=2)], notes)
