"""Where problems come from: files, task folders, data sets and the bundled suite."""

import importlib.util
import json
import re
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from sbx_client.evaluation.suite import SUITE
from sbx_client.evaluation.suite.formatting import follows
from support.evaluation import answering, in_sandbox, number_in
from support.model_server import SUBMIT, Reply, bash

pytest_plugins = ["support.agent_fixtures"]

PLAIN = ("--mode", "llm")
THEIR_TASKS = Path(importlib.util.find_spec("llm_in_sandbox").origin).parent / "benchmark"
SQUARE = answering(lambda request: str(number_in(request) ** 2))

# Has the interface of IFBench's module, which no registry serves, and one rule of its own.
IFBENCH_STAND_IN = """
from types import SimpleNamespace as InputExample
instructions_registry = InputExample(INSTRUCTION_DICT={"count:words": None})

def test_instruction_following_loose(example, responses):
    follows = (lambda n: len(responses[example.prompt].split()) == n)(**example.kwargs[0])
    return InputExample(follow_all_instructions=follows)
"""


def shown(sbx_eval, task, *flags):
    return [json.loads(line) for line in sbx_eval("show", "--task", task, *flags).stdout.splitlines()]


def test_a_spreadsheets_file_works_like_a_clean_one(sbx_eval, scratch):
    sbx_eval.write("clean.csv", 'id,problem_statement,ground_truth\n007,"Café; or tea?",tea\n8,Half?,0.5\n')
    saved = (
        'My questions;;\r\n;;\r\nID;Problem Statement;Ground Truth\r\n007;"Café; or tea?";tea\r\n;;\r\n8;Half?;0,5\r\n'
    )
    (scratch / "saved.csv").write_text(saved, encoding="utf-8-sig")
    assert shown(sbx_eval, "saved.csv") == shown(sbx_eval, "clean.csv")
    assert shown(sbx_eval, "saved.csv")[0] == {"id": "007", "problem_statement": "Café; or tea?", "ground_truth": "tea"}
    sbx_eval.write("unclear.csv", "question;answer\nHow many?;1,234\n")
    assert "unclear.csv:2: ground_truth 1,234 could be" in sbx_eval("show", "--task", "unclear.csv", status=2).stderr


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"question": " "}, "the row has no problem_statement"),
        ({"answer": None}, "the row has no ground_truth"),
        ({"question": 5}, "problem_statement must be text"),
        ({"question": "a\0"}, "problem_statement holds a NUL"),
        ({"prompt": "?"}, "both question and prompt"),
        ({"id": 0}, "t.jsonl:1 has the id '0' too"),
        ({"id": 1.5}, "id must be text or a whole number"),
        ({"id": "é" * 40}, "id is too long"),
        ({"input_files": "{"}, "input_files is not valid JSON"),
        ({"input_files": {"../x": ""}}, "names no file inside"),
        ({"input_dir": "absent"}, "is no folder"),
        ({"qa_type": "Multiple Choice"}, "is no choice letter"),
        ({"answer": "01/03/2024"}, "could be 2024-01-03 or 2024-03-01"),
        ({"image": "absent"}, "the daemon has no image 'absent'"),
    ],
)
def test_a_bad_row_is_named_by_its_line_before_any_model_is_called(sbx_eval, model, row, complaint):
    server, good = model(SUBMIT), {"question": "?", "answer": "Paris"}
    sbx_eval.write("t.jsonl", f"{json.dumps(good)}\n\n{json.dumps(good | row)}\n")
    stderr = sbx_eval(*sbx_eval.words(server, f"{sbx_eval.squares(1)},t.jsonl"), status=2).stderr
    assert "t.jsonl:3: " in stderr and complaint in stderr and not server.requests


