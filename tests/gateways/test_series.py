"""Forecasts and alarms over HTTP and MQTT, and on the page."""

import json
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.ports import free_address
from tests.gateways.broker import Broker
from tests.gateways.test_http import call
from tests.gateways.test_mqtt import subscribed, subscriber
from tests.gateways.test_page import browser, page  # noqa: F401

HOUR, START = 3600, 1_767_225_600


@pytest.fixture
def start(fleet, tmp_path):
    """Starts a node that hears `in/SITE` and answers on `out/SITE`."""

    def start(method, schema, sample):
        fleet.use_model(build_model(live_method(method), schema, sample, {}))
        topics = '[[subscribe]]\ntopic = "in/{site}"\n[publish]\ntopic = "out/{site}"'
        address = free_address()
        node = subscribed(subscriber(fleet, broker, topics, "--http", address))
        node.http = address
        return node, broker

    with closing(Broker(tmp_path).start()) as broker:
        yield start


def test_each_meter_gets_its_own_forecast(start, page):  # noqa: F811
    hours = np.arange(24 * 14 + 1)
    use = (
        10
        + 5 * np.sin(2 * np.pi * hours / 24)
        + np.random.default_rng(0).normal(0, 0.3, len(hours))
    )
    schema = Schema((), "kwh", time="time", site="meter", step_s=HOUR, horizons=("1h", "6h"))
    sample = Batch(np.empty((len(use), 0)), use, times=START + HOUR * hours.astype(float))
    node, broker = start("consensus", schema, sample)
    history = [
        {"time": START + HOUR * hour, "meter": meter, "kwh": scale * use[hour]}
        for hour in hours[:-1].tolist()
        for meter, scale in (("flat", 1), ("school", 90))
    ]
    assert call(node, "/v1/samples", history)[1]["accepted"] == len(history)
    broker.subscribe("out/school")
    broker.publish(("in/school", json.dumps({"time": START + HOUR * 24 * 14, "kwh": 900})))
    answer = json.loads(broker.received.get(timeout=60))
    assert (answer["meter"], answer["prediction_6h"]) == ("school", pytest.approx(1350, rel=0.1))

    page.goto(f"http://{node.http}/")
    page.get_by_label("Site").select_option("school")
    expect(page.locator("#answer")).to_contain_text(f"In 6h: {answer['prediction_6h']:,.0f} (")
    expect(page.locator("#readings .u-label:visible").last).to_have_text("forecast")


def test_an_alarm_names_its_site_and_input_everywhere(start, page):  # noqa: F811
    normal = np.random.default_rng(0).normal(size=(200, 2))
    schema = Schema((Input("heat"), Input("flow")), "", site="pump")
    node, broker = start("watch", schema, Batch(normal, np.full(200, np.nan)))
    history = [
        {"pump": pump, "heat": heat, "flow": flow}
        for heat, flow in normal.tolist()
        for pump in ("east", "north", "west")
    ]
    call(node, "/v1/samples", history)
    broker.subscribe("out/west")
    broker.publish(
        *(("in/west", json.dumps({"heat": i / 20, "flow": 9 + i / 9})) for i in range(20))
    )
    answer = [json.loads(broker.received.get(timeout=60)) for _ in range(20)][-1]
    assert (answer["alarm"], answer["input"]) == (1, "flow")
    assert node.metric("kernelmesh_alarming_sites", part="flow") == 1
    assert node.metric("kernelmesh_fleet_event") == 0

    page.goto(f"http://{node.http}/")
    expect(page.locator("#problems")).to_contain_text("west (flow)")
    page.get_by_label("Site").select_option(label="west (alarm)")
    expect(page.locator("#answer")).to_contain_text("an alarm, most of all for flow")
