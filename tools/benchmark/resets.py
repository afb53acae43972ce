"""One sample of the row "64 sbx-rl resets": writes its seconds as a double.

The clock covers each prompt's sandbox, its documents, its snapshot and its forks.
"""

import contextlib
import os
import random
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from sbx_client.rl import Environment, Group, Settings

PROMPTS = ROLLOUTS = 8
FILES, FILE_BYTES = 10, 100_000

settings = Settings(os.environ["BENCH_IMAGE"], socket=os.environ["BENCH_POOLED"])
with contextlib.ExitStack() as stack, ThreadPoolExecutor(PROMPTS * ROLLOUTS) as threads:
    environments = []
    for _ in range(PROMPTS):
        files = {f"{number}.txt": random.randbytes(FILE_BYTES // 2).hex() for number in range(FILES)}
        group = stack.enter_context(Group({"problem_statement": "?", "input_files": files}, settings))
        environments += [stack.enter_context(Environment(group)) for _ in range(ROLLOUTS)]
    start = time.perf_counter()
    list(threads.map(Environment.reset, environments))
    elapsed = time.perf_counter() - start

    for environment in environments:
        if not environment.sandbox:
            sys.exit(environment.error)
        if (size := environment.sandbox.bash("cat documents/* | wc -c").text) != f"{FILES * FILE_BYTES}\n":
            sys.exit(f"a fork's documents have the size {size}")
sys.stdout.buffer.write(struct.pack("d", elapsed))
