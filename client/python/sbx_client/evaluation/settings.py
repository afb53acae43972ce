"""What a run is told: flags first, then what its folder remembers, then variables, a settings file and defaults."""

import argparse
import math
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .scorers import SCORERS
from .storage import EvalError, Json
from .tasks import expand, read_yaml

SETTINGS_FILES = (
    "llm-in-sandbox.yaml",
    "llm_in_sandbox.yaml",
    "~/.llm-in-sandbox/config.yaml",
    "~/.llm-in-sandbox.yaml",
)
WITHHELD = "(not recorded)"


def number(kind: Callable[[str], float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        bounds = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
        raise argparse.ArgumentTypeError(f"expected a {'whole ' * (kind is int)}number {bounds}, not {text!r}")

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(choices)}, not {text!r}")
        return text

    return parse


def _switch(text: str) -> bool:
    return _one_of("true", "false", "1", "0")(text.lower()) in ("true", "1")


def _path(text: str) -> str:
    return str(Path(text).expanduser().absolute())


def _path_or_name(text: str) -> str:
    return _path(text) if Path(text).expanduser().exists() else text


def _image(name: str) -> str:
    return "default" if name.startswith(("cdx123/llm-in-sandbox", "llm-in-sandbox:")) else name


@dataclass(frozen=True)
class Flag:
    name: str
    group: str
    help: str
    parse: Callable[[str], Any] = str
    default: Any = None
    variable: str | None = None
    for_agent: bool = False  # passed on to sbx-agent batch
    fixed: bool = False  # episodes that differ in it do not belong in one run
    saved: bool = True


_COUNT = number(int, 1)
_AGENT: Json = {"for_agent": True, "fixed": True}
FLAGS = (
    Flag("task", "tasks", "suite, paper, a task of theirs, a file or a folder; several with commas", fixed=True),
    Flag("start_id", "tasks", "the first row to do, from 0", number(int, 0)),
    Flag("end_id", "tasks", "the row to stop before", number(int, 0)),
    Flag("repeats", "tasks", "attempts at each problem", number(int, 1, 1024), 1),
    Flag("problems", "tasks", "in each task of the suite", number(int, 1, 100_000), 40),
    Flag("seed", "tasks", "of the suite", number(int, 0), 0, fixed=True),
    Flag("dataset", "tasks", "a data set or folder to take the paper's tasks from", _path_or_name),
    Flag("split", "tasks", "in place of the task's own", fixed=True),
    Flag("prompt_config", "tasks", "prompts in YAML, in place of the task's own", _path, fixed=True),
    Flag("mode", "episodes", "both, llm-in-sandbox or llm", _one_of("both", "llm-in-sandbox", "llm"), "both"),
    Flag("documents", "episodes", "in the sandbox: files, prompt or both", _one_of("files", "prompt", "both"), "files"),
    Flag("llm_name", "episodes", "the model", variable="LLM_NAME", **_AGENT),
    Flag("llm_base_url", "episodes", "its server", variable="LLM_BASE_URL"),
    Flag("api_key", "episodes", "the server's key", variable="LLM_API_KEY", saved=False),
    Flag(
        "settings", "episodes", "a YAML file with those three", _path, variable="LLM_IN_SANDBOX_CONFIG", for_agent=True
    ),
    Flag("temperature", "episodes", "for sampling", number(float, 0, 100), 1.0, "LLM_TEMPERATURE", **_AGENT),
    Flag("extra_body", "episodes", "JSON to add to each request", **_AGENT),
    Flag("max_steps", "episodes", "replies of the model", _COUNT, 100, **_AGENT),
    Flag("max_token_limit", "episodes", "tokens in a conversation in the sandbox", _COUNT, 65536, **_AGENT),
    Flag("max_tokens_per_call", "episodes", "tokens in a reply there", _COUNT, 65536, **_AGENT),
    Flag("max_response_len", "episodes", "tokens in a plain reply", _COUNT, 65536, **_AGENT),
    Flag("image", "episodes", "of the sandboxes; also --docker_image", _image, "default", **_AGENT),
    Flag("profile", "episodes", "of the sandboxes", default="packages", **_AGENT),
    Flag("run_code", "episodes", "also offer the model a lasting IPython", _switch, **_AGENT),
    Flag("save_litellm_response", "episodes", "save each request and reply", _switch, for_agent=True),
    Flag("price_input", "episodes", "of a million prompt tokens", number(float, 0), **_AGENT),
    Flag("price_cached", "episodes", "of a million cached ones", number(float, 0), **_AGENT),
    Flag("price_output", "episodes", "of a million generated ones", number(float, 0), **_AGENT),
    Flag("num_workers", "machine", "episodes at once", number(int, 1, 4096), 1, "LLM_NUM_WORKERS"),
    Flag("max_retries", "machine", "of a failed request", number(int, 0, 100), for_agent=True),
    Flag("request_timeout", "machine", "seconds that a server may stay silent", _COUNT, for_agent=True),
    Flag("ray", "machine", "run on this Ray cluster: HOST:PORT or auto; off undoes it"),
    Flag("socket", "machine", "the daemon's", _path, saved=False),
    Flag("scorer", "scoring", f"in place of the task's own: {', '.join(SCORERS)}", _one_of(*SCORERS)),
    Flag("judge_model", "scoring", "the model that judges answers"),
    Flag("judge_base_url", "scoring", "its server"),
    Flag("judge_api_key", "scoring", "that server's key", variable="JUDGE_API_KEY", saved=False),
    Flag("judge_repeats", "scoring", "verdicts to average", number(int, 1, 100), 4),
    Flag("ifbench", "scoring", "IFBench's checkout or package", _path_or_name, variable="IFBENCH_PATH"),
    Flag("keep_snapshots", "scoring", "for a day, so that changed hidden tests can be run", _switch, False),
)


def add_flags(parser: argparse.ArgumentParser, groups: Collection[str]) -> None:
    sections = {group: parser.add_argument_group(group) for group in groups}
    for flag in FLAGS:
        if flag.group in sections:
            notes = (f" ({flag.default})" if flag.default else "") + (f" [${flag.variable}]" if flag.variable else "")
            bare: Json = {"nargs": "?", "const": True} if flag.parse is _switch else {}
            sections[flag.group].add_argument(
                f"--{flag.name}", type=flag.parse, metavar="X", help=flag.help + notes, **bare
            )


def _from_variables() -> Json:
    found = {}
    for flag in FLAGS:
        if text := os.environ.get(flag.variable or ""):
            try:
                found[flag.name] = flag.parse(text)
            except argparse.ArgumentTypeError as error:
                raise EvalError(f"${flag.variable}: {error}") from None
    return found


def _places(named: str | None) -> list[Path]:
    return [Path(named)] if named else [path for name in SETTINGS_FILES if (path := Path(name).expanduser()).exists()]


def file_with_key(settings: Json) -> Path | None:
    named = settings.get("settings")
    return _places(named)[0] if "api_key" in _from_file(named) else None


def _from_file(named: str | None) -> Json:
    places = _places(named)
    config = read_yaml(places[0]) if places else {}
    return {name: str(config[name]) for name in ("llm_name", "llm_base_url", "api_key") if config.get(name)}


def resolve(arguments: argparse.Namespace, remembered: Json) -> Json:
    given = {flag.name: value for flag in FLAGS if (value := getattr(arguments, flag.name, None)) not in (None, "")}
    if "task" in given:
        given["task"] = expand(given["task"])
    if getattr(arguments, "run_dir", None):
        # Such a command means the same whether or not the folder has been used before.
        given = _from_variables() | given
    for flag in FLAGS:
        if remembered and flag.fixed and given.get(flag.name, before := remembered.get(flag.name)) != before:
            raise EvalError(f"this run was begun with --{flag.name} {before}; keep to that, or use a new folder")
    settings = _from_variables() | {name: value for name, value in remembered.items() if value != WITHHELD} | given
    defaults = {flag.name: flag.default for flag in FLAGS if flag.default is not None}
    settings = defaults | _from_file(settings.get("settings")) | settings
    for name in remembered.keys() - settings.keys():
        if hasattr(arguments, name):
            raise EvalError(f"give --{name} again; it was not recorded, since it may hold a key")
        settings[name] = WITHHELD
    return settings


def to_save(settings: Json) -> Json:
    """Without keys, and without addresses that may hold one."""
    saved = {flag.name: settings[flag.name] for flag in FLAGS if flag.saved and flag.name in settings}
    urls = [name for name in saved if name.endswith("_url")]
    return saved | {name: WITHHELD for name in urls if re.search(r"(?i)@|[?&][^=]*(?:key|token|sig)", saved[name])}


def agent_flags(settings: Json) -> list[str]:
    return [f"--{flag.name}={settings[flag.name]}" for flag in FLAGS if flag.for_agent and flag.name in settings]
