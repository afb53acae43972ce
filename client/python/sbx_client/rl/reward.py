"""The reward of a prepared task."""

from collections.abc import Sequence

from ..scoring import cascade
from .group import Row


def compute_score(
    agent_answer: str | None,
    ground_truth: str,
    qa_type: str | None = None,
    other_answers: Sequence[str] | None = None,
    **_: object,
) -> float:
    """In the form of a task folder's reward.py: sbx-eval's cascade, against the nearest of the right answers."""
    return max(cascade(agent_answer, str(truth), qa_type) for truth in [ground_truth, *(other_answers or ())])


def score(answer: str, row: Row) -> float:
    return compute_score(answer, row["ground_truth"], row.get("qa_type"), row.get("other_answers"))
