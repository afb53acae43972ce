# mypy: disable-error-code="import-not-found"
"""sbx-rl warm-up: supervised training on conversations, tokenised and masked as episodes are."""

import itertools
import sys
import tempfile
from pathlib import Path

from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments, set_seed

from .._connection import Json
from ..task_files import Row, read_rows
from . import models
from .config import Config
from .errors import RlError
from .transcript import Chat, Sample, Transcript

IGNORED = -100
DEFAULTS = {
    "num_train_epochs": 1,
    "per_device_train_batch_size": 1,
    "save_strategy": "no",
    "logging_steps": 10,
    "report_to": "none",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
}


def example(row: Row, chat: Chat) -> Json:
    """Only the assistant's tokens have labels."""
    messages = row.values.get("messages")
    if not isinstance(messages, list) or not all(isinstance(each, dict) and "role" in each for each in messages):
        raise row.error("the row needs messages: a list of objects, each with a role")
    runs = [list(run) for _, run in itertools.groupby(messages, lambda each: each["role"] == "assistant")]
    if len(runs) < 2 or runs[0][0]["role"] == "assistant" or any(len(run) > 1 for run in runs[1::2]):
        raise row.error("the messages need a reply of the assistant, and something else before each of its replies")
    try:
        transcript = Transcript(chat, chat.opening(runs[0], row.values.get("tools") or ()))
        for index in range(1, len(runs), 2):
            if index > 1:
                transcript.add_observation(runs[index - 1], sys.maxsize)
            transcript.add_sample(Sample(chat.written(runs[index][0])))
    except (RlError, KeyError, TypeError, ValueError) as error:
        raise row.error(f"the chat template cannot show these messages: {error}") from error
    labels = [token if mask else IGNORED for token, mask in zip(transcript.completion, transcript.mask, strict=True)]
    return {"input_ids": transcript.tokens, "labels": [IGNORED] * len(transcript.prompt) + labels}


def warm_up(config: Config, data: Path, out: Path) -> None:
    set_seed(config.seed)
    lora = models.with_lora(config.warm_up_lora, "warm_up_lora")
    model, chat = models.load(config.model, config.trainer)
    examples = [example(row, chat) for row in read_rows(data, ["messages", "tools"])]
    if not examples:
        raise RlError(f"{data} holds no conversations")
    if lora:
        from peft import get_peft_model

        model = get_peft_model(model, lora)
    chat.tokenizer.pad_token = chat.tokenizer.pad_token or chat.tokenizer.eos_token
    with tempfile.TemporaryDirectory() as unused:
        values = DEFAULTS | config.warm_up | {"output_dir": unused, "seed": config.seed}
        settings = models.settings_of(TrainingArguments, values, "warm_up")
        trainer = Trainer(model, settings, DataCollatorForSeq2Seq(chat.tokenizer), examples)
        trainer.train()
    if trainer.is_world_process_zero():
        models.save(model, chat, out)
