"""A tiny random model and a task for it, made on the spot.

Its vocabulary has whole calls as single tokens, and they start with a large weight, so that it acts in its sandbox and
is sometimes right without having learnt anything.
"""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from sbx_client.rl.cli import main

END = "<|end|>"
SUBMIT = '<tool_call>{"name":"submit"}'
LOOK, RIGHT, WRONG = [
    '<tool_call>{"name":"bash","arguments":{"command":"' + command + '"}}' + rest
    for command, rest in [("cat documents/*", ""), ("echo B >answer.txt", SUBMIT), ("echo C >answer.txt", SUBMIT)]
]
SECRET = "<only-in-files>"

TEMPLATE = (
    "{% if tools %}{{ tools | map(attribute='function.name') | join(' ') }}{% endif %}"
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}"
    "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}{% endfor %}"
    "<|end|>\n{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)


def make_model(folder):
    letters = {letter: number for number, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(letters, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_tokens([LOOK, RIGHT, WRONG, SECRET])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, initializer_range=0.1, **sizes)
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1
        model.lm_head.weight[tokenizer.convert_tokens_to_ids([LOOK, RIGHT, WRONG, END]), 0] = torch.tensor(
            [3.3, 3, 3, 3]
        )
    model.save_pretrained(folder)
    return folder


def make_task(folder):
    question = "Which? A. no B. yes C. no"
    rows = [{"context": f"{SECRET} {number}", "question": question, "answer": "B"} for number in range(8)]
    (folder / "rows.json").write_text(json.dumps(rows))
    flags = ["--distractors", "1", "--test-fraction", "0.25", "--instruction", ""]
    assert main(["prepare", str(folder / "rows.json"), "--out", str(folder / "task"), *flags]) == 0
    with open(folder / "task/config.yaml", "a") as file:
        file.write('system_prompt: ""\ninstance_prompt: "{problem_statement}"\n')
    return folder / "task"
