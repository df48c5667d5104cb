"""`simulate` and `demo`, as users run them."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from kernelmesh.cli.experiment import load_experiment
from kernelmesh.errors import InputError, KernelmeshError
from kernelmesh.sim.fleet import local_fleet
from kernelmesh.tables.reading import Reading
from kernelmesh.v1.node_pb2 import RetireRequest
from tests.support.fleet import eventually, kernelmesh, make_batch, make_model

KEYS = {
    *("task", "samples", "skipped", "error", "error_second_half", "cpu_seconds"),
    *("network_error", "network_error_second_half", "payload_bits_per_sample", "messages_per_node"),
}


@pytest.fixture
def table(tmp_path):
    batch, path = make_batch(600), tmp_path / "table.csv"
    rows = np.column_stack([batch.inputs, batch.labels])
    np.savetxt(path, rows, delimiter=",", header="a,b,y", comments="", footer="1,oops,3")
    return path


def run_json(*arguments):
    run = kernelmesh(*arguments, "--json")
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize(
    ("choices", "margin"),
    [
        # Real nodes draw their own random waits, which move so short a run by about 5%.
        (["--topology", "ring"], 0.3),
        (["--topology", "fusion", "--method", "omkl", "--set", "levels=64"], 0.05),
    ],
    ids=["consensus", "omkl"],
)
def test_real_processes_agree_with_the_simulator(table, choices, margin):
    options = [table, "--target", "y", "--nodes", 4, *choices]
    simulated, live = run_json("simulate", *options), run_json("demo", *options)
    assert simulated.keys() & live.keys() >= KEYS
    assert (live["samples"], live["skipped"], len(live["shared_digests"])) == (600, 1, 1)
    assert live["error"] == pytest.approx(simulated["error"], rel=margin)
    assert live["wire_bytes_per_sample"] > live["payload_bits_per_sample"] / 8 > 0


def test_compares_methods_in_one_table_and_plots_them(table, tmp_path):
    plot = tmp_path / "plot.png"
    run = kernelmesh("simulate", table, "--target", "y", "--method", "omkl,local", "--plot", plot)
    assert [line.split()[0] for line in run.stdout.splitlines()[4:6]] == ["omkl", "local"]
    assert "skipped line 602" in run.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "z"], "'a', 'b', 'y'"),
        (["--target", "y", "--set", "colour=red"], "unknown setting 'colour'"),
        (["--target", "y", "--method", "magic"], "unknown method 'magic'"),
        (["--target", "y", "--method", "halk", "--topology", "fusion"], "cannot use a fusion"),
    ],
)
def test_a_mistake_gets_one_line(table, options, message):
    run = kernelmesh("simulate", table, *options)
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("options", ["--set colour=red", "--method halk --topology fusion"])
def test_the_demo_refuses_a_mistake_before_it_starts_anything(options):
    run = kernelmesh("demo", "--nodes", 2, *options.split())
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)


def test_every_method_is_checked_before_the_file_is_read(table):
    options = "--method", "pooled,local,consensus,halk", "--topology", "fusion"
    run = kernelmesh("simulate", table, "--target", "y", *options)
    assert run.stderr == "Error: halk shares no model, so it cannot use a fusion centre\n"


def sited(tmp_path, latitude):
    path = tmp_path / "sites.csv"
    rows = f"Roof;-200;;1;1\nshed;{latitude};−2,25;2;4\nroof ;48,856;2,35;4;9\n"
    path.write_text("Site;Lat;Lon;x;y\n" + rows, "utf-8")
    return load_experiment(
        path, "y", reading=Reading(missing=("-200",)), site="SITE", position="lat, lon"
    ).stream


def test_sites_and_positions_are_read_as_other_values_are(tmp_path):
    stream = sited(tmp_path, "51,5")
    assert stream.owners.tolist() == [0, 1, 0]
    assert stream.positions == ((48.856, 2.35), (51.5, -2.25))


@pytest.mark.parametrize(
    ("latitude", "words"),
    [("nan", "no value for 'shed'"), ("51N", "not a number"), ("515", "from -90 to 90")],
)
def test_a_bad_position_is_refused(tmp_path, latitude, words):
    with pytest.raises(InputError, match=words):
        sited(tmp_path, latitude)


def test_the_demo_says_why_a_call_failed():
    async def fail():
        async with local_fleet(make_model(), 1, "mesh") as fleet:
            await fleet.nodes[0].stub.Retire(RetireRequest(name="nobody"))

    with pytest.raises(KernelmeshError, match="failed: node-01 knows of no 'nobody'"):
        asyncio.run(fail())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_demo_leaves_no_process_however_it_ends(tmp_path, how):
    command = [sys.executable, "-m", "kernelmesh", "demo", "--nodes", "2", "--limit", "500000"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # As a script's & starts it.
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
    with subprocess.Popen(command, env=environment, **pipes) as demo:
        eventually(lambda: len(list(tmp_path.glob("*/*/state.db"))) == 2)
        nodes = psutil.Process(demo.pid).children()
        demo.send_signal(how)
        output = demo.communicate(timeout=60)[0]
    assert len(nodes) == 2
    eventually(lambda: not any(map(is_running, nodes)))
    assert "Traceback" not in output
    assert how == signal.SIGKILL or not list(tmp_path.iterdir())


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
