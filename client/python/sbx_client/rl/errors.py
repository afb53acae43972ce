"""The failures that sbx-rl explains in a sentence."""

import importlib.util


class RlError(Exception):
    pass


def need(extra: str, *modules: str) -> None:
    """Says what to install, before anything slow has begun."""
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise RlError(f"this needs {', '.join(missing)}; install with: pip install 'sbx-client[{extra}]'")
