"""The guides to forecasting and watching, as written, on made-up files."""

import json
from datetime import UTC, datetime

import pytest

from tests.docs.manual import blocks
from tests.series.fleets import HOUR, building, interleaved, pump


def follow(reader, page, lines):
    """Write the page's file under its header, and start its node. Returns the later scripts."""
    init, *later = blocks(page, "sh")
    header = blocks(page, "text")[0].splitlines()[0]
    (reader.directory / init.split()[2]).write_text("\n".join([header, *lines]))
    reader.run(init)
    reader.start(blocks(page, "console")[0].removeprefix("$ "))
    return later


def last_answer(output):
    return json.loads(output[output.rindex("{") :])


def test_forecasting(reader):
    batch = interleaved(building(14, 1, "library"), building(14, 2, "gym", size=40))
    times = batch.times - batch.times[-1] + datetime(2026, 3, 16, tzinfo=UTC).timestamp() - HOUR
    lines = [
        f"{datetime.fromtimestamp(time, UTC).isoformat()},{site},{kwh},{outside}"
        for time, site, kwh, [outside] in zip(
            times, batch.sites, batch.labels, batch.inputs, strict=True
        )
    ]
    [send] = follow(reader, "guide/forecasting.md", lines)
    answer = last_answer(reader.run(send))
    assert json.loads(blocks("guide/forecasting.md", "json")[0]).keys() - answer.keys() == {"…"}
    # The gym's load peaks at 640 on a working day, four hours after midnight.
    assert answer["prediction_6h"] == pytest.approx(600, abs=80)
    assert answer["warnings"] == []


def test_watching(reader):
    lines = [",".join(map(str, ["west", *row])) for row in pump(400).inputs]
    send, accept = follow(reader, "guide/watching.md", lines)
    answer = last_answer(reader.run(send))
    assert (answer["alarm"], answer["input"]) == (1, "pressure")
    assert "west (pressure)" in reader.status()["problems"][0]
    reader.run(accept)
    assert reader.status()["problems"] == []
