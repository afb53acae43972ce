"""usage: episodes.py SBXCTL COUNT

One sample of the row "sbx-eval": runs COUNT five-step episodes against a model that answers at once, and writes the
episodes a second as a double. The clock covers the whole command, from loading the task to writing the report.
"""

import asyncio
import json
import os
import re
import struct
import sys
import tempfile
import time
from pathlib import Path

WORKERS = 512
STEPS = [
    ("bash", {"command": "ls /testbed/documents"}),
    ("editor", {"command": "view", "path": "/testbed/documents/numbers.txt"}),
    ("bash", {"command": "read -r a b </testbed/documents/numbers.txt; echo $((a * b))"}),
    ("bash", {"command": "echo $((a * b)) >/testbed/output/answer.txt"}),
    ("submit", {}),
]


def response(number: int, name: str, arguments: dict[str, str]) -> bytes:
    function = {"name": name, "arguments": json.dumps(arguments)}
    delta = {
        "role": "assistant",
        "tool_calls": [{"index": 0, "id": f"c{number}", "type": "function", "function": function}],
    }
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


RESPONSES = [response(number, *step) for number, step in enumerate(STEPS)]


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Parses nothing that it need not, so as to leave the cores to what is measured."""
    try:
        while length := re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n")):
            body = await reader.readexactly(int(length[1]))
            writer.write(RESPONSES[body.count(b'"tool_call_id"')])
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    writer.close()


async def measure(programs: Path, count: int, folder: Path) -> float:
    with (folder / "products.jsonl").open("w") as file:
        for n in range(count):
            row = {"question": "Multiply the numbers.", "answer": 7 * n, "input_files": {"numbers.txt": f"7 {n}\n"}}
            print(json.dumps(row), file=file)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2 * WORKERS)
    command = [
        sys.executable,
        "-B",
        "-m",
        "sbx_client.evaluation",
        "run",
        "--task",
        "products.jsonl",
        "--run_dir",
        "run",
    ]
    command += ["--mode", "llm-in-sandbox", "--num_workers", str(WORKERS), "--image", os.environ["BENCH_IMAGE"]]
    command += ["--llm_name", "instant", "--llm_base_url", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"]
    environment = {"PATH": str(programs), "PYTHONPATH": os.environ["PYTHONPATH"], "HOME": str(folder)}
    environment["SBX_SOCKET"] = os.environ["BENCH_POOLED"]

    start, own_start = time.perf_counter(), time.process_time()
    with (folder / "log").open("w") as log:
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=environment, stdout=log, stderr=log)
        status = await process.wait()
    elapsed = time.perf_counter() - start
    if status != 0 or json.loads((folder / "run/results.json").read_text())["mean_score"] != 1:
        sys.exit(f"not every episode was right:\n{(folder / 'log').read_text()[-2000:]}")
    if time.process_time() - own_start > elapsed / 2:
        sys.exit("the scripted model was busy for more than half of the time, so it may have set the pace")
    return count / elapsed


scratch = Path(tempfile.mkdtemp(dir=os.environ["BENCH_SCRATCH"]))
sys.stdout.buffer.write(struct.pack("d", asyncio.run(measure(Path(sys.argv[1]).parent, int(sys.argv[2]), scratch))))
