"""Looking back at a run: replay, the page, and the bundled examples."""

import base64
import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from support.agent import Run, png
from support.model_server import SUBMIT, Reply, answer, bash, editor

pytest_plugins = ["support.agent_fixtures"]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed((folder / "report.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else "", data.strip("\n")))


@pytest.fixture
def replay(sbx_agent, scratch):
    return lambda *flags: Run(sbx_agent("replay", *flags, "--output_dir", "again"), scratch / "again")


def test_a_replay_shows_where_observations_differ(run, model, replay, scratch):
    (scratch / "in").mkdir()
    (scratch / "in/n").write_text("same\nbefore\n")
    script = bash("echo steady"), Reply(text="Hmm."), Reply([("bash", "{")]), bash("cat input/n"), SUBMIT
    first = run(model(*script), "--input_dir", "in")
    assert replay(first.folder / "trajectory.json", "--input_dir", "in").code == 0

    (scratch / "in/n").write_text("same\nafter\n")
    second = replay(first.folder, "--input_dir", "in")
    assert second.code == 4
    assert "  | -before\n  | +after\n" in second.stdout
    assert "1 of 4 observations differ" in second.stdout
    assert {("del", "-before"), ("ins", "+after")} < set(Page(second.folder).texts)


def test_a_trajectory_cannot_choose_a_host_folder(replay, scratch):
    (scratch / "private").mkdir()
    (scratch / "private/diary").touch()
    step = {"action": {"function": "execute_bash", "parameters": {"command": "ls input"}}}
    metadata = {"image": "minimal", "host_input_dir": str(scratch / "private")}
    (scratch / "t.json").write_text(json.dumps({"steps": [step], "metadata": metadata}))
    done = replay("t.json")
    assert (done.code, done.metadata["stop_reason"]) == (0, "end_of_recording")
    assert "diary" not in done.stdout
    assert "--input_dir" in done.stderr


def test_a_file_that_is_no_trajectory_is_named(replay, scratch):
    (scratch / "t.json").write_text("[]")
    assert "t.json: this is no trajectory" in replay("t.json").stderr


def test_a_run_records_what_it_changed(run, model):
    done = run(model(bash("echo '<b>' >made; touch /tmp/elsewhere"), SUBMIT))
    diff = json.loads((done.folder / "trajectory.json").read_text())["diff"]
    assert [(each["change"], each["path"]) for each in diff["changes"]] == [("added", "/testbed/made")]
    assert diff["patch"].endswith("+++ b/made\n@@ -0,0 +1,1 @@\n+<b>\n")
    assert {("pre", "added       /testbed/made"), ("ins", "+<b>")} < set(Page(done.folder).texts)


def test_the_page_holds_diffs_pictures_and_files(run, model):
    picture = base64.b64encode(png()).decode()
    script = [
        editor("create", "output/a.py", file_text="one\ntwo\nthree\n"),
        editor("str_replace", "output/a.py", old_str="one\ntwo\nthree", new_str="one\n2\nthree"),
        bash(f"echo {picture} | base64 -d >output/plot.png"),
        editor("view", "output/plot.png"),
    ]
    page = Page(run(model(*script, SUBMIT)).folder)
    assert {("span", " one"), ("del", "-two"), ("ins", "+2"), ("pre", "one\n2\nthree"), ("dd", "500")} < set(page.texts)
    assert [value for name, value in page.attributes if name == "src"] == [f"data:image/png;base64,{picture}"] * 2


def test_text_stays_text_in_the_page(run, model):
    hostile = "\"'></pre><script>alert(1)</script><img src=x onerror=alert(1)>&amp;"
    calls = [(hostile, {hostile: hostile}), *editor("create", f"output/{hostile}", file_text=hostile).calls]
    server = model(Reply(calls, text=hostile, reasoning=hostile), bash("cat output/*/*/*"), answer(hostile))
    page = Page(run(server, "--query", hostile).folder)
    assert not {"script", "img", "a", "link"} & set(page.tags)
    assert {name for name, _ in page.attributes} <= {
        "lang",
        "charset",
        "http-equiv",
        "content",
        "name",
        "class",
        "open",
    }
    assert sum(hostile in text for _, text in page.texts) >= 8


@pytest.mark.parametrize("name", ["reconcile", "archive", "repair"])
def test_each_example_satisfies_its_checker(replay, prefix, daemon, scratch, name):
    example = prefix / "share/sbx/examples" / name
    inputs = example / "input"
    if name == "archive":
        inputs = scratch / "minutes"
        subprocess.run([example / "make_archive.py", inputs], check=True)
    done = replay(example / "trajectory.json", "--input_dir", inputs, "--image", "minimal")
    assert done.code == 0, done
    assert "executed for real" in done.stdout
    assert done.stdout.endswith(f"Answer\n  | {done.answer}\n")
    assert done.answer not in (example / "trajectory.json").read_text()
    assert done.trajectory["problem_statement"] == (example / "task.txt").read_text().strip()

    def check():
        command = [sys.executable, "-B", example / f"check_{name}.py", done.folder, *["minimal"] * (name == "repair")]
        variables = {"SBX_SOCKET": str(daemon.socket), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
        return subprocess.run(command, env=os.environ | variables).returncode

    assert check() == 0
    (done.folder / "files" / ("bookings.py" if name == "repair" else "answer.txt")).write_text("1\n")
    assert check() == 1
