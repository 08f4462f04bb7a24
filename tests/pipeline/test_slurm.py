"""The Slurm profile on a one-node cluster that the test starts on loopback, and stops."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import world
import yaml

pytestmark = pytest.mark.slurm
SETTINGS = Path("/etc/slurm/slurm.conf")  # the executor drops SLURM_CONF from its jobs' environment
TEMPLATE = """
ClusterName=twinlens-test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=43200
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def cluster(tmp_path_factory):
    if SETTINGS.exists() or os.geteuid():
        pytest.skip("needs root, on a machine with no Slurm config of its own")
    folder = tmp_path_factory.mktemp("slurm")
    with ExitStack() as stack:
        stack.callback(SETTINGS.unlink)
        SETTINGS.write_text(TEMPLATE.format(host=socket.gethostname().split(".")[0], folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(64))
        munge = [
            f"--{name}={folder}/munge.{name.split('-')[0]}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        for command in (
            ["munged", "--foreground", "--force", *munge],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)
            time.sleep(2)
        yield


def test_a_cluster_run_gives_a_local_runs_tables(cluster, tmp_path):
    config = world.changed(
        world.tiny_config(tmp_path), studies=["ffn", "capitals"], capitals={"shards": 2}
    )
    targets = "summarise_ffn", "summarise_capitals"
    profile = yaml.safe_load((world.ROOT / "workflow/profiles/slurm/config.yaml").read_text())
    del profile["software-deployment-method"]  # so that both runs use the same packages
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/config.yaml").write_text(yaml.safe_dump(profile))
    eager = "--slurm-init-seconds-before-status-checks", "3", "--seconds-between-status-checks", "2"

    output = world.run(
        tmp_path, config | {"run": "cluster"}, *targets, "--profile", "profile", *eager
    )
    world.run(tmp_path, config, *targets)

    states = subprocess.check_output(
        ["squeue", "--states=all", "--noheader", "--format=%T"], text=True
    )
    assert states.split() == ["COMPLETED"] * 9  # the other jobs are light, and stay local
    assert "starting score_capitals" in output
    world.assert_same_tables(tmp_path / "results/cluster", tmp_path / "results/tiny")

    checked = world.run(tmp_path, config, "--profile", "profile", *eager, command="doctor")
    assert "ok    DecoderLens in float32" in checked
    assert len(subprocess.check_output(["squeue", "--states=all", "--noheader"]).splitlines()) == 10
