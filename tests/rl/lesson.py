"""The task of the learning run, and the scripted episodes of its warm-up.

usage: lesson.py rows FILE | prompts TASK | script TASK FILE COUNT

Each context says what two people keep, and each question asks about one of them. The script is a weak agent: on each
turn it searches for the name three times in ten, and otherwise runs a command that cannot help. On its last turn it
guesses if it must. Its failures are kept, so that the warm-up teaches the tools' syntax and leaves the rest to learn.
One conversation in eight is a plain question with its right answer.
"""

import itertools
import random
import re
import sys
from pathlib import Path

from sbx_client.evaluation.storage import write_lines
from sbx_client.rl import Environment, Group, config
from sbx_client.rl.export import conversation
from sbx_client.rl.reply import compact
from sbx_client.rl.tasks import Task

THINGS = """goat horse drum lamp boat clock sword piano rabbit ladder mirror basket hammer candle kettle turtle violin
wagon barrel carpet pigeon shovel bucket helmet camera pillow spider donkey garden bottle blanket compass tractor
whistle lantern monkey guitar tent rope kite""".split()  # noqa: SIM905
STARTS = "Bar Cor Dal Fen Gar Hal Jor Kel Lor Mar Nor Pel Ros Sel Tor Val Wen Bel Cal Dor Har Kar Mel Ral Tal".split()  # noqa: SIM905
ENDS = "an ia us en ik on is a o ed in as el um et or ix ey ard ine".split()  # noqa: SIM905
WANDERING = ["ls", "pwd", "whoami"]
SEARCH_CHANCE = 0.3
PLAIN_EVERY = 8

# Each token costs a CPU about 10 ms, and the usual prompts have 200.
PROMPTS = 'system_prompt: ""\ninstance_prompt: "{problem_statement}"\n'


def rows():
    chance = random.Random(0)
    names = [start + end for start, end in itertools.product(STARTS, ENDS)]
    chance.shuffle(names)
    for pair in zip(names[::2], names[1::2], strict=True):
        facts = list(zip(pair, chance.sample(THINGS, 2), strict=True))
        name, thing = chance.choice(facts)
        context = "\n".join(f"{who} keeps a {what}." for who, what in facts)
        yield {"context": context, "question": f"What does {name} keep?", "answer": thing}


def bash(command):
    return {"name": "bash", "arguments": {"command": command}}


def answer(text):
    return compact([bash(f"echo {text} >answer.txt"), {"name": "submit", "arguments": {}}])


def scripted(row, settings, chance):
    name = row["problem_statement"].split()[2]
    with Group(row, settings) as group, Environment(group) as environment:
        environment.reset()
        thing = chance.choice(THINGS)
        while environment.turns < settings.max_steps - 1:
            if chance.random() < SEARCH_CHANCE:
                environment.step(compact([bash(f"grep -rhw {name}")]))
                thing = environment.steps[-1]["observation"].split()[3].rstrip(".")
                break
            environment.step(compact([bash(chance.choice(WANDERING))]))
        environment.step(answer(thing))
        return conversation({"messages": environment.messages, "tools": environment.tools})


def plain(row):
    prompt = row["problem_statement"]
    thing = re.search(rf"\b{prompt.split()[-2]} keeps a (\w+)", prompt)[1]
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": thing}]}


def script(folder, count):
    task, chance = Task(folder, "train"), random.Random(0)
    settings = config.load("cpu", ["environment.image=minimal"]).settings(task.prompts)
    for number in range(count):
        yield scripted(task.rows[number], settings, chance) if number % PLAIN_EVERY else plain(task.plain_rows[number])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rows", path]:
            write_lines(Path(path), rows())
        case ["prompts", folder]:
            with open(f"{folder}/config.yaml", "a") as file:
                file.write(PROMPTS)
        case ["script", folder, path, count]:
            write_lines(Path(path), script(Path(folder), int(count)))
        case _:
            sys.exit(__doc__)