def test_each_kind_of_right_answer_in_a_file_is_scored_its_own_way(sbx_eval, model):
    cases = [
        ("B", "The answer is B, a base", 1),
        ("A", "It is a base", 0),
        (1234, "So the answer is 1,234.", 1),
        (12, "12 or 13", 0),
        (2, "\\boxed{\\sqrt{4}}", 1),
        (2, "\\boxed{\\sqrt{2}}", 0),
        (12, "Answer: 12 apples", 1),
        (0.5, "Answer: 1/2", 1),
        ("2024-03-01", "2020", 0),
        ("01.03.2024", "Answer: March 1st, 2024", 1),
        ("2024-03-01", "01/03/2024", 0),
        ("Paris", "It is on the Seine.\n**Answer:** paris.", 1),
        ("listen", "silent", 0),
        (["Holland", "the Netherlands"], "The Netherlands", 1),
        (True, "True", 1),
    ]
    rows = [{"question": f"number {n}", "answer": case[0]} for n, case in enumerate(cases)]
    sbx_eval.run(
        model(answering(lambda request: cases[number_in(request)][1])), sbx_eval.write("t.jsonl", rows), *PLAIN
    )
    assert [(*case[:2], score) for case, score in zip(cases, sbx_eval.scores().values(), strict=True)] == cases


def test_the_demo_folder_of_llm_in_sandbox_runs_from_anywhere(sbx_eval, model, scratch):
    shutil.copytree(THEIR_TASKS / "demo", scratch / "elsewhere/mine")
    add = bash("{ read a; read b; } </testbed/input/numbers.txt; echo $((a + b)) >/testbed/output/answer.txt")
    server = model(lambda request: add if in_sandbox(request) else Reply(text="paris"), SUBMIT)
    sbx_eval.run(server, "elsewhere/mine")
    assert list(sbx_eval.scores("run/mine_LLMinSandbox").values()) == [0, 0, 0, 1]
    assert list(sbx_eval.scores("run/mine_vanillaLLM").values()) == [0, 1, 0, 0]
    assert "leaves out input files" in sbx_eval.last.stderr


def test_a_folders_prompts_splits_and_reward_are_used(sbx_eval, model):
    config = (
        "data_files: {a: a.csv, b: b.csv}\nsplit: a\nsystem_prompt: 'Be brief 🙂 in {working_dir}'\nworking_dir: /w\n"
    )
    sbx_eval.write("t/config.yaml", config)
    sbx_eval.write("t/b.csv", "question,answer,weight\nnumber 3,9,0.25\n")
    sbx_eval.write("t/helper.py", "def same(a, b): return a == b")
    reward = "def compute_score(given, truth, **row): return same(given, truth) * float(row['weight'])"
    sbx_eval.write("t/reward.py", f"from helper import same\n{reward}")
    sbx_eval.write("t/vanilla_llm_prompt.py", "def create_prompt(row): return 'Plainly: ' + row['problem_statement']")
    server = model(SQUARE)
    lift = sbx_eval.run(server, "t", "--split", "b")["tasks"]["t"]["lift"]
    assert (lift["before"], lift["after"]) == (0.25, 0.25)
    assert server.requests[0].task == "Plainly: number 3"
    assert server.requests[1].messages[0]["content"].startswith("Be brief 🙂 in /w")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import absent_package", "missing_checker"),
        ("def compute_score(*_, **row): import absent_package", "missing_checker"),
        ("def compute_score(*_, **row): return 1 / 0", "checker_error"),
        ("def compute_score(*_, **row): return float('nan')", "checker_error"),
        ("def compute_score(*_, **row): return 100", "checker_error"),
    ],
)
def test_a_broken_reward_is_no_zero_and_can_be_mended(sbx_eval, model, code, status):
    server = model(SQUARE)
    sbx_eval.squares(1, "t/rows.jsonl")
    sbx_eval.write("t/config.yaml", "data_files: rows.jsonl\n")
    sbx_eval.write("t/reward.py", code)
    sbx_eval.run(server, "t", *PLAIN, status=1)
    assert sbx_eval.scores() == {"0": status}
    sbx_eval.write("t/reward.py", "def compute_score(given, truth, **row): return given == truth")
    sbx_eval("score", "run")
    assert (sbx_eval.scores(), len(server.requests)) == ({"0": 1}, 1)


def write_papers_data_set(folder):
    """Parquet files under a card that names the configurations, as on the hub. Each task has two rows."""
    rules = json.dumps({"instruction_id_list": ["count:words"], "kwargs": [{"n": 2, "unused": None}]})
    truths = {"math": "\\frac{1}{2}", "physics": "3 m", "chem": "B", "biomed": "J", "long_context": "Ann"}
    truths["instruct_follow"] = rules
    for task, truth in truths.items():
        files = json.dumps({"a/b.txt": "Ann signed."}) if task == "long_context" else None
        rows = [
            {"id": f"{task}_{n}", "domain": task, "problem_statement": f"{task} number {n}", "ground_truth": truth}
            | {"input_files": files}
            for n in range(2)
        ]
        (folder / task).mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / task / "test-00000-of-00001.parquet")
    configs = [{"config_name": task, "data_files": [{"split": "test", "path": f"{task}/test-*"}]} for task in truths]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")


