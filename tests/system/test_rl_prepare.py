"""sbx-rl prepare, and the commands that need no model."""

import json
import os
import random
import re
import subprocess
import sys
from collections import Counter

import pytest

from sbx_client.evaluation import tasks
from sbx_client.rl import compute_score
from sbx_client.rl.cli import main
from support import CHECKOUT

ROWS = int(os.environ.get("SBX_TEST_ROWS", 3000))


def fact(number, **changes):
    context = f"Site {number} has the code word kw{number}x."
    return {"context": context, "question": f"What is the word of site {number}?", "answer": f"kw{number}x"} | changes


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """prepare(rows or text, *flags) gives the tasks of both sets, with their files decoded."""
    monkeypatch.chdir(tmp_path)

    def run(rows, *flags, name="rows.jsonl"):
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(text)
        run.folder = tmp_path / f"task{len(list(tmp_path.glob('task*')))}"
        if main(["prepare", name, "--out", str(run.folder), *map(str, flags)]) != 0:
            return None
        run.counts = json.loads((run.folder / "prepared.json").read_text())["questions"]
        sets = [read(run.folder / f"{split}.jsonl") for split in ("train", "test")]
        return [[task | {"files": json.loads(task["input_files"])} for task in each] for each in sets]

    return run


def texts(tasks):
    return {text for task in tasks for text in task["files"].values()}


def test_the_context_is_one_of_the_files_and_nothing_points_to_it(prepare):
    train, test = prepare(fact(number, title=f"kw{number}x") for number in range(500))
    assert (len(train), len(test)) == (450, 50)
    places = Counter()
    for task in train + test:
        assert list(task["files"]) == ["1.txt", "2.txt", "3.txt", "4.txt", "5.txt"]
        assert len(set(task["files"].values())) == 5 and "kw" not in task["problem_statement"] + task["id"]
        (place,) = [name for name, text in task["files"].items() if task["ground_truth"] in text]
        places[place] += 1
    assert len(places) == 5 and min(places.values()) > 70


def test_a_seed_decides_everything(prepare):
    rows = [fact(number) for number in range(40)]
    assert prepare(rows, "--seed", 1) == prepare(rows, "--seed", 1) != prepare(rows, "--seed", 2)


@pytest.mark.parametrize("seed", range(3))
def test_no_passage_is_in_both_sets_however_it_is_spelled_or_shared(prepare, seed):
    chance = random.Random(seed)
    rows = []
    for number in range(300):
        passages = [f"Passage p{each} says little." for each in chance.sample(range(400), chance.randint(1, 2))]
        passages = [chance.choice([str, str.upper, lambda text: text.replace(" ", "  ")])(text) for text in passages]
        rows.append(fact(number, context=passages))
    train, test = prepare(rows, "--seed", seed)
    seen, held = ({re.search(r"p\d+", text.lower())[0] for text in texts(each)} for each in (train, test))
    assert seen and held and not seen & held
    assert len(train) + len(test) + prepare.counts["shares_a_test_passage"] == 300


def test_another_spelling_of_a_held_out_context_is_held_out_with_it(prepare):
    spellings = ["Åsby mill", "A\u030asby\u00a0mill", "**Åsby**\tmill"]
    train, test = prepare(fact(number, context=text) for number, text in enumerate(spellings))
    assert (len(train), len(test), len(texts(test))) == (0, 3, 2)


def test_a_section_that_two_long_contexts_share_is_in_one_set(prepare):
    shared = "# Shared\n" + "Both have this. " * 20
    rows = [fact(number, context=f"# Own\n{f'Only {number} has this. ' * 9}\n\n{shared}") for number in range(2)]
    assert list(map(len, prepare(rows, "--section-size", 400))) == [0, 1]


def test_a_long_context_is_cut_at_headings_and_loses_nothing(prepare):
    context = "# Book\n## One\n" + "First words. " * 10 + "\n## Two\n" + "\n\n".join(["Later words. " * 12] * 3)
    (task,), _ = prepare([fact(1, context=context + "\n\n" + "x" * 450)], "--section-size", 200)
    assert list(task["files"]) == sorted(task["files"]) and max(map(len, task["files"].values())) <= 201
    assert task["files"]["1-1.txt"].startswith("# Book\n## One") and task["files"]["1-2.txt"].startswith("## Two")
    assert "".join("".join(task["files"].values()).split()) == "".join(context.split()) + "x" * 450


