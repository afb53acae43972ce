"""The scorers, the reader of task files and the patterns that need no package. The lane `eval` has the rest."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import sbx_client
from sbx_client import capabilities, scoring
from sbx_client.task_files import TaskFileError, read_rows

CHOICES = {
    "B": "B",
    " b\n": "B",
    "a": "A",
    "**(C)**.": "C",
    "J": "J",
    "Option D": "D",
    "C. Mitochondria": "C",
    "C) a kind of cell": "C",
    '{"answer": "C"}': "C",
    "Answer：Ｄ": "D",
    "**Answer:** B": "B",
    "<answer>E</answer>": "E",
    "The answer is A because it is polar": "A",
    "The answer is B, a strong acid": "B",
    "The answer is B and I am sure": "B",
    "The answer is C. It is a base.": "C",
    "Answer: A\nNo, wait. The answer is D.": "D",
    "So we get \\boxed{\\text{(B)}} as a result": "B",
    "After a look at each:\n\nC": "C",
    "B is correct, as a rule": "B",
    "A, C": "AC",
    "ACD": "ACD",
    '["A", "C"]': "AC",
    "The answers are A, B and D.": "ABD",
    "The answer is A or B": "AB",
    "It is a mystery": "",
    "The answer is a protein": "",
    "Answer: A protein that binds": "",
    "A catalyst is needed": "",
    "Answer: I don't know": "",
    "Answer: I'm not sure": "",
    "Because of vitamin C": "",
    "E. coli": "",
    "A. one\nB. two\nC. three": "",
    "\\boxed{Benzene}": "",
    "": "",
}


def test_only_a_letter_that_is_chosen_counts():
    assert {text: "".join(sorted(scoring.chosen_letters(text))) for text in CHOICES} == CHOICES


def test_hedging_is_wrong_for_one_letter_and_partly_right_for_several():
    assert scoring.letter_match("A, B", "A") == 0
    assert scoring.set_f1("A, B", "A,C") == 0.5
    assert scoring.cascade("C and A", "A, C", "Multiple Choice") == 1
    assert scoring.cascade("A", "A", capped=True) == scoring.cascade(" ", "A") == 0


def test_a_right_answer_that_is_no_letter_gives_no_score():
    with pytest.raises(scoring.ScoringError, match="no choice letter"):
        scoring.letter_match("A", "Paris")


def test_the_last_whole_box_is_the_answer():
    assert scoring.last_boxed(r"\boxed{1} \boxed{\frac{1}{2}\}} \boxed{3") == r"\frac{1}{2}\}"


@pytest.mark.parametrize("call", ["math_match('1', '1')", "rouge_l('a', 'a')", "cascade('2', '1')"])
def test_a_missing_checker_raises_and_says_what_to_install(call):
    code = f"from sbx_client.scoring import *; print({call})"
    folder = Path(sbx_client.__file__).parents[1]
    done = subprocess.run([sys.executable, "-SBc", code], cwd=folder, capture_output=True, text=True)
    assert not done.stdout
    assert "MissingChecker" in done.stderr and "sbx-client[eval]" in done.stderr


ROWS = [{"id": "1", "question": "Café, or\ntea?"}, {"id": "2", "question": "x"}]
TABLE = 'id,question\n1,"Café, or\ntea?"\n2,x\n'


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("cp1252"),
        TABLE.replace("\n", "\r").encode(),
        'ID\tQuestion \r\n1\t"Café, or\ntea?"\r\n2\tx'.encode("utf-16"),
        'sep=;\nMy questions, 2026;;\n;;\nid;question;\n1;"Café, or\ntea?";\n;;\n\n2;x;\n'.encode(),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        json.dumps({"version": "1.1", "data": ROWS, "more": [1]}).encode(),
        "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    ],
    ids=range(8),
)
def test_files_as_they_are_really_saved_read_like_clean_ones(tmp_path, content):
    (tmp_path / "tasks").write_bytes(content)
    assert [row.values for row in read_rows(tmp_path / "tasks", ["id", "question"])] == ROWS


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (TABLE + "3,one, two\n", ":5: the row has more cells"),
        (TABLE + '3,"open\n4,x\n', ":5: the row's quotes"),
        ("a,b\n1,2\n", ":1: found no header"),
        ('{"id": 1}\n\n{"id": 2\n{"id": 3}\n', ":3: the row is not valid JSON"),
        ('[\n{"id": 1},\n7]', ":3: expected a row"),
        ('[\n{"id": 1},\n', ":3: the file ends too early"),
        ('{"id": 1}\n{"id": 1, "id": 2}', ":2: the member 'id' is given twice"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, complaint):
    (tmp_path / "tasks").write_text(content)
    with pytest.raises(TaskFileError, match=complaint):
        list(read_rows(tmp_path / "tasks", ["id", "question"]))


def test_rows_of_any_size_keep_their_lines(tmp_path):
    sizes = random.Random(1)
    rows = [{"id": n, "text": 'é"\n' * sizes.choice([1, 900, 40_000]), "flag": True} for n in range(60)]
    (tmp_path / "tasks").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "]")
    assert [(row.line, row.values) for row in read_rows(tmp_path / "tasks")] == list(enumerate(rows, 2))


def test_actions_show_their_kinds_of_use():
    expected = {
        "apt-get -y install openjdk": {"external"},
        "cd documents && grep -r lease .": {"files"},
        "python3 -c 'print(17 * 25)'": {"computation"},
        "pip install sympy; python3 -c 'import sympy'": {"external", "computation"},
        "cat > answer.txt <<EOF\nthe cat, a curl\nEOF": set(),
        "echo 42 > /testbed/answer.txt": set(),
    }
    assert {command: capabilities.used("bash", {"command": command}) for command in expected} == expected


def test_a_turn_wanders_if_it_calls_nothing_or_learns_nothing():
    def step(turn, function, observation):
        action = {"function": function, "parameters": {"command": "ls"} if function else {}}
        return {"action": action, "observation": observation, "metadata": {"step": turn}}

    steps = [step(1, "bash", "a"), step(1, "bash", "a"), step(2, "bash", "a"), step(3, "", ""), step(4, "bash", "b")]
    assert capabilities.count_turns(steps) == {"turns": 4, "files": 3, "wandering": 2}
