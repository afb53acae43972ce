"""Image tars, built once and kept outside the checkout."""

import os
import subprocess
from pathlib import Path

from .host import CHECKOUT


def image_tar(recipe):
    """The tar of a shipped recipe, given by name, or of a recipe file, given as a Path."""
    if recipe == "minimal" and "SBX_TEST_MINIMAL" in os.environ:
        return Path(os.environ["SBX_TEST_MINIMAL"])
    if not isinstance(recipe, Path):
        recipe = CHECKOUT / "rootfs" / f"{recipe}.recipe"
    return Path(subprocess.check_output([CHECKOUT / "tools/cached-image", recipe], text=True).strip())