@pytest.mark.parametrize(
    "context",
    [
        [{"title": "Oak", "text": "A tree."}, {"title": "Cod", "text": "A fish."}],
        [["Oak", ["A", " tree."]], ["Cod", ["A fish."]]],
        {"title": ["Oak", "Cod"], "sentences": [["A", " tree."], ["A fish."]]},
        {"Oak": "A tree.", "Cod": "A fish."},
        '["Oak\\n\\nA tree.", "Cod\\n\\nA fish."]',
        "Passage 1:\nOak\n\nA tree.\nPassage 2:\nCod\n\nA fish.",
    ],
)
def test_several_documents_become_a_file_each_in_any_order(prepare, context):
    train, _ = prepare([fact(number, context=context) for number in range(12)])
    assert texts(train) == {"Oak\n\nA tree.\n", "Cod\n\nA fish.\n"}
    assert {task["files"]["1.txt"] for task in train} == texts(train)


def test_squad_is_read_as_published_and_as_rows(prepare):
    context = "Ada built the mill in 1820, beside the river Ure."
    asked = [("Who built it?", ["Ada"]), ("When?", ["1820", "in 1820"]), ("Why?", [])]
    qas = [
        {"id": text, "question": text, "answers": [{"text": each} for each in answers], "is_impossible": not answers}
        for text, answers in asked
    ]
    published = {"version": "v2.0", "data": [{"title": "Mill", "paragraphs": [{"context": context, "qas": qas}]}]}
    rows = [{"id": q, "title": "Mill", "context": context, "question": q, "answers": {"text": a}} for q, a in asked]
    train, _ = prepare(json.dumps(published), name="squad.json")
    assert prepare(rows) == [train, []] and prepare.counts["unanswerable"] == 1
    assert (train[1]["ground_truth"], train[1]["other_answers"]) == ("1820", ["in 1820"])
    assert "Question: Who built it?\nAnswer: Ada\n\nYour question: When?" in train[1]["problem_statement"]
    assert "When?" not in train[0]["problem_statement"]


def test_neither_a_question_nor_an_example_gives_the_answer_away(prepare):
    asked = [
        ("Who built it?", "Ada"),
        ("What did ADA build?", "a mill"),
        ("Where?", "Ure"),
        ("Who lived there?", "Ada"),
        ("Was it Ada or Bo?", "Bo"),
        ("Is there no wheel?", "no"),
        ("谁建了磨坊，是阿达吗?", "阿达"),
        ("Where?", "Ure"),
    ]
    train, _ = prepare(fact(1, question=question, answer=answer) for question, answer in asked)
    assert prepare.counts.items() >= {"train": 5, "answer_in_question": 2, "repeated": 1}.items()
    assert "Answer: Ure" in train[3]["problem_statement"] and "ada" not in train[3]["problem_statement"].lower()
    assert "Earlier" not in train[4]["problem_statement"]


def test_choices_are_shuffled_and_scored_by_letter(prepare):
    choices = ["right", "wrong", "worse", "worst"]
    train, _ = prepare(fact(n, choices=choices, answer=[0, "A", "right"][n % 3]) for n in range(60))
    assert {task["ground_truth"] for task in train} == set("ABCD")
    for task in train:
        letter = re.search(r"(?m)^(\w)\. right$", task["problem_statement"])[1]
        assert [compute_score(each, **task) for each in "ABCD"] == [each == letter for each in "ABCD"]

    (task,), _ = prepare([fact(1, options=["(A) one", "(B) two", "(C) all of the above"], answer="a, c")])
    assert "A. one\nB. two\nC. all of the above" in task["problem_statement"] and task["ground_truth"] == "A,C"


def test_a_spreadsheets_table_gives_the_same_tasks(prepare):
    rows = [fact(number) for number in range(5)]
    table = "\ufeffSites\r\n\r\nPassage;My Question;Answer\r\n" + "".join(";".join(r.values()) + "\r\n" for r in rows)
    assert prepare(table, "--question-column", "My Question", name="rows.csv") == prepare(rows)


def test_the_tasks_pass_the_checks_of_sbx_eval(prepare):
    prepare(fact(number) for number in range(5))
    assert len(tasks.load(str(prepare.folder / "train.jsonl"), {"repeats": 1}).problems) == 4


