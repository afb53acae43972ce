"""sbx-eval from end to end, with no package installed. The lane `eval` has the rest."""

import pytest

from support.evaluation import answering, in_sandbox, number_in
from support.model_server import KEY, SUBMIT, Reply, bash

pytest_plugins = ["support.agent_fixtures"]


def test_one_command_gives_the_lift(sbx_eval, model, scratch):
    def first(request):
        n = number_in(request)
        return (
            bash(f"echo $(({n} ** 2)) >/testbed/answer.txt") if in_sandbox(request) else Reply(text=f"Answer: {2 * n}")
        )

    report = sbx_eval.run(model(first, SUBMIT), sbx_eval.squares(8), "--num-workers=4", bare=True)
    task = report["tasks"]["squares"]
    assert (task["lift"]["before"], task["lift"]["after"], task["lift"]["difference"]) == (0.25, 1, 0.75)
    assert 0.3 < task["lift"]["interval"][0] < 0.75 < task["lift"]["interval"][1] <= 1
    assert task["arms"]["sandbox"]["capability_use"] == {"external": 0, "files": 0, "computation": 0.5}
    assert report["sandboxes"][0]["profile"] == "packages" and report["sandboxes"][0]["image_digest"]
    assert "+75.0" in sbx_eval.last.stdout
    assert not [path for path in scratch.rglob("*") if path.is_file() and KEY in path.read_text()]


def test_a_missing_checker_is_counted_apart_and_says_what_to_install(sbx_eval, model):
    server = model(answering(lambda request: "0"))
    report = sbx_eval.run(server, sbx_eval.squares(2), "--scorer", "math", "--mode", "llm", bare=True, status=1)
    assert report["tasks"]["squares"]["arms"]["plain"]["unscored"] == {"missing_checker": 2}
    assert sbx_eval.json("run/results.json")["mean_score"] is None
    assert "sbx-client[eval]" in sbx_eval.last.stdout


@pytest.mark.parametrize("task", ["math", "folder"])
def test_a_task_that_needs_the_extra_says_so(sbx_eval, task):
    sbx_eval.write("folder/config.yaml", "dataset: json\n")
    assert "sbx-client[eval]" in sbx_eval("show", "--task", task, bare=True, status=2).stderr
