"""`kernelmesh trials`."""

from click.testing import CliRunner

from kernelmesh.cli.trials import command
from kernelmesh.errors import InputError
from kernelmesh.learners.consensus.settings import ConsensusSettings
from kernelmesh.learners.settings import Settings
from kernelmesh_research.trials import TRIALS
from kernelmesh_research.trials.ablation import SHOWN_BY
from kernelmesh_research.trials.trial import Check


def run(*arguments):
    return CliRunner().invoke(command, arguments)


def test_a_trial_that_holds_exits_with_0():
    result = run("--only", "Nothing learned")
    assert result.exit_code == 0
    assert "1 of 1 trials hold" in result.stdout


def test_a_trial_that_fails_on_one_seed_exits_with_1(monkeypatch):
    monkeypatch.setitem(TRIALS, "made up", lambda setting: [Check("seed", setting.seed, 0, 1)])
    result = run("--only", "made up")
    assert result.exit_code == 1
    assert "FAILS 1 of 3" in result.stdout


def test_the_ablation_names_the_trial_that_needs_a_mechanism():
    result = run("--ablate", "--only", "huber")
    assert result.exit_code == 0
    assert "one wild label" in result.stdout


def test_the_ablation_exits_with_1_if_nothing_needs_a_mechanism(monkeypatch):
    monkeypatch.setitem(SHOWN_BY, "huber", ("nothing learned",))
    result = run("--ablate", "--only", "huber")
    assert result.exit_code == 1
    assert "NONE FAILS" in result.stdout


def test_every_mechanism_is_in_the_ablation():
    for_users = {*Settings.__struct_fields__, "detail", "lowest", "highest"}
    assert SHOWN_BY.keys() == set(ConsensusSettings.__struct_fields__) - for_users


def test_other_files_under_the_public_names_are_refused(tmp_path):
    for name in "air", "gas-turbine", "sites-beijing":
        (tmp_path / f"{name}.csv").write_text("x,target\n1,2\n2,3\n")
    error = run("--data", str(tmp_path)).exception
    assert isinstance(error, InputError)
    assert "not the public set" in str(error)