def test_bad_rows_are_named_by_line_and_nothing_is_written(prepare, tmp_path, capsys):
    bad = [{"context": " "}, {"question": None}, {"answer": {"a": 1}}, {"context": "a\0"}, {"context": [None]}]
    bad += [{"choices": ["x", "y"]}, {"choices": ["x", "y"], "answer": 2}, {"choices": ["1", "0"], "answer": 0}]
    rows = [fact(0), *(fact(1, **change) for change in bad), fact(2)]
    assert prepare(rows) is None
    assert re.findall(r"rows.jsonl:(\d+): ", capsys.readouterr().err) == list("23456789")
    assert prepare(json.dumps(fact(0)) + '\n{"context": \n}\n') is None
    assert "rows.jsonl:2: " in capsys.readouterr().err
    assert prepare("") is None and os.listdir(tmp_path) == ["rows.jsonl"]

    assert list(map(len, prepare(rows, "--skip-bad-rows"))) == [1, 1]
    assert "rows.jsonl:2: " in capsys.readouterr().err
    assert main(["prepare", "rows.jsonl", "--out", str(prepare.folder)]) == 1
    assert "exists already" in capsys.readouterr().err


def bare(*arguments, code="sys.exit(main())"):
    """Without any installed package."""
    command = [sys.executable, "-SBc", f"import sys; from sbx_client.rl.cli import main; {code}", *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT / "client/python", capture_output=True, text=True)


@pytest.mark.timeout(60 + ROWS // 100)
def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak_kib(count):
        with (tmp_path / "rows").open("w") as file:
            rows = (fact(number, context=f"kw{number}x" + " " + "w" * 4000) for number in range(count))
            file.writelines(json.dumps(row) + "\n" for row in rows)
        flags = ["--out", tmp_path / str(count), "--distractors", 1, "--section-size", 5000]
        result = bare("prepare", tmp_path / "rows", *flags, code="main(); print(open('/proc/self/status').read())")
        assert f"{count * 9 // 10:,} tasks for training" in result.stdout
        return int(re.search(r"VmHWM:\s*(\d+)", result.stdout)[1])

    few, many = peak_kib(1000), peak_kib(ROWS)
    print(f"\npeak memory: {few:,} KiB for 1,000 rows, {many:,} KiB for {ROWS:,}")
    assert many < few + 4096


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train task --config cpu", "needs torch, transformers, trl, datasets, peft; install with: pip install"),
        ("prepare --dataset squad", "needs datasets; install with: pip install"),
        ("train task --config cpu --set environment.max_step=1", "did you mean environment.max_steps?"),
        ("train task --config paper --set rollouts=1", "rollouts must be at least 2"),
        ("train task --config cpu --set prompts=many", "prompts must be a whole number"),
        ("train task --config absent.toml", "absent.toml: No such file"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_loaded(tmp_path, arguments, message):
    result = bare(*arguments.split(), "--out", tmp_path / "out")
    assert result.returncode == 1 and message in result.stderr and not os.listdir(tmp_path)


def episode(task, reward, reply="ok", **changes):
    messages = [{"role": role, "content": text} for role, text in [("user", "?"), ("assistant", reply), ("user", "!")]]
    record = {"id": task, "mode": "sandbox", "stop_reason": "submitted", "reward": reward, "turns": 2}
    return json.dumps(record | {"messages": messages, "tools": [{"type": "function"}]} | changes) + "\n"


def test_export_writes_each_successful_conversation_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = [episode(1, 1, "a"), episode(1, 1, "a"), episode(1, 1, "b"), episode(2, 0.5, "c"), episode(3, None, "d")]
    (tmp_path / "episodes").write_text("".join(lines) + episode(4, 0, "e", stop_reason="step_limit"))

    def exported(*flags):
        assert main(["export", "episodes", "--out", "chat.jsonl", *flags]) == 0
        return "".join(row["messages"][-1]["content"] for row in read(tmp_path / "chat.jsonl") if row["tools"])

    assert (exported(), exported("--per-task", "1"), exported("--min-reward", "0")) == ("ab", "a", "abc")
    (tmp_path / "episodes").write_text(lines[0] + "{}\n")
    assert main(["export", "episodes", "--out", "chat.jsonl"]) == 1
    assert "episodes:2: " in capsys.readouterr().err and len(read(tmp_path / "chat.jsonl")) == 3


def test_compare_pairs_tasks_and_counts_masked_episodes_apart(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "before").write_text(episode(1, 0) + episode(1, 1) + episode(2, 0) + episode(3, 1))
    (tmp_path / "after").write_text(episode(1, 1, turns=1) + episode(2, 0.5, turns=1) + episode(3, None))
    assert main(["compare", "before", "after"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "Reward, sandbox 2 0.25 (0.00 to 0.50) 0.75 (0.50 to 1.00) +0.50 (+0.50 to +0.50)" in shown
    assert "-1.00 (-1.00 to -1.00)" in shown and "1 episodes were masked" in shown
