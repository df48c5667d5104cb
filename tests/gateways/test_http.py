import http.client
import json
import select
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

from kernelmesh.client import Client
from kernelmesh.errors import InputError
from kernelmesh.learners.registry import live_method
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_MESSAGE_BYTES
from kernelmesh.schema.payload import MAX_DEPTH, parse_json
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.service.security.authority import Authority
from kernelmesh.sim.ports import free_address
from kernelmesh.v1.node_pb2 import RetireRequest
from tests.support.fleet import eventually, failure_to_start, make_batch
from tests.support.gateways import classifier, module_fleet, records  # noqa: F401
from tests.support.programs import find_program


def call(node, path, body=None, **headers):
    connection = http.client.HTTPConnection(*node.http, timeout=60)
    data = body if isinstance(body, str | bytes | None) else json.dumps(body)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, data, headers)
    reply = connection.getresponse()
    assert reply.headers["Content-Type"] == "application/json"
    result = reply.status, json.load(reply)
    connection.close()
    return result


def serve(fleet, name="one", **options):
    address = free_address()
    node = fleet.add(name, "--http", address, **options)
    node.http = address
    return node


@pytest.fixture(scope="module")
def node(module_fleet):  # noqa: F811
    node = serve(module_fleet)
    assert call(node, "/v1/samples", records(make_batch(500)))[1]["learned"] == 500
    return node


def test_plain_curl_learns_predicts_and_reads_status(node):
    def curl(path, *options):
        command = [find_program("curl"), "-fsS", "--noproxy", "*", *options, f"{node.http}{path}"]
        return json.loads(subprocess.check_output(command))

    before = curl("/v1/status")["samples"]
    assert curl("/v1/samples", "-d", '{"b": "1", "a": 0, "y": 1, "rssi": -60}')["learned"] == 1
    answer = curl("/v1/predict", "-d", '{"a": 0, "b": 1}')
    assert answer["lower"] < answer["prediction"] < answer["upper"]
    assert answer["prediction"] == pytest.approx(1, abs=0.3)
    assert curl("/v1/status")["samples"] == before + 1


def test_every_spelling_of_missing_gives_one_prediction_and_zero_another(node):
    spellings = ["null", "NaN", "nan", "-inf", "Infinity", "1e999", '""', '"unavailable"', "0"]
    body = "[" + "".join(f'{{"a": 1, "b": {each}}},' for each in spellings) + '{"a": 1}]'
    values = [row["prediction"] for row in call(node, "/v1/predict", body)[1]]
    zero = values.pop(-2)
    assert values == pytest.approx([values[0]] * len(values), abs=1e-4)
    assert zero == pytest.approx(0.91, abs=0.3)
    assert call(node, "/v1/samples", '{"a": 1, "y": NaN}')[1]["learned"] == 0


def test_bad_rows_are_named_and_the_others_used(node):
    status, receipt = call(node, "/v1/samples", [{"a": 0, "y": 1}, {"a": [1]}, 7, {}])
    assert (status, receipt["learned"], receipt["rejected"]) == (200, 1, 3)
    assert [row["prediction"] is None for row in receipt["rows"]] == [False, True, True, True]
    assert "'a' is '[1]'" in receipt["rows"][1]["error"]
    status, answer = call(node, "/v1/predict", {})
    assert (status, answer["error"]) == (422, "no input is named; the model expects 'a', 'b'")
    assert call(node, "/v1/predict", []) == (200, [])


def test_a_numbered_request_is_learned_once(node):
    before = node.status().samples
    path, sample = "/v1/samples?producer=shed&sequence=1", {"a": 0, "b": 0, "y": 0}
    assert [call(node, path, sample)[1]["duplicate"] for _ in range(2)] == [False, True]
    assert node.status().samples == before + 1


