"""Real optimiser steps of a tiny random model, on episodes in real sandboxes."""

import contextlib
import csv
import json
import re
from unittest import mock
from xml.etree import ElementTree

import datasets
import pytest
import torch
from tiny import END, LOOK, RIGHT, SECRET, make_model, make_task
from transformers import AutoModelForCausalLM, TrainerCallback
from trl.generation.vllm_generation import VLLMGeneration

from sbx_client.rl import config as configs
from sbx_client.rl import models
from sbx_client.rl.advantages import leave_one_out
from sbx_client.rl.cli import main
from sbx_client.rl.rollout import Stage
from sbx_client.rl.run_folder import RunFolder
from sbx_client.rl.sampler import LocalSampler
from sbx_client.rl.tasks import Task
from sbx_client.rl.trainer import SandboxTrainer, grpo_settings, vllm_sampler
from sbx_client.rl.transcript import Sample
from sbx_client.rl.warm_up import IGNORED, example
from sbx_client.task_files import Row
from support import agent_fixtures
from support.evaluation import answering
from support.model_server import ModelServer

sbx_eval = agent_fixtures.sbx_eval

CONFIG = """
model = "{}"
prompts = 2
rollouts = 4
environment = {{ image = "minimal", max_steps = 3, max_tokens_per_call = 2 }}
trainer = {{ use_cpu = true, bf16 = false, activation_checkpointing = false, max_steps = 2, learning_rate = 1e-2 }}
warm_up = {{ use_cpu = true, learning_rate = 1e-2, num_train_epochs = 3 }}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return make_task(tmp_path_factory.mktemp("task"))


@pytest.fixture
def config(daemon, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SBX_SOCKET", str(daemon.socket))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.toml").write_text(CONFIG.format(model))
    return configs.load("tiny.toml")


def sbx_rl(words):
    return main([*words.split(), "--config", "tiny.toml"])


def weights(model):
    model = model if isinstance(model, torch.nn.Module) else AutoModelForCausalLM.from_pretrained(model)
    return torch.cat([each.detach().flatten() for each in model.parameters()])


def sampled_by_the_model(tokenizer, transcript):
    """From the text alone: all that follows an <assistant>, up to its end or its second token."""
    names = tokenizer.convert_ids_to_tokens(transcript.tokens)
    starts = [at for at in range(len(names)) if "".join(names[max(at - 11, 0) : at]) == "<assistant>"]
    return [at for start in starts for at in [start, start + 1][: 1 if names[start] == END else 2]]


def test_two_updates_follow_the_gradient_of_the_models_own_tokens_alone(config, task, tmp_path, client):
    trainer = SandboxTrainer(config, Task(task, "train"), RunFolder(tmp_path / "run"))
    trainer.args.max_grad_norm = 0
    trainer.spare_logits = False  # the first update goes the way of a GPU's
    tokenizer, start = trainer.processing_class, weights(trainer.model)
    sample, checked, destroyed = trainer.sampler, [], []

    def sampler_that_breaks_a_sandbox():
        if not destroyed:
            inner = sample()

            def breaking(contexts, budgets):
                if not destroyed:
                    destroyed.append(client.call("destroy", sandbox=client.call("list")["sandboxes"][0]["sandbox"]))
                    return [Sample(tokenizer.convert_tokens_to_ids([LOOK, END]))] * len(contexts)
                return inner(contexts, budgets)

            return breaking
        return sample()

    class Check(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            rewards = [episode.reward for episode in trainer.episodes]
            loss, count, read = 0, 0, ""
            for episode, advantage in zip(trainer.episodes, leave_one_out(rewards, 4), strict=True):
                if episode.reward is not None:
                    tokens = torch.tensor(episode.transcript.tokens)
                    own = torch.tensor(sampled_by_the_model(tokenizer, episode.transcript))
                    chances = model(tokens[None]).logits[0].log_softmax(-1)
                    loss, count = loss - advantage * chances[own - 1, tokens[own]].sum(), count + len(own)
                    read += tokenizer.decode(tokens) * bool(advantage)
            expected = torch.autograd.grad(loss / count, list(model.parameters()))
            for parameter, gradient in zip(model.parameters(), expected, strict=True):
                torch.testing.assert_close(parameter.grad, gradient, atol=1e-5, rtol=1e-3)
            assert expected[-1].abs().max() > 1e-3
            assert re.search(f"<tool>{SECRET}", read), "no episode with an advantage read a file"
            checked.append(rewards.count(None))
            trainer.spare_logits = True

    trainer.sampler = sampler_that_breaks_a_sandbox
    trainer.add_callback(Check())
    trainer.train()
    assert checked == [1, 0] and not torch.equal(weights(trainer.model), start)
    assert [entry["sandbox/masked"] for entry in trainer.state.log_history[:2]] == [1, 0]


def test_a_run_that_was_cut_short_ends_as_one_that_was_not(config, task, model, tmp_path, capsys):
    train = f"train {task} --set lora.r=2 --set trainer.save_steps=1"
    assert sbx_rl(f"{train} --out whole") == sbx_rl(f"{train} --out cut --set trainer.max_steps=1") == 0
    (tmp_path / "cut/checkpoint-2").mkdir()  # as a kill in mid-save leaves it
    assert sbx_rl(f"{train} --out cut --set seed=5") == 1
    assert "was started with another seed" in capsys.readouterr().err
    assert sbx_rl(f"{train} --out cut") == 0
    assert "going on from cut/checkpoint-1" in capsys.readouterr().out
    assert torch.equal(weights("cut/model"), weights("whole/model"))
    assert not torch.equal(weights("cut/model"), weights(model))

    curves = (tmp_path / "cut/curves.csv").read_text()
    assert curves == (tmp_path / "whole/curves.csv").read_text()
    points = list(csv.DictReader(curves.splitlines()))
    assert [point["update"] for point in points] == ["1", "2"]
    assert all(float(points[0][name]) > 0 for name in ("reward", "turns", "files"))
    assert len(ElementTree.parse("cut/curves.svg").findall(".//{*}polyline")) == 6


def test_training_stops_when_every_episode_is_masked(config, task, monkeypatch, capsys):
    monkeypatch.setattr("sbx_client.rl.trainer.BROKEN_BATCHES", 1)
    monkeypatch.setattr("sbx_client.rl.cli._task", lambda given, _, split: Task(given.task, split))
    assert sbx_rl(f"train {task} --out run --socket absent.sock") == 1
    assert "was masked: no daemon is listening" in capsys.readouterr().err


def test_exported_episodes_are_learnt_as_they_were_played(config, task, model, tmp_path, capsys):
    assert sbx_rl(f"evaluate {task} --repeats 4 --out held.jsonl") == 0
    assert re.search(r"Reward, plain +2 ", capsys.readouterr().out)
    assert main(["export", "held.jsonl", "--out", "chat.jsonl"]) == 0
    assert sbx_rl("warm-up chat.jsonl --out warm") == 0
    assert not torch.equal(weights("warm"), weights(model))

    _, chat = models.load(str(model))
    row = Row(json.loads((tmp_path / "chat.jsonl").read_text().splitlines()[0]), "chat.jsonl", 1)
    made = example(row, chat)
    learnt = chat.tokenizer.decode([label for label in made["labels"] if label != IGNORED])
    assert "echo B" in learnt and learnt.endswith(END) and not re.search(f"{SECRET}|Steps|<assistant>", learnt)


def test_tokens_are_those_of_the_whole_conversation(config, task, model):
    loaded, (_, chat) = Task(task, "train"), models.load(str(model))
    replies = iter(["Hm.", '<tool_call>{"name": "bash", "arguments": {"command": "cat documents/*"}}', RIGHT])
    stage = Stage(config.settings(loaded.prompts), loaded.score, chat, 200)
    (episode,) = stage.play(loaded.rows[:1], lambda *_: [Sample(chat.encode(next(replies) + END))])
    made = example(Row(episode.record | {"messages": episode.record["messages"][:5]}, "", 1), chat)
    whole = chat.tokenizer.decode(episode.transcript.tokens)
    assert episode.reward == 1 and whole.startswith("bash editor submit<system>")
    assert whole.startswith(chat.tokenizer.decode(made["input_ids"]) + f"\n<tool>{SECRET}")


def test_an_observation_past_the_token_cap_ends_the_episode_with_zero(config, task, model):
    loaded, (_, chat) = Task(task, "train"), models.load(str(model))
    call = '<tool_call>{"name": "bash", "arguments": {"command": "echo B >answer.txt; seq 999"}}'
    settings = configs.training_settings(config.environment | {"max_token_limit": 3000}, loaded.prompts, None)
    (episode,) = Stage(settings, loaded.score, chat, 200).play(loaded.rows[:1], lambda *_: [Sample(chat.encode(call))])
    assert (episode.reward, episode.record["stop_reason"], all(episode.transcript.mask)) == (0, "token_limit", True)


def test_the_sampler_draws_what_the_model_would_without_any_cache(model):
    network, _ = models.load(str(model))
    torch.manual_seed(1)
    for parameter in network.parameters():
        parameter.data.normal_(std=0.5)
    sampler = LocalSampler(network, {7}, 0, seed=0)
    contexts, budgets = [[1, 2, 3], [1, 2, 3], [1, 2, 4, 5, 6, 9], [8]], [3, 6, 5, 1]
    for _ in range(2):
        for context, budget, sample in zip(contexts, budgets, sampler(contexts, budgets), strict=True):
            for token in sample.tokens:
                assert token == network(torch.tensor([context])).logits[0, -1].argmax()
                context.append(token)
            assert len(sample.tokens) == budget or sample.tokens[-1] == 7
            context += [11, 12]

    drawn = [tuple(sample.tokens) for sample in LocalSampler(network, (), 0.3, seed=0)([[1, 2]] * 2000, [2] * 2000)]
    likeliest = max(set(drawn), key=drawn.count)
    chances = (network(torch.tensor([[1, 2, likeliest[0]]])).logits[0, 1:] / 0.3).softmax(-1)
    expected = (chances[0, likeliest[0]] * chances[1, likeliest[1]]).item()
    assert drawn.count(likeliest) / 2000 == pytest.approx(expected, abs=0.04)


def test_the_papers_config_is_the_papers_recipe(tmp_path):
    paper = configs.load("paper", ["trainer.use_cpu=true"])
    made = grpo_settings(paper, RunFolder(tmp_path))
    assert (made.generation_batch_size, made.num_generations, made.max_steps, made.learning_rate) == (64, 8, 150, 1e-6)
    assert (made.epsilon, made.epsilon_high, made.beta, made.entropy_coef) == (0.2, 0.28, 0, 0)
    assert grpo_settings(configs.load("cpu"), RunFolder(tmp_path)).generation_batch_size == 16


def test_vllm_is_asked_in_the_way_that_trl_declares():
    server = mock.create_autospec(VLLMGeneration, instance=True)
    server.generate.return_value = [[1]], [[5, 6, 7]], [[[-0.5], [-0.6], [-0.7]]], None, None
    assert vllm_sampler(server, [[1]], [2]) == [Sample([5, 6], [-0.5, -0.6])]


def test_sbx_eval_runs_a_prepared_task(sbx_eval, task):
    with contextlib.closing(ModelServer(answering(lambda request: "B" if "tools" in request.body else "C"))) as server:
        report = sbx_eval.run(server, task, "--profile", "offline", "--mode", "both")
    assert report["tasks"]["task"]["lift"].items() >= {"questions": 2, "before": 0, "after": 1}.items()


def test_a_data_set_is_streamed_through_the_hubs_library(tmp_path, monkeypatch):
    rows = [{"context": f"It is w{n}.", "question": "What?", "answers": {"text": [f"w{n}"]}} for n in range(10)]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "set/train.parquet")
    assert main(["prepare", "--dataset", str(tmp_path / "set"), "--out", str(tmp_path / "task")]) == 0
    held = Task(tmp_path / "task", "test")
    (row,) = held.rows
    assert [held.score(text.split()[-1], row) for text in (*row["input_files"].values(), "none")] == [1, 0]
