"""A run's settings: a TOML file, and --set over it."""

import difflib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._connection import Json
from ..task_files import open_text
from .errors import RlError
from .group import Settings

SHIPPED = Path(__file__).with_name("configs")
REPLY_TOKENS = 8192

_TABLES = ("environment", "trainer", "lora", "warm_up", "warm_up_lora")
_TOP = {"model": str, "seed": int, "prompts": int, "rollouts": int, **dict.fromkeys(_TABLES, dict)}
_ENVIRONMENT = {
    "image": str,
    "profile": str,
    "storage": str,
    "limits": dict,
    "max_steps": int,
    "max_token_limit": int,
    "max_tokens_per_call": int,
    "run_code": bool,
}
_LEAST = {"seed": 0, "rollouts": 2}
_KINDS = {str: "text", int: "a whole number", bool: "true or false", dict: "a table"}


@dataclass(frozen=True)
class Config:
    model: str
    seed: int = 0
    prompts: int = 8  # for each update
    rollouts: int = 8  # for each prompt
    environment: Json = field(default_factory=dict)
    trainer: Json = field(default_factory=dict)  # TRL's GRPOConfig
    lora: Json = field(default_factory=dict)  # PEFT's LoraConfig; without it all weights are trained
    warm_up: Json = field(default_factory=dict)  # transformers' TrainingArguments
    warm_up_lora: Json = field(default_factory=dict)

    @property
    def reply_tokens(self) -> int:
        return int(self.environment.get("max_tokens_per_call", REPLY_TOKENS))

    def settings(self, prompts: Mapping[str, Any], socket: str | None = None) -> Settings:
        return training_settings(self.environment, prompts, socket)


def training_settings(environment: Mapping[str, Any], prompts: Mapping[str, Any], socket: str | None) -> Settings:
    _check(environment, _ENVIRONMENT, "environment.")
    given = {key: value for key, value in environment.items() if key != "max_tokens_per_call"}
    return Settings(**given, prompts=prompts, socket=socket, move_observations=False)


def check_keys(table: Iterable[str], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            near = difflib.get_close_matches(key, known, n=1)
            raise RlError(f"there is no setting {prefix}{key}" + (f"; did you mean {prefix}{near[0]}?" if near else ""))


def _check(table: Mapping[str, Any], kinds: Mapping[str, type], prefix: str) -> None:
    check_keys(table, kinds, prefix)
    for key, value in table.items():
        if type(value) is not kinds[key]:
            raise RlError(f"{prefix}{key} must be {_KINDS[kinds[key]]}, not {value!r}")
        if kinds[key] is int and table[key] < _LEAST.get(key, 1):
            raise RlError(f"{prefix}{key} must be at least {_LEAST.get(key, 1)}")


def _assign(values: Json, assignment: str) -> None:
    path, equals, text = assignment.partition("=")
    *tables, key = path.strip().split(".")
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise RlError(f"--set {path}: {table} is no table")
    if not equals:
        raise RlError(f"--set takes KEY=VALUE, such as trainer.max_steps=10, not {assignment!r}")
    try:
        values[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        values[key] = text


def load(name: str, assignments: Iterable[str] = (), model: str | None = None) -> Config:
    """`name` is a file, or one of the shipped configs."""
    shipped = SHIPPED / f"{name}.toml"
    with open_text(shipped if "/" not in name and shipped.exists() else name) as file:
        try:
            values = tomllib.loads(file.read())
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise RlError(f"{name}: {error}") from None
    for assignment in assignments:
        _assign(values, assignment)
    values |= {"model": model} if model else {}
    _check(values, _TOP, "")
    _check(values.get("environment", {}), _ENVIRONMENT, "environment.")
    if "model" not in values:
        raise RlError(f"{name} names no model; add one, or give --model")
    return Config(**values)