def test_a_late_label_gets_the_prediction_that_was_served(node):
    served = call(node, "/v1/samples", {"a": 1, "b": 1, "sample_id": "r1"})[1]["prediction"]
    receipt = call(node, "/v1/samples", {"y": 2, "sample_id": "r1"})[1]
    assert (receipt["learned"], receipt["prediction"]) == (1, served)
    assert call(node, "/v1/samples", {"y": 2, "sample_id": "r1"})[0] == 422


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/samples", "a=1&y=2", 400, "not JSON"),
        ("/v1/samples", "", 400, "must be a JSON object"),
        ("/v1/samples", "21.5", 400, "must be a JSON object"),
        ("/v1/samples", b'{"a": "\xb0"}', 400, "UTF-8"),
        ("/v1/samples", "[" * 100_000, 400, "nested"),
        ("/v1/samples", '{"a": ' + "9" * 5000 + "}", 400, "digits"),
        ("/v1/samples", '{"a": "\\ud800", "y": 1}', 422, "not a number"),
        ("/v1/samples", [{}] * (MAX_BATCH_ROWS + 1), 400, "at most 10000 rows"),
        ("/v1/samples?producer=x", {"a": 1}, 400, "both a producer"),
        ("/v1/samples?producer=x&sequence=-1", {"a": 1}, 400, "whole number"),
        ("/v1/samples?seq=1", {"a": 1}, 400, "'seq'"),
        ("/v1/samples", None, 405, "POST /v1/samples"),
        ("/v2", None, 404, "GET /v1/status"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_are_json_that_names_the_cause(node, path, body, status, words):
    got, answer = call(node, path, body)
    assert (got, words in answer["error"]) == (status, True), answer


def test_too_large_a_body_is_refused_unread(node):
    assert call(node, "/v1/samples", "", Content_Length=MAX_MESSAGE_BYTES + 1)[0] == 413
    assert call(node, "/v1/samples", "{}", Content_Encoding="gzip")[0] == 415


def start_chunked(node, data):
    connection = http.client.HTTPConnection(*node.http, timeout=60)
    connection.putrequest("POST", "/v1/samples")
    connection.putheader("Transfer-Encoding", "chunked")
    connection.endheaders(b"%x\r\n%b\r\n" % (len(data), data))
    return connection


def finish_chunked(connection):
    with closing(connection):
        connection.send(b"0\r\n\r\n")
        return connection.getresponse().status


def test_many_small_chunked_uploads_at_once_all_succeed(node):
    uploads = [start_chunked(node, b'{"a": 0, "b": 0, "y": 0}') for _ in range(30)]
    before = call(node, "/v1/status")[1]["samples"]
    assert [finish_chunked(each) for each in uploads] == [200] * 30
    assert node.status().samples == before + 30


def test_large_uploads_share_a_bounded_memory_and_give_it_back(node):
    large = b"[]".ljust(MAX_MESSAGE_BYTES)
    uploads = [start_chunked(node, large) for _ in range(9)]
    eventually(lambda: select.select([each.sock for each in uploads], [], [], 0)[0])
    assert sorted(map(finish_chunked, uploads)) == [200] * 8 + [503]
    assert finish_chunked(start_chunked(node, large)) == 200
    assert finish_chunked(start_chunked(node, large + b" ")) == 413


@pytest.mark.parametrize("has_tls", [False, True])
def test_more_silent_callers_than_descriptors_lock_nobody_out(fleet, tmp_path, has_tls):
    home = Authority(tmp_path / "fleet").enroll("one", "node") if has_tls else None
    port = free_address().port
    address = f"{'0.0.0.0' if has_tls else '127.0.0.1'}:{port}"
    node = fleet.add("one", "--http", address, tls=home, start=False)
    node.start(prefix=[find_program("prlimit"), "--nofile=200"])
    unfinished = b"POST /v1/samples HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
    command = [find_program("curl"), "-fsS", "--connect-to", f"::127.0.0.1:{port}"]
    if has_tls:
        command += ["--cacert", home / "ca.pem", "--cert", home / "cert.pem"]
        command += ["--key", home / "key.pem", "https://kernelmesh/v1/status"]
    else:
        command += ["http://localhost/v1/status"]
    with ExitStack() as stack:
        for index in range(220):
            silent = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            silent.sendall(b"" if has_tls or index % 2 else unfinished)
        assert node.status().name == "one"
        assert json.loads(subprocess.check_output(command, timeout=30))["name"] == "one"
    assert node.log().count("closing idle ones") == 1


def test_nesting_is_limited_and_strings_are_left_alone():
    assert parse_json("[" * MAX_DEPTH + "]" * MAX_DEPTH)
    with pytest.raises(InputError, match="nested"):
        parse_json("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))
    assert parse_json('{"nan \\" inf": nan}').keys() == {'nan " inf'}


def test_callers_that_hang_up_or_speak_nonsense_leave_no_traceback(node):
    head = b"POST /v1/samples HTTP/1.1\r\nHost: localhost\r\n"
    for data in (
        b"\x16\x03\x01 hello\r\n\r\n",
        head + b"Content-Length: 50\r\n\r\n{",
        head + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ):
        with socket.create_connection(node.http) as connection:
            connection.sendall(data)
    assert call(node, "/v1/status")[0] == 200
    assert "Traceback" not in node.log()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "page.example:8080"},
        {"Host": "127.0.0.1.page.example"},
    ],
)
def test_a_web_page_can_neither_post_nor_read(node, headers):
    before = node.status().samples
    assert call(node, "/v1/samples", {"a": 0, "y": 1}, **headers)[0] == 403
    assert call(node, "/v1/status", **headers)[0] == 403
    assert node.status().samples == before


