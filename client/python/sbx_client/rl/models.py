# mypy: disable-error-code="import-not-found"
"""Loading and saving models, and building the settings of the libraries that train them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from .config import check_keys
from .errors import RlError
from .output import new_folder
from .transcript import Chat


def load(name: str, options: Mapping[str, Any] | None = None) -> tuple[Any, Chat]:
    """In float32, since a small update is lost in a weight of 16 bits. `options` are the [trainer] table."""
    options = options or {}
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(
            name, **{"dtype": "float32", **options.get("model_init_kwargs", {})}
        )
    except (OSError, ValueError) as error:
        raise RlError(f"cannot load the model {name}: {error}") from error
    ends = model.generation_config.eos_token_id
    stop_tokens = ends if isinstance(ends, list) else [] if ends is None else [ends]
    return model, Chat(tokenizer, stop_tokens, options.get("chat_template_kwargs"))


def load_for_sampling(name: str, options: Mapping[str, Any]) -> tuple[Any, Chat]:
    model, chat = load(name, options)
    return model.cuda() if torch.cuda.is_available() and not options.get("use_cpu") else model, chat


def settings_of(kind: Any, values: Mapping[str, Any], table: str) -> Any:
    """An instance of a library's dataclass, from one of the config's tables."""
    check_keys(values, [field.name for field in dataclasses.fields(kind) if field.init], f"{table}.")
    try:
        return kind(**values)
    except (TypeError, ValueError) as error:
        raise RlError(f"[{table}]: {error}") from error


def with_lora(values: Mapping[str, Any], table: str) -> Any:
    """PEFT's settings, or None for an empty table."""
    if not values:
        return None
    from peft import LoraConfig

    return settings_of(LoraConfig, {"task_type": "CAUSAL_LM", **values}, table)


def save(model: Any, chat: Chat, path: Path) -> None:
    """As a whole model, which any server can load."""
    with new_folder(path) as folder:
        (model.merge_and_unload() if hasattr(model, "merge_and_unload") else model).save_pretrained(folder)
        chat.tokenizer.save_pretrained(folder)
