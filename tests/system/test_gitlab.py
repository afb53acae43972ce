"""The driver for GitLab Runner's custom executor, called as the runner's manual says that it calls one."""

import json
import os
import signal

import pytest

from support import wait_until
from support.programs import Program

# Unlike today's runner's, since a driver must read them from its environment.
BUILD_FAILURE, SYSTEM_FAILURE = 41, 42
ALLOW = ("--image", "minimal", "--allow", "debian:12=minimal", "--allow", "minimal", "--allow", "absent")


class Job:
    def __init__(self, driver, folder, **variables):
        self.driver = driver
        self.script = folder / "script.sh"
        self.exit_code_file = folder / "exit-code"
        self.env = {f"CUSTOM_ENV_{name}": value for name, value in ({"CI_JOB_ID": "7"} | variables).items()} | {
            "BUILD_FAILURE_EXIT_CODE": str(BUILD_FAILURE),
            "SYSTEM_FAILURE_EXIT_CODE": str(SYSTEM_FAILURE),
            "BUILD_EXIT_CODE_FILE": str(self.exit_code_file),
        }
        self.config = json.loads(self.stage("config", check=True).stdout)
        self.env |= self.config["job_env"]
        (self.sandbox,) = self.config["job_env"].values()

    def stage(self, *arguments, **options):
        return self.driver(*arguments, env=self.env, **options)

    def run(self, text, stage="step_script"):
        self.script.write_text(f"#!/usr/bin/env bash\nset -eo pipefail\n{text}\n")
        return self.stage("run", self.script, stage)


@pytest.fixture
def new_job(prefix, daemon, scratch):
    driver = Program(prefix / "libexec/sbx/gitlab-executor", scratch, daemon.socket)
    yield lambda **variables: Job(driver, scratch, **variables)
    driver.close()


@pytest.fixture
def job(new_job):
    job = new_job()
    job.stage("prepare", *ALLOW, check=True)
    return job


def sandboxes(client):
    return {row["name"]: row["image"] for row in client.call("list")["sandboxes"]}


def test_the_stages_of_a_job_share_one_sandbox_which_cleanup_removes(job, client):
    builds = job.config["builds_dir"]
    assert job.config["builds_dir_is_shared"] is False
    assert job.run(f"echo source >{builds}/file; touch {job.config['cache_dir']}/file", "get_sources").returncode == 0
    result = job.run(f"cat; cat {builds}/file; uname -n; echo warning >&2")
    assert (result.returncode, result.stdout, result.stderr) == (0, "source\nsbx\n", "warning\n")
    for _ in range(2):
        result = job.stage("cleanup")
        assert (result.returncode, result.stderr, sandboxes(client)) == (0, "", {})


@pytest.mark.parametrize("status", [1, SYSTEM_FAILURE, 125])
def test_a_failed_script_is_a_build_failure_with_its_exit_code(job, status):
    assert job.run(f"exit {status}").returncode == BUILD_FAILURE
    assert int(job.exit_code_file.read_text()) == status
    assert job.run("echo still", "after_script").stdout == "still\n"


def test_a_fault_of_the_runners_is_a_system_failure(job, new_job, client):
    client.call("destroy", sandbox=job.sandbox)
    assert job.run("true").returncode == SYSTEM_FAILURE
    assert not job.exit_code_file.exists()
    for arguments in (["prepare", "--image"], ["prepare", "--memory", "1G"], ["run", "missing", "step_script"], ["x"]):
        assert job.stage(*arguments).returncode == SYSTEM_FAILURE

    result = new_job(CI_JOB_IMAGE="absent").stage("prepare", *ALLOW)
    assert result.returncode == SYSTEM_FAILURE and "absent" in result.stderr


def test_an_allowed_image_is_used_with_the_operators_limits_and_prepare_can_be_repeated(new_job, client):
    job = new_job(CI_JOB_IMAGE="debian:12")
    for _ in range(2):
        job.stage("prepare", *ALLOW[2:], "--", "--memory", "100M", check=True)
    assert sandboxes(client) == {job.sandbox: "minimal"}
    limits = client.call("inspect", sandbox=job.sandbox)["limits"]
    assert (limits["memory_bytes"], limits["idle_s"]) == (100 << 20, 3600)


@pytest.mark.parametrize("image", ["default", "*", "debian:12=minimal", "minimal --profile ci", "$(touch x)\033[2J"])
def test_any_other_image_fails_the_build(new_job, client, scratch, image):
    result = new_job(CI_JOB_IMAGE=image).stage("prepare", *ALLOW)
    assert result.returncode == BUILD_FAILURE
    assert "is not allowed on this runner, which has: debian:12 minimal absent" in result.stderr
    assert "\033" not in result.stderr and not (scratch / "x").exists() and not sandboxes(client)


def test_services_are_refused_rather_than_ignored(new_job):
    result = new_job(CI_JOB_SERVICES='[{"name":"redis"}]').stage("prepare", *ALLOW)
    assert result.returncode == BUILD_FAILURE and "services" in result.stderr


@pytest.mark.parametrize("number", ["7", '"}, "x": {"'])
def test_a_jobs_variables_cannot_name_another_jobs_sandbox(job, new_job, number):
    job.run("touch /builds/first")
    other = new_job(CI_JOB_ID=number, SBX_GITLAB_SANDBOX=job.sandbox)
    other.stage("prepare", *ALLOW, check=True)
    assert other.run("ls /builds").stdout == ""
    other.stage("cleanup", check=True)
    assert job.run("ls /builds").stdout == "first\n"


def test_neither_the_runners_environment_nor_the_script_leaks(job, client):
    job.env["RUNNER_TOKEN"] = "runners-own"
    before = client.call("audit")["last"]
    assert "runners-own" not in job.run("export CI_JOB_TOKEN=jobs-own; env").stdout
    records = client.call("audit", sandbox=job.sandbox, after=before)["records"]
    assert records and "jobs-own" not in json.dumps(records)


def test_the_runners_own_program_is_there_for_artifacts(new_job, scratch):
    (scratch / "real").write_text('#!/bin/sh\necho "runner $1"\n')
    (scratch / "real").chmod(0o755)
    (scratch / "gitlab-runner").symlink_to("real")
    job = new_job()
    job.env["PATH"] = f"{scratch}:{os.environ['PATH']}"
    job.stage("prepare", *ALLOW, check=True)
    assert job.run("gitlab-runner artifacts-uploader").stdout == "runner artifacts-uploader\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancelled_stage_ends_its_processes_and_after_script_still_runs(job, number):
    job.script.write_text(": | eval 'echo started; sleep 1000'\n")
    process = job.driver.start("run", job.script, "step_script", env=job.env, start_new_session=True)
    assert process.stdout.readline() == "started\n"
    os.killpg(process.pid, number)
    process.communicate()
    wait_until(lambda: job.run("pgrep -cx sleep", "after_script").stdout == "0\n", "the script's processes to end")
