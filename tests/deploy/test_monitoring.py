"""The dashboard and the alerts, against a real Prometheus that scrapes real nodes."""

import json
import re
import runpy
import subprocess
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from kernelmesh.schema.batch import Batch
from kernelmesh.service.security.authority import Authority
from kernelmesh.sim.ports import free_address
from tests.support.fleet import eventually, make_batch, make_model, start_together
from tests.support.programs import find_program

ROOT = Path(__file__).parents[2]
PROMETHEUS, GRAFANA = ROOT / "deploy/prometheus", ROOT / "deploy/grafana"
MANUAL = (ROOT / "docs/guide/monitoring.md").read_text()
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((GRAFANA / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
DOUBTS = ("references_disagree", "downweighted_labels", "set_aside_samples")


def names_in(text):
    return set(re.findall(r"kernelmesh_\w+", text))


@pytest.fixture
def prometheus(tmp_path):
    """Runs the shipped configuration, only faster. Gives a function to query it."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["file_sd_configs"][0]["files"] = [str(tmp_path / "targets.json")]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = free_address()

    def query(expression):
        fields = urllib.parse.urlencode({"query": expression.replace("$window", "5m")})
        with urllib.request.urlopen(f"http://{address}/api/v1/query?{fields}", timeout=30) as reply:
            return [float(each["value"][1]) for each in json.load(reply)["data"]["result"]]

    def is_ready():
        with suppress(OSError):
            return query("vector(1)")

    command = [
        find_program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
    ]
    command += [f"--web.listen-address={address}", "--log.level=warn"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            eventually(is_ready)
            yield query
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("method", "absent"),
    [
        ("consensus", {"kernel_weight"}),
        ("omkl", {"expert_weight", "warnings_total", *DOUBTS}),
    ],
)
def test_every_query_has_data_behind_it(fleet, tmp_path, prometheus, method, absent):
    absent = {f"kernelmesh_{name}" for name in absent | {"alarming_sites", "fleet_event"}}
    fleet.use_model(make_model(method))
    authority = Authority(tmp_path / "fleet")
    mqtt = tmp_path / "mqtt.toml"
    broker = f'[broker]\nhost = "127.0.0.1"\nport = {free_address().port}\n'
    mqtt.write_text(f'{broker}[[subscribe]]\ntopic = "readings"\n')
    roof = fleet.add("roof", "--mqtt", mqtt, tls=authority.enroll("roof", "node"), start=False)
    shed = fleet.add("shed", peers=[roof], tls=authority.enroll("shed", "node"), start=False)
    nodes = start_together(roof, shed)
    targets = [{"targets": [str(node.metrics_address) for node in nodes]}]
    (tmp_path / "targets.json").write_text(json.dumps(targets))

    # A rate needs a scrape on either side of some samples.
    eventually(lambda: prometheus("kernelmesh_samples_total") == [0, 0])
    for seed, node in enumerate(nodes):
        node.learn(make_batch(100, seed))
    roof.predict(Batch(np.array([[np.nan, 1.0]]), np.array([np.nan])))
    if "kernelmesh_warnings_total" not in absent:
        eventually(
            lambda: prometheus('rate(kernelmesh_warnings_total{kind="missing", input="a"}[5m])')
        )
    eventually(lambda: prometheus("kernelmesh_samples_total") == [100, 100])
    eventually(lambda: prometheus("kernelmesh_origins") == [2, 2])

    empty = [query for query in QUERIES if not prometheus(query)]
    assert [
        query for query in empty if "_weight" in query or absent.isdisjoint(names_in(query))
    ] == []
    expressions = " ".join(QUERIES + [rule["expr"] for rule in RULES])
    names = names_in(expressions)
    assert {name for name in names if not prometheus(name)} == absent

    def shown(title, line=0):
        return prometheus(
            next(each for each in PANELS if each["title"] == title)["targets"][line]["expr"]
        )

    def payload_bits():
        return sum(node.status().payload_bits for node in nodes)

    assert shown("Members up") == [2]
    assert shown("Raw bits/sample") == [3 * 32]
    assert shown("Bits per sample", 3) == pytest.approx([8 * (12 + 140)])  # with mutual TLS
    assert sum(shown("Expert or kernel weights")) == pytest.approx(1)
    eventually(lambda: shown("Payload bits/sample") == [payload_bits() / 200])

    # One run's error must not show as the next one's.
    (tmp_path / "targets.json").write_text(json.dumps([targets[0] | {"labels": {"run": "next"}}]))
    eventually(lambda: not shown("Error now"))

    exported = [
        each for each in text_string_to_metric_families(roof.metrics_text()) if each.samples
    ]
    names = {family.samples[0].name for family in exported if family.name.startswith("kernelmesh_")}
    assert {name for name in names if f"`{name.removeprefix('kernelmesh_')}" not in MANUAL} == set()


def test_alerts_fire_when_they_should_and_not_before():
    subprocess.run(
        [find_program("promtool"), "test", "rules", PROMETHEUS / "alerts_test.yml"], check=True
    )


def test_every_alert_is_tested_and_documented():
    cases = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in RULES} == set(re.findall(r"Kernelmesh\w+", MANUAL))


def test_the_committed_dashboard_is_current():
    build = runpy.run_path(str(GRAFANA / "dashboard.py"))["build"]
    assert (GRAFANA / "dashboard.json").read_text() == build() + "\n", "run dashboard.py again"
