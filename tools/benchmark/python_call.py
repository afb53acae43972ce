"""The row "bash call from Python": for each byte of input, pauses, and writes one call's milliseconds as a double."""

import os
import struct
import sys
import time

import sbx_client

with sbx_client.Sandbox.attach(sys.argv[1], socket=os.environ["BENCH_POOLED"]) as sandbox:
    while os.read(0, 1):
        time.sleep(int(os.environ["BENCH_PAUSE_MS"]) / 1000)
        start = time.perf_counter()
        result = sandbox.bash("echo hi")
        elapsed = time.perf_counter() - start
        if result.stdout != "hi\n":
            sys.exit(f"'echo hi' gave: {result.text}")
        os.write(1, struct.pack("d", elapsed * 1000))
