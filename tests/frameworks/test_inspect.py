"""Inspect AI's own checks of a provider, and a task under its mock model."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from sbx_client.inspect_ai import SbxConfig, SbxSandboxEnvironment

# The same two that Inspect's own runner expects of its Docker provider as root.
NEED_MODES_TO_BIND = {
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


@pytest.fixture(params=[None, "nobody"], ids=["root", "nobody"])
async def sandbox_env(request, daemon):
    if not request.param and request.node.originalname in NEED_MODES_TO_BIND:
        request.applymarker(pytest.mark.xfail(reason="root may write any file", strict=True))
    config = SbxConfig(image="minimal", socket=str(daemon.socket), user=request.param)
    environments = await SbxSandboxEnvironment.sample_init("check", config, {})
    yield environments["default"]
    await SbxSandboxEnvironment.sample_cleanup("check", config, environments, False)


def sum_the_file(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "echo $(($(cat sum)))"})
    output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count with
    return output


@pytest.mark.parametrize("form", ["object", "file"])
def test_a_task_runs_under_the_mock_model(form, daemon, scratch, monkeypatch):
    monkeypatch.setenv("SBX_SOCKET", str(daemon.socket))
    monkeypatch.chdir(scratch)
    (scratch / "sbx.json").write_text('{"image": "minimal"}')
    config = SbxConfig(image="minimal", limits={"pids": 64})
    task = inspect_ai.Task(
        dataset=[
            Sample(
                input="Work out the file.",
                target=str(number + 1000),
                files={"sum": f"{number}"},
                setup="echo +1000 >>sum",
            )
            for number in range(4)
        ],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        sandbox="sbx" if form == "file" else SandboxEnvironmentSpec("sbx", config),
    )
    (log,) = inspect_ai.eval(task, model=get_model("mockllm/model", custom_outputs=sum_the_file), display="none")
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert read_eval_log(log.location).eval.sandbox.type == "sbx"
