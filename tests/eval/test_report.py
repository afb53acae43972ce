"""The report's figures and page, and comparing runs."""

import json
import random
import re
import urllib.parse

import pytest

from sbx_client.evaluation.intervals import by_question, interval, paired
from support.evaluation import answering, in_sandbox, number_in
from support.model_server import SUBMIT, Raw, Reply, bash

pytest_plugins = ["support.agent_fixtures"]


def right_below(limit):
    return answering(lambda request: str(number_in(request) ** 2 if number_in(request) < limit else -1))


def test_the_interval_covers_the_true_lift_about_95_times_in_100(monkeypatch):
    monkeypatch.setattr("sbx_client.evaluation.intervals.RESAMPLES", 500)
    draw = random.Random(1)
    intervals = [interval([draw.choices([-1, 0, 1], [1, 6, 3], k=60)]) for _ in range(300)]
    assert 0.91 < sum(low <= 0.2 <= high for low, high in intervals) / 300 < 0.98


def test_repeats_of_a_question_do_not_narrow_the_interval():
    def lift(repeats):
        def scores(right):
            return by_question({"question": n, "score": float(n < right)} for n in list(range(30)) * repeats)

        return paired([(scores(10), scores(16))])

    assert lift(16) == lift(1)


def test_pairing_removes_the_spread_that_both_modes_share():
    before = {n: n / 50 for n in range(40)}
    assert paired([(before, {n: score + 0.1 for n, score in before.items()})])["interval"] == pytest.approx([0.1, 0.1])


def test_rows_that_repeat_a_question_under_other_ids_are_one_question(sbx_eval, model):
    rows = [{"question": f"number {n}", "answer": n * n} for n in (0, 0, 0, 1)]
    lift = sbx_eval.run(model(right_below(1)), sbx_eval.write("t.jsonl", rows))["tasks"]["t"]["lift"]
    assert (lift["questions"], lift["before"]) == (2, 0.5)


def test_tokens_turns_and_use_are_those_of_the_episode(sbx_eval, model):
    def first(request):
        return bash("ls /testbed", prompt_tokens=300) if in_sandbox(request) else Reply(text="0")

    connect = "printf 'CONNECT x.invalid:443 HTTP/1.1\\r\\n\\r\\n'"
    refused = bash(f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; {connect} >&3; read <&3")
    server = model(first, refused, bash("echo $((1 - 1)) >answer.txt"), SUBMIT)
    task = sbx_eval.run(server, sbx_eval.squares(1), "--price_output", 1e6)["tasks"]["squares"]
    (episode,) = sbx_eval.lines("run/squares_LLMinSandbox/episodes.jsonl")
    arm, seen = task["arms"]["sandbox"], episode["environment_tokens"]
    assert (arm["turns"], arm["tokens"], arm["billed_tokens"], arm["cost"]) == (4, 380 + seen, 680, 80)
    assert (arm["environment_token_share"], task["lift"]["token_ratio"]) == (seen / (380 + seen), (380 + seen) / 120)
    assert arm["capability_use"] == {"external": 0, "files": 0.25, "computation": 0.25}
    assert (arm["refusals"], task["lift"]["interval"]) == (1, None)
    assert 0 < arm["environment_time_share"] < 1 and arm["queries_per_minute"] > 0


def test_the_page_links_every_trajectory_and_keeps_text_as_text(sbx_eval, model, scratch):
    hostile = "<script>alert(1)</script>\x1b[2J"
    rows = [{"id": name, "question": name, "answer": hostile} for name in (hostile, "../up", "a b#?%")]
    sbx_eval.run(model(answering(lambda request: hostile)), sbx_eval.write("<img src=x>\x1b.jsonl", rows))
    page = (scratch / "run/report.html").read_text()
    assert not re.search("<script|<img|\x1b", page) and "\x1b" not in sbx_eval.last.stdout + sbx_eval.last.stderr
    links = {scratch / "run" / urllib.parse.unquote(link) for link in re.findall('href="([^"]*)"', page)}
    assert len(links) == 6 and all(link.is_file() and link.resolve().is_relative_to(scratch / "run") for link in links)


def test_runs_of_one_mode_each_are_reported_together(sbx_eval, model, scratch):
    task = sbx_eval.squares(4)
    sbx_eval.run(model(right_below(1)), task, "--mode", "llm", name="a")
    sbx_eval.run(model(right_below(3)), task, "--mode", "llm-in-sandbox", name="b")
    report = json.loads(sbx_eval("report", "a", "b", "--json", "--out", "both").stdout)
    assert report["tasks"]["squares"]["lift"]["difference"] == 0.5
    assert 'href="./../b/episodes/0/report.html"' in (scratch / "both/report.html").read_text()
    assert "two of these runs" in sbx_eval("report", "a", "a", status=2).stderr


def test_compare_names_what_changed_and_fails_only_when_asked(sbx_eval, model):
    task = sbx_eval.squares(20)
    outage = model(lambda request: Raw(500, "down") if number_in(request) == 3 else right_below(20)(request))
    for name, server in {
        "all": model(right_below(20)),
        "most": model(right_below(19)),
        "half": model(right_below(10)),
    }.items():
        sbx_eval.run(server, task, "--mode", "llm", "--temperature", len(name), name=name)
    sbx_eval.run(outage, task, "--mode", "llm", name="outage", status=1)

    shown = sbx_eval("compare", "all", "most").stdout
    assert "temperature: 3.0 > 4.0" in shown and "-5.0" in shown and "1 worse: 19" in shown
    sbx_eval("compare", "all", "most", "--max_drop", 5)
    sbx_eval("compare", "all", "most", "--max_drop", 4.9, status=3)
    sbx_eval("compare", "all", "most", "--significant")
    sbx_eval("compare", "all", "half", "--significant", status=3)
    sbx_eval("compare", "half", "all", "--max_drop", 0)
    assert "1 questions that had a score" in sbx_eval("compare", "all", "outage", "--significant", status=3).stdout
