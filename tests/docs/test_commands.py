"""docs/reference/commands.md: its commands run, and its tables agree with the programs."""

import json
import re

from click.testing import CliRunner

from kernelmesh.cli import demo, simulate
from kernelmesh.cli.main import kernelmesh
from kernelmesh_fusion.command import command as fusion
from kernelmesh_node.command import command as node
from tests.docs.manual import command_examples, page, write_readings
from tests.support.fleet import eventually

PAGE = page("reference/commands.md")
(INIT,) = command_examples("`init`")
(EXPERIMENTS,) = command_examples("`simulate` and `demo`")
(ENROLL,) = command_examples("`enroll`")
SHED, ROOF = command_examples("The services")
(FEED,) = command_examples("`feed` and `predict`")
(STATUS,) = command_examples("`status`")
(BACKUP,) = command_examples("`backup` and `restore`")
(RETIRE,) = command_examples("`retire`")


def options(*commands):
    return [
        each
        for command in commands
        for each in command.params
        if each.param_type_name == "option" and each.expose_value and not each.hidden
    ]


def test_the_experiments_run_and_print_the_keys_listed(reader, tmp_path):
    write_readings(tmp_path, rooms=("lab", "hall"))
    *table, simulated, live = reader.run(EXPERIMENTS).splitlines()
    assert {"consensus", "local"} <= {line.split()[0] for line in table}
    section = PAGE.partition("### `--json`")[2].partition("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| `")]
    usual = [row for row in rows if not row[2].startswith((" With `", " When "))]
    keys = {
        key: row[2].startswith((" `demo` only", " In `demo`"))
        for row in usual
        for key in re.findall(r"\w+", row[1])
    }
    assert json.loads(live).keys() == keys.keys()
    assert json.loads(simulated).keys() == {key for key, is_live in keys.items() if not is_live}


def test_two_nodes_link_and_one_is_retired(reader, tmp_path):
    write_readings(tmp_path)
    reader.run(INIT)
    reader.start(SHED)
    reader.start(ROOF)
    eventually(lambda: reader.status()["peers_connected"])
    *view, as_json = reader.run(STATUS).splitlines()
    assert ["roof", "connected"] in [line.split()[:2] for line in view]
    assert json.loads(as_json)["problems"] == []
    assert reader.run(RETIRE) == "Retired roof.\n"


def test_a_file_and_a_pipe_are_fed_and_a_file_is_predicted(reader, tmp_path):
    write_readings(tmp_path)
    reader.run(INIT)
    reader.start(SHED)
    assert "accepted 200 rows (200 learned), skipped 0" in reader.run(FEED)
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 201
    assert reader.status()["samples"] == 201
    assert "Restored restored." in reader.run(BACKUP)


def test_each_enrolled_name_gets_a_directory(reader, tmp_path):
    reader.run(ENROLL)
    made = {path.name for path in (tmp_path / "fleet").iterdir()}
    assert made == {"_authority", "roof", "shed", "fusion", "laptop"}


def test_every_option_is_listed():
    for option in options(simulate.command, demo.command):
        assert re.search(f"`{option.opts[0]}[` ]", PAGE)

    def listed(text):
        return set(re.findall(r"^\| `(--[\w-]+)` \| `(KERNELMESH_\w+)` \|", text, re.MULTILINE))

    common = PAGE.partition("`kernelmesh-node` also has")[0]
    assert listed(common) == {(each.opts[0], each.envvar) for each in options(fusion)}
    assert listed(PAGE) == {(each.opts[0], each.envvar) for each in options(node, fusion)}


def test_the_list_of_commands_gives_whole_sentences():
    _, listed = CliRunner().invoke(kernelmesh, ["--help"]).output.split("Commands:")
    assert "demo" in listed and "..." not in listed
