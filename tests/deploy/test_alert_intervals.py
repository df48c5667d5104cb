"""Every alert, at the shortest and longest scrape intervals that the manual gives."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.programs import find_program

ALERTS = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"
NAMES = [rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]]
# Each series as its first value and its rise in a minute: when all is well, and when nothing is.
SERIES = {
    "up": ((1, 0), (0, 0)),
    "kernelmesh_storage_writable": ((1, 0), (0, 0)),
    "kernelmesh_silenced": ((0, 0), (1, 0)),
    "kernelmesh_samples_total": ((1, 1), (5, 0)),
    "kernelmesh_peer_updates_behind": ((3, 0), (0, 1)),
    "kernelmesh_peers_connected": ((2, 0), (0, 0)),
    "kernelmesh_origins": ((3, 0), (3, 0)),
    "kernelmesh_rejected_samples_total": ((7, 0), (7, 1)),
    "kernelmesh_origin_suspect": ((0, 0), (1, 0)),
    "kernelmesh_certificate_expiry_timestamp_seconds": ((1e9, 0), (1e5, 0)),
    "kernelmesh_mqtt_connected": ((1, 0), (0, 0)),
    "kernelmesh_mqtt_silent_topics": ((0, 0), (1, 0)),
    'kernelmesh_dropped_total cause="mqtt_unreadable"': ((7, 0), (7, 1)),
    'kernelmesh_alarming_sites part="a"': ((0, 0), (1, 0)),
    'kernelmesh_fleet_event fleet="other"': ((0, 0), (1, 0)),
    "kernelmesh_references_disagree": ((0, 0), (1, 0)),
    "kernelmesh_downweighted_labels": ((3, 0), (3, 1)),
    "kernelmesh_predictions_total": ((0, 1), (0, 1)),
    'kernelmesh_warnings_total kind="stuck", input="a"': ((0, 0.02), (0, 1)),
}
MINUTES, FAILED_SCRAPE_AT = 300, 180


def scraped(name, first, rise, interval_s):
    values = [first + rise * at / 60 for at in range(0, 60 * MINUTES + 1, interval_s)]
    if name != "up":
        values[60 * FAILED_SCRAPE_AT // interval_s] = "stale"
    name, _, labels = name.partition(" ")
    series = f'{name}{{job="kernelmesh", instance="roof", {labels}}}'
    return {"series": series, "values": " ".join(map(str, values))}


@pytest.mark.parametrize("interval_s", [15, 900])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_lasting_fault_fires_without_a_break_and_health_never(tmp_path, interval_s, is_faulty):
    series = [scraped(name, *SERIES[name][is_faulty], interval_s) for name in SERIES]
    if is_faulty:
        firing = 'count_over_time(ALERTS{alertstate="firing"}[179m59s])'
        expression = f"max by (alertname) ({firing})"
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 180} for name in NAMES]
    else:
        expression, expected = f"count_over_time(ALERTS[{MINUTES}m])", []
    check = {"expr": expression, "eval_time": f"{MINUTES}m", "exp_samples": expected}
    case = {"interval": f"{interval_s}s", "input_series": series, "promql_expr_test": [check]}
    path = tmp_path / "cases.yml"
    path.write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    subprocess.run([find_program("promtool"), "test", "rules", path], check=True)
