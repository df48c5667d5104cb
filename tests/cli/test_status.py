import json

from tests.support.fleet import kernelmesh, make_batch, wait_for_agreement


def test_status_shows_the_whole_fleet_from_one_node(fleet):
    a = fleet.add("a")
    b = fleet.add("b", peers=[a])
    c = fleet.add("c", peers=[b])
    a.learn(make_batch(100))
    c.learn(make_batch(300, seed=1))
    digest = wait_for_agreement(a, b, c)

    status = json.loads(kernelmesh("status", "--node", a.address, "--json").stdout)
    figures = [status[key] for key in ("samples", "peers_connected", "origins", "shared_digest")]
    assert figures == [100, 1, 2, digest]
    assert status["payload_bits"] > 0

    lines = kernelmesh("status", "--node", a.address).stdout.splitlines()
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines[-3:]}
    assert rows["a"].startswith("this node")
    assert rows["b"].startswith("connected 0")
    assert rows["c"].startswith("via b")

    assert "knows of no 'd'" in kernelmesh("retire", "d", "--node", a.address).stderr
    assert kernelmesh("retire", "c", "--node", a.address).stdout == "Retired c.\n"
    wait_for_agreement(a, b)
    assert b.status().origins == 1

    a.kill()
    run = kernelmesh("status", "--node", a.address)
    assert (run.returncode, run.stderr) == (1, f"Error: {a.address}: nothing is listening there\n")
