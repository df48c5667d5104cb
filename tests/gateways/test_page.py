"""The fleet page, in a real Chromium."""

import json
import re
import subprocess
import sys

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from kernelmesh.learners.registry import live_method
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.web.history import History
from kernelmesh.service.web.members import member_rows
from kernelmesh.sim.ports import free_address
from kernelmesh.v1.node_pb2 import Status
from tests.gateways.test_http import call, serve
from tests.support.fleet import eventually, make_batch, wait_for_agreement
from tests.support.programs import find_program

PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Its scripts may not fail, and it may only read, and only from loopback."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(f"{request.method} {request.url}"))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert errors == []
    assert [each for each in requests if not each.startswith("GET http://127.0.0.1:")] == []


def figure(page, name):
    return page.locator("#figures div", has=page.get_by_text(name, exact=True)).locator("dd")


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return eventually(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)


def test_a_fleet_from_its_first_sample_to_a_lost_connection(fleet, page):
    roof = serve(fleet, "roof")
    page.goto(f"http://{roof.http}/")
    expect(page.locator("#welcome")).to_be_visible()
    curl = page.locator("#welcome-command").inner_text().splitlines()[0]
    subprocess.run(curl.replace("null", "1"), shell=True, check=True, capture_output=True)
    expect(page.locator("#welcome")).to_be_hidden()

    roof.learn(make_batch(399))
    shed = fleet.add("shed", peers=[roof])
    wait_for_agreement(roof, shed)
    shed.learn(make_batch(300, seed=1))
    expect(figure(page, "Members")).to_have_text("2all well")
    expect(figure(page, "Samples learned")).to_contain_text("400 of them here")
    expect(page.locator("#map line")).to_have_count(1)
    for name in ("90% interval", "prediction", "label", "shared model alone", "on the wire"):
        expect(page.locator(".u-label:visible").get_by_text(name, exact=True)).to_have_count(1)
    expect(page.locator("#importance li")).to_have_text([re.compile("^b"), re.compile("^a")])
    status = roof.status()
    shown = float(figure(page, "Recent error").inner_text().split()[0])
    assert 0.08 < shown < 1.05 * (status.loss / 400) ** 0.5  # the noise is 0.1
    assert fits_a_phone(page)
    with page.expect_request("**/v1/readings?span=day"):
        page.get_by_role("button", name="24 hours").click()

    shed.kill()
    expect(page.locator("#problems")).to_contain_text(re.compile("shed is silent.*Check its power"))
    roof.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    roof.start()
    expect(page.get_by_role("status")).to_have_text("Live")


def test_a_centre_shows_its_nodes_and_200_members_stay_clear(fleet, page):
    centre = serve(fleet, "fusion")
    fleet.add("roof", fusion=centre).learn(make_batch(300))
    page.goto(f"http://{centre.http}/")
    expect(page.locator("#member-rows tr")).to_have_text(
        [re.compile("^fusion"), re.compile("^roof")]
    )
    expect(page.locator("#readings")).to_be_hidden()
    expect(page.locator("#importance li")).to_have_count(2)

    status = Status(name="fusion")
    for number in range(199):
        via = "" if number % 20 == 7 else f"unit-{number}"
        status.contributions.add(origin=f"unit-{number}", samples=9, via=via, suspect=number == 150)
    members = msgspec.to_builtins(member_rows(status))
    crowd = call(centre, "/v1/fleet")[1] | {"members": members}
    page.route("**/v1/fleet*", lambda route: route.fulfill(json=crowd))
    expect(figure(page, "Members")).to_have_text("2001 suspect, 10 silent")
    expect(page.locator("#map circle")).to_have_count(200)
    expect(page.locator("#member-rows tr").first).to_contain_text("unit-150suspect")
    expect(page.locator("#problems li")).to_have_count(2)
    page.get_by_role("searchbox").fill("unit-42")
    expect(page.locator("#member-rows tr")).to_have_count(1)
    assert fits_a_phone(page)


