"""sbx-rl: teaches a model to explore a sandbox, from ordinary questions. docs/rl.md is its manual."""

from .environment import Environment, Observation
from .group import Group, Settings
from .reply import Call, Reply
from .reward import compute_score

__all__ = ["Call", "Environment", "Group", "Observation", "Reply", "Settings", "compute_score"]
