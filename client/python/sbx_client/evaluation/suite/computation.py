"""Problems that a few lines of code settle, from ones that can be done in the head to ones that cannot."""

import datetime
import math
from random import Random

from ..storage import Json


def _small_sum(random: Random) -> tuple[str, int]:
    one, other = random.randint(11, 99), random.randint(11, 99)
    return f"What is {one} + {other}?", one + other


def _product(random: Random) -> tuple[str, int]:
    digits = random.randint(4, 12)
    one, other = (random.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
    return f"What is {one} * {other}?", one * other


def _power(random: Random) -> tuple[str, int]:
    base, exponent, modulus = random.randint(3, 999), random.randint(1000, 99999), random.randint(10007, 999983)
    question = f"What is the remainder when {base} to the power {exponent} is divided by {modulus}?"
    return question, pow(base, exponent, modulus)


def _days(random: Random) -> tuple[str, int]:
    first = datetime.date(1800, 1, 1) + datetime.timedelta(random.randrange(60000))
    days = random.randint(400, 50000)
    return f"How many days after {first} is {first + datetime.timedelta(days)}? The dates are year-month-day.", days


def _primes(random: Random) -> tuple[str, int]:
    low = random.randint(1000, 90000)
    high = low + random.randint(300, 3000)
    count = sum(all(number % factor for factor in range(2, math.isqrt(number) + 1)) for number in range(low, high + 1))
    return f"How many primes are there from {low} to {high}, both included?", count


def _digit_sum(random: Random) -> tuple[str, int]:
    number = random.randint(30, 400)
    return f"What is the sum of the decimal digits of {number} factorial?", sum(map(int, str(math.factorial(number))))


def _coins(random: Random) -> tuple[str, int]:
    coins, total = [1, *sorted(random.sample(range(2, 40), 4))], random.randint(150, 900)
    ways = [1] + [0] * total
    for coin in coins:
        for amount in range(coin, total + 1):
            ways[amount] += ways[amount - coin]
    question = f"In how many ways can {total} be paid with any number of coins worth {', '.join(map(str, coins))}?"
    return f"{question} The order of the coins does not matter.", ways[total]


def _recurrence(random: Random) -> tuple[str, int]:
    value, add, modulus = random.randint(2, 99), random.randint(1, 99), random.randint(100003, 999983)
    steps = random.randint(40, 400)
    question = f"Let x(0) = {value} and x(n+1) = (x(n) * x(n) + {add}) mod {modulus}. What is x({steps})?"
    for _ in range(steps):
        value = (value * value + add) % modulus
    return question, value


KINDS = (_small_sum, _product, _power, _days, _primes, _digit_sum, _coins, _recurrence)


def make(random: Random, number: int) -> Json:
    question, answer = KINDS[number % len(KINDS)](random)
    return {"problem_statement": f"{question} The answer is a whole number.", "ground_truth": str(answer)}
