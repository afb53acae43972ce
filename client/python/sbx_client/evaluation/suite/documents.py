"""Questions over a year of a harbour's logs, which are more than 100,000 tokens long by any tokenizer."""

import calendar
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from ..storage import Json

DELIVERIES = 5200  # of some 20 words each
CORRECTIONS = 300
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
CARGOES = ("barley", "timber", "copper", "wool", "salt", "glass", "coffee", "paper", "slate", "rope", "cotton", "tin")
COLOURS = ("Amber", "Silver", "Northern", "Quiet", "Crimson", "Patient", "Distant", "Morning")
BIRDS = ("Heron", "Petrel", "Gannet", "Curlew", "Osprey", "Plover", "Fulmar", "Tern")
WORDINGS = (
    "on {day} {month} the {ship} tied up at berth {berth} and unloaded {crates} crates of {cargo} there.",
    "{crates} crates of {cargo} came off the {ship} on {day} {month}, while she lay at berth {berth}.",
    "at berth {berth}, on {day} {month}, the crew of the {ship} landed {crates} crates of {cargo} in all.",
)


@dataclass
class Delivery:
    number: int
    month: str
    day: int
    ship: str
    berth: int
    cargo: str
    crates: int


@dataclass
class Harbour:
    deliveries: list[Delivery]
    corrections: dict[int, int]  # a delivery's number, and its true count of crates
    registrations: dict[str, int]

    def crates(self, delivery: Delivery) -> int:
        return self.corrections.get(delivery.number, delivery.crates)


def _harbour(random: Random) -> Harbour:
    ships = [f"{colour} {bird}" for colour in COLOURS for bird in BIRDS]
    numbers = random.sample(range(100000, 1000000), DELIVERIES)
    deliveries = []
    for number in numbers:
        month = random.randrange(12)
        day = random.randint(1, calendar.monthrange(2023, month + 1)[1])
        ship, cargo = random.choice(ships), random.choice(CARGOES)
        deliveries.append(
            Delivery(number, MONTHS[month], day, ship, random.randint(1, 30), cargo, random.randint(10, 999))
        )
    corrections = {number: random.randint(10, 999) for number in random.sample(numbers, CORRECTIONS)}
    return Harbour(
        deliveries, corrections, dict(zip(ships, random.sample(range(10000, 100000), len(ships)), strict=True))
    )


def _files(harbour: Harbour, random: Random) -> dict[str, str]:
    files = {}
    for month in MONTHS:
        entries = sorted((each for each in harbour.deliveries if each.month == month), key=lambda each: each.day)
        lines = [f"Delivery {entry.number}: " + random.choice(WORDINGS).format_map(vars(entry)) for entry in entries]
        files[f"logs/{month.lower()}.txt"] = "\n".join([f"Harbour log for {month}", "", *lines, ""])
    files["corrections.txt"] = "These recounts replace the figures in the logs.\n\n" + "".join(
        f"A recount of delivery {number} found {crates} crates.\n" for number, crates in harbour.corrections.items()
    )
    files["register.txt"] = "".join(
        f"The {ship} has the registration number {number}.\n" for ship, number in harbour.registrations.items()
    )
    return files


def _berth(harbour: Harbour, one: Delivery) -> tuple[str, int]:
    return f"At which berth was delivery {one.number} unloaded?", one.berth


def _registration(harbour: Harbour, one: Delivery) -> tuple[str, int]:
    return f"What is the registration number of the ship that made delivery {one.number}?", harbour.registrations[
        one.ship
    ]


def _recount(harbour: Harbour, one: Delivery) -> tuple[str, int]:
    return f"How many crates did delivery {one.number} really hold?", harbour.crates(one)


def _visits(harbour: Harbour, one: Delivery) -> tuple[str, int]:
    count = sum((each.ship, each.month) == (one.ship, one.month) for each in harbour.deliveries)
    return f"How many deliveries did the {one.ship} make in {one.month}?", count


def _total(harbour: Harbour, one: Delivery) -> tuple[str, int]:
    total = sum(harbour.crates(each) for each in harbour.deliveries if (each.ship, each.cargo) == (one.ship, one.cargo))
    return f"After all recounts, how many crates of {one.cargo} did the {one.ship} deliver in the year?", total


KINDS: tuple[Callable[[Harbour, Delivery], tuple[str, int]], ...] = (_berth, _registration, _recount, _visits, _total)


def make(random: Random, number: int) -> Json:
    harbour = _harbour(random)
    recounted = [each for each in harbour.deliveries if each.number in harbour.corrections]
    question, answer = KINDS[number % len(KINDS)](harbour, random.choice(recounted))
    return {
        "problem_statement": f"The documents are a harbour's records for one year. {question} "
        "The answer is a whole number.",
        "ground_truth": str(answer),
        "input_files": _files(harbour, random),
    }
