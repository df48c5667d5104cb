"""What docker-compose.yml runs, without Docker."""

import asyncio
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from packaging.requirements import Requirement

from kernelmesh.cli import revise
from kernelmesh.cli.compose import command
from kernelmesh.errors import InputError
from kernelmesh.service.storage.directory import StateDirectory
from kernelmesh.service.storage.retention import Retention
from kernelmesh.sim.compose import NODES
from kernelmesh.sim.compose.feeder import feed_nodes, simulated_row
from tests.replication.bench import make_member
from tests.support.fleet import make_batch, start_together

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
OWN_DATA = {"KM_CSV": "./my readings.csv", "KM_TARGET": "y"}


def write_csv(directory, seed=0):
    batch = make_batch(105, seed)
    rows = np.column_stack([batch.inputs, batch.labels])
    np.savetxt(directory / "input.csv", rows, delimiter=",", header="a,b,y", comments="")


def set_up(directory, *options, **switches):
    """Compose passes a switch that is not set as an empty variable."""
    arguments = ["setup", str(directory / "fleet"), str(directory / "input.csv"), *options]
    environment = {"KM_CSV": "", "KM_TARGET": ""} | switches
    return CliRunner().invoke(command, arguments, env=environment, catch_exceptions=False).output


def options_of(directory, member):
    lines = (directory / "fleet" / member / "run.env").read_text().splitlines()
    return dict(line.removeprefix("KERNELMESH_").split("=") for line in lines)


def targets_of(directory):
    return json.loads((directory / "fleet/prometheus/targets.json").read_text())


def files_of(directory):
    return {path: path.read_bytes() for path in (directory / "fleet").rglob("*") if path.is_file()}


def test_the_default_is_a_simulated_mesh_with_each_pair_dialled_once(tmp_path):
    assert "simulated" in set_up(tmp_path)
    dialled = [
        frozenset({name, peer.partition(":")[0]})
        for name in NODES
        for peer in options_of(tmp_path, name).get("PEER", "").split(",")
        if peer
    ]
    assert len(dialled) == len(set(dialled)) == 20 * 19 / 2
    assert [each["labels"]["instance"] for each in targets_of(tmp_path)] == NODES
    assert all("simulated" in each["labels"]["data"] for each in targets_of(tmp_path))


def test_each_switch_has_its_own_state_and_switching_back_resumes(tmp_path):
    write_csv(tmp_path)
    set_up(tmp_path)
    first, states = files_of(tmp_path), {options_of(tmp_path, "node-02")["STATE"]}
    for switches in (OWN_DATA, {"KM_METHOD": "omkl"}, {"KM_METHOD": "omkl", "KM_FUSION": "1"}):
        assert "Also kept" in set_up(tmp_path, **switches)
        states.add(options_of(tmp_path, "node-02")["STATE"])
    assert len(states) == 4
    options = options_of(tmp_path, "node-02")
    assert (options["FUSION"], options.get("PEER")) == ("fusion:7070", None)
    assert len(targets_of(tmp_path)) == 21

    assert set_up(tmp_path).startswith("Resuming")
    assert first.items() <= files_of(tmp_path).items()


def test_the_broadcast_switch_gives_nodes_a_group_or_a_centre_and_one_key(tmp_path):
    set_up(tmp_path, KM_BROADCAST="1")
    options = options_of(tmp_path, "node-02")
    assert "BROADCAST" in options and "PEER" not in options
    set_up(tmp_path, KM_BROADCAST="1", KM_FUSION="1")
    assert options_of(tmp_path, "node-02")["FUSION_UDP"] == "fusion:7070"
    assert options_of(tmp_path, "fusion")["LISTEN_UDP"] == "0.0.0.0:7070"
    keys = {path.parent.name: path.read_text() for path in tmp_path.rglob("fleet.key")}
    assert keys.keys() == {*NODES, "fusion", "_authority"} and len(set(keys.values())) == 1


def test_a_file_edited_under_a_running_fleet_is_refused_until_it_stops(tmp_path):
    write_csv(tmp_path)
    set_up(tmp_path, **OWN_DATA)
    state = tmp_path / "fleet/node-05" / options_of(tmp_path, "node-05")["STATE"]
    held = StateDirectory(state, make_member(), Retention())
    assert set_up(tmp_path, **OWN_DATA).startswith("Resuming")
    write_csv(tmp_path, seed=1)
    before = files_of(tmp_path)
    with pytest.raises(InputError, match="docker compose down"):
        set_up(tmp_path, **OWN_DATA)
    assert files_of(tmp_path) == before
    held.close()
    assert set_up(tmp_path, **OWN_DATA).startswith("Starting")


@pytest.mark.parametrize(
    ("options", "switches", "message"),
    [
        ([], {"KM_CSV": "a.csv"}, "KM_TARGET"),
        ([], {"KM_TARGET": "y"}, "KM_CSV"),
        ([], OWN_DATA, "my readings.csv must be a file"),
        ([], {"KM_METHOD": "magic"}, "magic"),
        ([], {"KM_METHOD": "halk", "KM_FUSION": "1"}, "fusion centre"),
        (["--shuffle=0"], {}, "need a file"),
    ],
)
def test_bad_switches_are_refused_and_change_nothing(tmp_path, options, switches, message):
    with pytest.raises(InputError, match=message):
        set_up(tmp_path, *options, **switches)
    assert not files_of(tmp_path)


def test_a_feeder_that_starts_again_feeds_each_row_once_and_the_admin_may_revise(fleet, tmp_path):
    write_csv(tmp_path)
    set_up(tmp_path, **OWN_DATA)
    home = tmp_path / "fleet"
    fleet.model = home / "node-01" / options_of(tmp_path, "node-01")["MODEL"]
    nodes = start_together(*(fleet.add(name, tls=home / name, start=False) for name in NODES[:2]))
    state = home / "feeder" / options_of(tmp_path, "feeder")["STATE"]
    addresses, tls = [node.address for node in nodes], home / "feeder"
    for _ in range(2):
        asyncio.run(feed_nodes(state, addresses, tls, rate=1000))
        assert [node.status().samples for node in nodes] == [6, 6]
    revision = ["--remove=a", f"--node={addresses[0]}", f"--tls={home / 'admin'}"]
    assert "The fleet will" in CliRunner().invoke(revise.command, revision).output


def test_simulated_rows_do_not_run_out_or_repeat():
    counts = [*range(600), 10**9]
    rows = {simulated_row(node, count).inputs.tobytes() for node in (0, 19) for count in counts}
    assert len(rows - {b""}) == 2 * len(counts)


def test_members_mount_only_their_own_volume_and_ports_stay_on_loopback():
    for name in (*NODES, "fusion", "feeder", "admin"):
        assert SERVICES[name]["volumes"] == [f"{name}:/data"]
        assert f"{name}:/fleet/{name}" in SERVICES["setup"]["volumes"]
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_the_image_pins_every_dependency_within_its_range():
    lines = (ROOT / "deploy/docker/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        if not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"}):
            assert pins[requirement.name] in requirement.specifier
