"""What sbx-agent tells a model, in the words of client/lib/briefing.c and client/agent/loop.c.

tests/system/test_rl_parity.py runs the same replies through both, and fails if a character differs.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

WORKING_DIR = "/testbed"
INPUT_DIR = "/testbed/input"
DOCUMENTS_DIR = "/testbed/documents"
OUTPUT_DIR = "/testbed/output"
HOSTS_TOLD = 40

SYSTEM = """\
You have a Linux computer of your own, on which you are root. Use it to do the user's task.

- Act by calling tools: run commands, view and edit files, and submit when you have finished.
- The shell starts in {working_dir}, and keeps its folder and variables from call to call.
- Any files that come with the task are in {input_dir}. Search long ones; do not print them whole.
- Work out by program whatever a program can work out, and run what you write to see that it is right.
- Only {output_dir} is handed to the user. Put all that was asked for there.
- Nobody can answer questions. Where the task is unclear, take the most sensible reading."""

INSTANCE = (
    "<task>\n{problem_statement}\n</task>\n\n"
    "If the task has an answer, write that alone to {output_dir}/answer.txt. If it asks for files, save them in "
    "{output_dir}. Then call submit."
)

STEPS_REMAINING = "Steps Remaining: {}"
LAST_TURN = (
    "Steps Remaining: 1. This is your last turn: write your best answer to {}/answer.txt if you have not, and call "
    "submit, in this one reply."
)
NO_CALL = (
    "Your reply called no tool, so nothing happened. Call a tool to go on; once your results are saved, call submit."
)
STUCK = "You keep repeating one action, and it keeps failing. Read the error, find its cause, and try a different way."
CUT_OFF = "Your reply was cut off at its length limit; write less at once."
MOVED = "[To save room, this output was moved to {}. Search that file if you need it.]"
PICTURE = "The file is a picture."
PICTURE_REFUSED = "The server refused the picture; examine the file with code."


@dataclass(frozen=True)
class Briefing:
    """The prompts and folders of one task. `prompts` has the keys of sbx-agent's --prompt_config."""

    prompts: Mapping[str, Any]
    problem: str
    files: Mapping[str, str | None]

    @property
    def working_dir(self) -> str:
        return str(self.prompts.get("working_dir", WORKING_DIR))

    @property
    def input_dir(self) -> str:
        return str(self.prompts.get("input_dir", DOCUMENTS_DIR if self.files else INPUT_DIR))

    @property
    def output_dir(self) -> str:
        return str(self.prompts.get("output_dir", OUTPUT_DIR))

    def system(self, policy: Mapping[str, Any]) -> str:
        text = self._fill(self.prompts.get("system_prompt", SYSTEM))
        return (text and text + "\n\n") + _describe_network(policy.get("network", {}))

    def instance(self) -> str:
        return self._fill(self.prompts.get("instance_prompt", INSTANCE))

    def _fill(self, template: str) -> str:
        marks = {
            "{{": "{",
            "}}": "}",
            "{problem_statement}": self.problem,
            "{working_dir}": self.working_dir,
            "{input_dir}": self.input_dir,
            "{output_dir}": self.output_dir,
            "{command_docs}": "",
            "{demo}": "",
        }
        return re.sub("|".join(map(re.escape, marks)), lambda match: marks[match[0]], template)


def _describe_network(network: Mapping[str, Any]) -> str:
    hosts = network.get("allow") or []
    if network.get("mode") == "nat":
        return "This computer can reach the public internet."
    if network.get("mode") != "proxy" or not hosts:
        return "This computer has no network: nothing can be downloaded, so use what is installed."
    if "*" in hosts:
        return "This computer can reach the public internet, through the proxy in $http_proxy."
    told = " ".join(hosts[:HOSTS_TOLD]) + (f" and {len(hosts) - HOSTS_TOLD} more" if hosts[HOSTS_TOLD:] else "")
    return f"This computer can reach only these hosts, through the proxy in $http_proxy: {told}"