def test_the_operator_can_type_the_address_in(node):
    for host in ("localhost:8080", "[::1]:8080"):
        assert call(node, "/v1/status", Host=host, Sec_Fetch_Site="none")[0] == 200


def test_classes_are_answered_as_spelled(fleet):
    fleet.use_model(classifier("false", "true"))
    node = serve(fleet)
    call(node, "/v1/samples", [row | {"y": row["a"] > 0} for row in records(make_batch(200))])
    answer = call(node, "/v1/predict", {"a": 1.5, "b": 0})[1]
    assert answer["prediction"] is True
    assert answer["probabilities"]["true"] > answer["probabilities"]["false"]


def test_a_taken_port_or_an_open_address_stops_the_start(fleet, node):
    assert "cannot serve HTTP" in failure_to_start(fleet.add("b", "--http", node.http, start=False))
    exposed = fleet.add("c", "--http", f"0.0.0.0:{free_address().port}", start=False)
    assert "needs mutual TLS" in failure_to_start(exposed)


def test_off_loopback_needs_a_certificate_with_the_right_role(fleet, tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    port, home = free_address().port, ours.enroll("one", "node")
    node = fleet.add("one", "--http", f"0.0.0.0:{port}", tls=home)

    def curl(member, path):
        command = [
            find_program("curl"),
            "-s",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "-d",
            '{"a": 0, "y": 1}',
        ]
        command += ["--cacert", home / "ca.pem", "--connect-to", f"::127.0.0.1:{port}"]
        command += ["--cert", member / "cert.pem", "--key", member / "key.pem"] if member else []
        run = subprocess.run([*command, f"https://kernelmesh{path}"], capture_output=True)
        return int(run.stdout[-3:])

    feeder, reader = ours.enroll("shed", "feeder"), ours.enroll("screen", "reader")
    assert curl(feeder, "/v1/samples") == curl(reader, "/v1/predict") == 200
    assert curl(reader, "/v1/samples") == 403
    assert curl(None, "/v1/predict") == curl(theirs.enroll("shed", "feeder"), "/v1/predict") == 0
    node.stub.Retire(RetireRequest(name="shed", force=True))
    assert curl(feeder, "/v1/samples") == 403
    assert node.status().samples == 1


def test_an_unlisted_category_is_used_as_missing_and_reported(fleet):
    schema = Schema((Input("a"), Input("door", Kind.CATEGORY, ("shut", "open"))), "y")
    batch = make_batch(100)
    batch.inputs[:, 1] = batch.inputs[:, 1] > 0
    fleet.use_model(live_method("consensus").build_model(schema, batch, {}))
    node, sample = serve(fleet), {"a": 1, "door": "ajar", "y": 1}
    receipt = call(node, "/v1/samples", sample)[1]
    assert (receipt["learned"], receipt["unknown_categories"]) == (1, 1)
    with Client(node.address) as client:
        client.learn(sample)
    assert node.metric("kernelmesh_unknown_categories_total") == 2
    assert node.log().count("does not list") == 1
