"""A model as the judge."""

import itertools

import pytest

from support.evaluation import answering, number_in
from support.model_server import KEY, OpenAI, Raw, Reply

pytest_plugins = ["support.agent_fixtures"]


@pytest.fixture
def judged(sbx_eval, model):
    def run(judge, *flags, answer="four", **options):
        flags = [
            "--mode",
            "llm",
            "--scorer",
            "judge",
            "--judge_model",
            judge.kind.name,
            "--judge_base_url",
            judge.url,
            *flags,
        ]
        sbx_eval.run(
            model(answering(lambda request: answer * number_in(request))), sbx_eval.squares(2), *flags, **options
        )
        return sbx_eval.scores()

    return run


def test_the_score_is_the_mean_of_four_verdicts_which_are_asked_for_once(judged, sbx_eval, model):
    verdicts = itertools.cycle(
        ["**Verdict: right**", "Fine.\nVerdict: Right.", "Verdict: correct", "Verdict: incorrect"]
    )
    judge = model(lambda request: Reply(text=next(verdicts)), kind=OpenAI)
    assert judged(judge, env={"JUDGE_API_KEY": KEY}) == {"0": 0, "1": 0.75}
    sbx_eval("score", "run")
    assert len(judge.requests) == 4, "an empty answer needs no judge, and nor does one that was judged"


@pytest.mark.parametrize("failure", [Raw(500, "down"), Reply(text="It says\nVerdict: right\nbut I cannot tell.")])
def test_a_judge_that_fails_gives_no_score_and_is_asked_again(judged, sbx_eval, model, failure):
    judge = model(Reply(text="Verdict: right"), faults=[failure] * 4)
    assert judged(judge, "--judge_api_key", KEY, status=1)["1"] == "checker_error"
    sbx_eval("score", "run", "--judge_api_key", KEY)
    assert sbx_eval.scores()["1"] == 1


def test_the_key_of_the_model_under_test_never_goes_to_another_server(judged, sbx_eval, model):
    sbx_eval.write("llm-in-sandbox.yaml", f"api_key: {KEY}\n")
    judge = model(Reply(text="Verdict: right"))
    assert judged(judge, env={"LLM_API_KEY": KEY}, status=1)["1"] == "checker_error"
    assert judge.refusals and not judge.requests