@pytest.mark.timeout(600)
def test_the_papers_six_tasks_load_through_datasets_and_are_scored(sbx_eval, model, scratch):
    right = {
        "math": "\\boxed{0.5}",
        "physics": "300 cm",
        "chem": "B",
        "biomed": "Answer: J",
        "long_context": "It was Ann",
    }
    right["instruct_follow"] = "two words"

    def choose(request):
        task = re.search(r"(\w+) number", request.task)[1]
        return right[task] if in_sandbox(request) or number_in(request) else "not a clue"

    write_papers_data_set(scratch / "data")
    server = model(answering(choose))
    report = sbx_eval.run(server, "paper", "--dataset", "data", status=1)
    unscored = [
        name for name, task in report["tasks"].items() if "missing_checker" in task["arms"]["plain"]["unscored"]
    ]
    assert unscored == ["physics", "long_context", "instruct_follow"]
    assert "--judge_model" in sbx_eval.last.stderr and "--ifbench" in sbx_eval.last.stderr

    judge = model(lambda request: Reply(text="Verdict: " + ("wrong" if "not a clue" in request.task else "right")))
    sbx_eval.write("IF/evaluation_lib.py", IFBENCH_STAND_IN)
    flags = [flag.replace("--llm_name", "--llm_model").replace("--llm_", "--judge_") for flag in judge.flags[:4]]
    sbx_eval("score", "run", *flags, "--judge_api_key", judge.flags[-1], "--ifbench", "IF")
    report = sbx_eval.json("run/report.json")
    assert [task["lift"]["difference"] for task in report["tasks"].values()] == [0.5] * 6
    assert (report["overall"]["difference"], len(server.requests)) == (0.5, 24)


def test_a_data_set_that_cannot_be_reached_is_named(sbx_eval):
    assert "cannot load the split test of daixuancheng/" in sbx_eval("show", "--task", "math", status=2).stderr


def test_the_suite_depends_on_its_seed_alone(sbx_eval):
    few = shown(sbx_eval, "suite", "--problems", 2)
    assert [row for row in shown(sbx_eval, "suite", "--problems", 3) if not row["id"].endswith("-2")] == few
    other = shown(sbx_eval, "suite", "--problems", 2, "--seed", 1)
    assert not {row["problem_statement"] for row in other} & {row["problem_statement"] for row in few}


def test_every_poem_can_be_written_and_breaking_any_rule_is_noticed():
    breaks = {
        "lines": lambda text: text + "\nmore",
        "lower_case": str.title,
        "last_word": lambda text: text + "s",
        "initials": lambda text: "z" + text,
        "words": lambda text: text + " more",
        "no_repeats": lambda text: text + " " + text.split()[0],
        "letter_e": lambda text: text + "e",
        "lengths": lambda text: text + ".",
    }
    for row in SUITE["formatting"][0](0, 200):
        assert (follows(row["example"], row["ground_truth"]), follows("", row["ground_truth"])) == (1, 0)
        for name, value in json.loads(row["ground_truth"]).items():
            assert not follows(breaks[name](row["example"]), json.dumps({name: value}))


def test_the_documents_are_more_than_100000_words():
    assert all(len(" ".join(row["input_files"].values()).split()) > 100_000 for row in SUITE["documents"][0](0, 5))


def test_a_program_that_reads_only_the_questions_and_files_gets_the_suites_answers(sbx_eval, model, default_image):
    solver = (Path(__file__).parent / "solve_suite.py").read_text()

    def solve(request):
        question = request.task.split("\n")[1]
        return bash(f"python3 - {json.dumps(question)} >answer.txt <<'END'\n{solver}\nEND")

    flags = ["--problems", 10, "--mode", "llm-in-sandbox", "--image", default_image, "--num_workers", 2]
    report = sbx_eval.run(model(solve, SUBMIT), "computation,documents", *flags, bare=True)
    assert [task["arms"]["sandbox"]["score"] for task in report["tasks"].values()] == [1, 1]
