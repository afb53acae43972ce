"""How much better each rollout did than the others of its group."""

from collections.abc import Hashable, Sequence


def leave_one_out(rewards: Sequence[float | None], group_size: int) -> list[float]:
    """A reward less the mean of the group's other rewards. None is a masked episode: it has none, and is in no mean."""
    advantages = []
    for start in range(0, len(rewards), group_size):
        group = rewards[start : start + group_size]
        known = [reward for reward in group if reward is not None]
        advantages += [
            sum(reward - other for other in known) / (len(known) - 1) if reward is not None and known[1:] else 0.0
            for reward in group
        ]
    return advantages


def merge_equal(advantages: Sequence[float], keys: Sequence[Hashable]) -> list[float]:
    """Gives the first of several equal episodes the advantage of all. Of one sign, the clipped loss is linear in it."""
    merged = [0.0] * len(advantages)
    first: dict[Hashable, int] = {}
    for index, (advantage, key) in enumerate(zip(advantages, keys, strict=True)):
        merged[first.setdefault((key, advantage > 0), index)] += advantage
    return merged