def test_names_and_labels_stay_text(fleet, page):
    markup = "<img src=x>'"
    batch = make_batch(200)
    batch.labels[:] = batch.inputs[:, 0] > 0
    schema = Schema((Input(f"a{markup}"), Input("b")), f"y{markup}", ("low", markup))
    fleet.use_model(live_method("consensus").build_model(schema, batch, {}))
    node = serve(fleet)
    page.goto(f"http://{node.http}/")
    curl = page.locator("#welcome-command span").inner_text().splitlines()[0]
    answer = subprocess.run(curl, shell=True, check=True, capture_output=True).stdout
    assert json.loads(answer)["accepted"] == 1
    node.learn(batch)
    call(node, "/v1/samples", {f"a{markup}": 1.5, "b": 0})
    expect(page.locator("#answer")).to_contain_text(f"Latest: {markup}.")
    expect(page.locator("#readings-title")).to_contain_text(f"y{markup}")
    expect(page.locator("main img")).to_have_count(0)


def test_another_sites_page_can_link_here_but_not_read_or_post(fleet, browser):
    node = serve(fleet)
    page, ours = browser.new_page(), f"http://{node.http}"
    other = f"http://localhost:{node.http.port}/other"
    page.route(
        other, lambda route: route.fulfill(content_type="text/html", body=f"<a href={ours}>go")
    )
    page.goto(other)
    attempt = "([url, options]) => fetch(url, options).then(() => 'read', () => 'refused')"
    post = {"method": "POST", "mode": "no-cors", "body": '{"a": 1, "y": 1}'}
    for path, options in [("fleet", {}), ("readings", {}), ("samples", post)]:
        assert page.evaluate(attempt, [f"{ours}/v1/{path}", options]) == "refused"
    page.get_by_text("go").click()
    expect(page.get_by_role("status")).to_have_text("Live")
    assert page.evaluate("o => fetch('v1/samples', o).then(r => r.status)", post) == 403
    assert node.status().samples == 0
    page.close()


@pytest.mark.parametrize("role", ["reader", "feeder"])
def test_off_loopback_readings_show_only_to_those_who_may_send(fleet, browser, tmp_path, role):
    authority, port = Authority(tmp_path / "fleet"), free_address().port
    node = fleet.add("one", "--http", f"0.0.0.0:{port}", tls=authority.enroll("one", "node"))
    node.learn(make_batch(3))
    origin, laptop = f"https://127.0.0.1:{port}", authority.enroll("laptop", role)
    certificate = {"origin": origin, "certPath": laptop / "cert.pem", "keyPath": laptop / "key.pem"}
    page = browser.new_page(client_certificates=[certificate], ignore_https_errors=True)
    page.goto(origin)
    if role == "reader":
        expect(page.locator("#readings")).to_contain_text("only to those who may send samples")
        assert page.evaluate("fetch('v1/readings').then(reply => reply.status)") == 403
    else:
        expect(page.locator("#readings canvas")).to_be_visible()

    def latest_totals():
        return page.evaluate("fetch('v1/fleet').then(reply => reply.json())")["totals"][-1]

    eventually(lambda: latest_totals()["samples"] == 3)
    assert (latest_totals()["loss"] > 0) == (role == "feeder")
    page.close()


def test_the_demo_links_its_page_and_can_keep_it_up(page):
    command = [sys.executable, "-m", "kernelmesh", "demo", "--nodes=2", "--limit=300", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--keep"], **pipes) as demo:
        try:
            link = next(filter(None, map(re.compile(r"http://\S+").search, demo.stderr)))[0]
            eventually(lambda: subprocess.run(["curl", "-so/dev/null", link]).returncode == 0)
            page.goto(link)
            expect(figure(page, "Members")).to_contain_text("2")
            expect(page.locator("#readings canvas")).to_be_visible()
            assert demo.poll() is None
        finally:
            demo.terminate()


def test_history_keeps_a_day_in_bounded_space_and_prefers_alarms():
    history = History()
    for now in range(0, 200_000, 10):
        history.add(now, {"time": now}, rank=now == 150_010)
    day, latest = (
        [msgspec.json.decode(point)["time"] for point in history.points(span, 200_000)]
        for span in ("day", "latest")
    )
    assert day[-1] - day[0] == pytest.approx(86_400, abs=120)
    assert (len(day), 150_010 in day, len(latest), latest[-1]) == (721, True, 300, 199_990)
    assert history.points("day", 300_000) == []
