"""Runs the recipe of docs/inside.md for other agents, as it is written there, but for the model's address."""

import contextlib
import json
import re
import subprocess

import pytest

from support import CHECKOUT
from support.model_server import KEY, ModelServer, OpenAI, bash
from support.programs import host_settings


class Gpt5(OpenAI):
    name = "gpt-5"


@pytest.mark.timeout(900)
def test_mini_swe_agent_works_inside_a_sandbox_without_the_key(start_daemon, default_image, prefix, scratch):
    section = (CHECKOUT / "docs/inside.md").read_text().partition("## Other agents")[2]
    profile, recipe = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    (scratch / "key").write_text(KEY)
    (scratch / "project").mkdir()
    (scratch / "project/sum.py").write_text("print(1 - 1)\n")
    script = bash("sed -i 's/-/+/' sum.py; env"), bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")

    with contextlib.closing(ModelServer(*script, kind=Gpt5)) as server:
        network = json.loads(profile)["network"]
        network["gateways"]["model"] |= {"url": server.url, "secret_file": str(scratch / "key")}
        daemon = start_daemon(profiles={"agent": {"network": network}}, env=host_settings())
        env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "SBX_SOCKET": str(daemon.socket)}
        subprocess.run(["bash", "-ec", recipe], cwd=scratch, env=env, stdin=subprocess.DEVNULL, check=True)

    trajectory = (scratch / "result/run.json").read_text()
    assert json.loads(trajectory)["info"]["exit_status"] == "Submitted"
    assert "OPENAI_API_KEY=none" in trajectory
    assert KEY not in trajectory
    assert (scratch / "fixed/sum.py").read_text() == "print(1 + 1)\n"
