"""usage: PYTHON without_cuda.py

Lets this Python's torch load without NVIDIA's 3 GB of libraries. The package index has no build of torch for a CPU
alone, and the usual one is linked against them. Each gets a stand-in whose functions all say that there is no GPU.
"""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

NO_DEVICE = 100  # cudaErrorNoDevice


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def function(name):
    if name.endswith(("String", "Name")):
        return f'const char *{name}(void) {{ return "there is no GPU"; }}\n'
    return f"int {name}(void) {{ return {NO_DEVICE}; }}\n"


folder = Path(importlib.util.find_spec("torch").origin).with_name("lib")
libraries = list(folder.glob("*.so"))
symbols = set(re.findall(r" U (_*(?:cu|nv|nccl)\w+)@?(\S*)", output("nm", "-Du", *libraries)))

for library in set(re.findall(r"NEEDED +(lib(?:cu|nv|nccl)\S+)", output("objdump", "-p", *libraries))):
    # A symbol's version names its library. Any library may define one that has none.
    own = [(name, version) for name, version in symbols if version.lower() in library.lower()]
    with tempfile.TemporaryDirectory() as scratch:
        source, script = Path(scratch, "functions.c"), Path(scratch, "versions")
        source.write_text("".join(function(name) for name, _ in own))
        script.write_text(max((version for _, version in own), default="") + " { global: *; };")
        flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{library},--version-script,{script}"]
        subprocess.run(["cc", *flags, "-o", folder / library, source], check=True)
