"""docs/guide/revising.md, as written."""

from kernelmesh.client import Client
from tests.docs.manual import blocks, write_readings
from tests.support.fleet import eventually
from tests.support.revising import as_csv, with_c

PAGE = "guide/revising.md"


def test_the_guide_runs(reader, tmp_path):
    write_readings(tmp_path)
    rows = [
        {"temperature": 20 + a, "humidity": 50 + b, "pressure": 1000 + c, "co2": 600 + y}
        for a, b, c, y in map(dict.values, with_c(100))
    ]
    (tmp_path / "recent.csv").write_text(as_csv(rows))
    reader.run("kernelmesh init readings.csv --target co2 -o model.km")
    reader.start(blocks(PAGE, "console")[0].removeprefix("$ "))
    add, change, forget = blocks(PAGE, "sh")
    assert reader.run(add).count("add the input pressure") == 2
    reader.run(change)
    eventually(lambda: reader.status()["generation"] == 3)
    with Client(reader.localise("127.0.0.1:7070")) as client:
        assert client.schema().names == ("temperature", "pressure")
    assert reader.run(forget).count("100 of shed's 100 rows") == 2
