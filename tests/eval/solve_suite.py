"""Runs in a sandbox, and answers a question of the suite from its words alone, in other ways than the generators'."""

import functools
import math
import re
import sys
from datetime import date
from pathlib import Path

question = sys.argv[1]
numbers = [int(each) for each in re.findall(r"\d+", question)]


def grep(name, *words):
    lines = (line for path in Path("documents").glob(name) for line in path.read_text().splitlines())
    return [line for line in lines if all(f" {word}" in f" {line}" for word in words)]


def after(pattern, line):
    return re.search(pattern, line)[1]


def crates(line):
    number = after(r"Delivery (\d+)", line)
    return int(after(r"(\d+) crates", (grep("corrections.txt", number) or [line])[0]))


@functools.cache
def ways(total, coins):
    return sum(ways(rest, coins[:-1]) for rest in range(total, -1, -coins[-1])) if coins[1:] else 1


def harbour():
    if numbers:
        (line,) = grep("logs/*", f"{numbers[0]}:")
        if "registration" in question:
            return after(r"(\d+)", grep("register.txt", after(r"the ([A-Z]\w+ [A-Z]\w+)", line))[0])
        return after(r"berth (\d+)", line) if "berth" in question else crates(line)
    ship = after(r"did the (\w+ \w+)", question)
    if "make in" in question:
        return len(grep("logs/*", ship, after(r"make in (\w+)", question)))
    return sum(map(crates, grep("logs/*", ship, after(r"(crates of \w+)", question))))


def computation():
    if "remainder" in question:
        return numbers[0] ** numbers[1] % numbers[2]
    if "days" in question:
        return (date(*numbers[3:]) - date(*numbers[:3])).days
    if "primes" in question:
        composite = {multiple for factor in range(2, 400) for multiple in range(2 * factor, numbers[1] + 1, factor)}
        return len(set(range(numbers[0], numbers[1] + 1)) - composite)
    if "factorial" in question:
        return sum(int(digit) for digit in str(math.prod(range(1, numbers[0] + 1))))
    if "coins" in question:
        return ways(numbers[0], tuple(numbers[1:]))
    if "x(0)" in question:
        _, start, _, add, modulus, steps = numbers
        return functools.reduce(lambda x, _: (x**2 + add) % modulus, range(steps), start)
    return sum(numbers) if "+" in question else math.prod(numbers)


print(harbour() if "harbour" in question else computation())
