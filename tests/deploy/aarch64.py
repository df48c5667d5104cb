"""An aarch64 node under qemu joins two x86-64 nodes, and all reach one model, revised or not.

    python -m tests.deploy.aarch64 DIRECTORY

Needs Debian 12 on x86-64, with qemu-user and uv. DIRECTORY keeps the aarch64 Python between runs.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelmesh.service.security.authority import Authority
from tests.support.fleet import Fleet, eventually, make_batch, make_model, wait_for_agreement
from tests.support.revising import run as run_against

ROOT = Path(__file__).parents[2]


def run(*command):
    subprocess.run([*map(str, command)], check=True)


def install(directory):
    """Apt gets a state directory of its own, so this machine's packages are left alone."""
    for part in ("lists/partial", "archives/partial"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64"}
    settings |= {"Dir::State": directory, "Dir::Cache": directory, "Dir::State::status": os.devnull}
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
    for package in directory.glob("archives/*.deb"):
        run("dpkg", "-x", package, directory / "root")
    platform = ["--python-platform=aarch64-manylinux_2_28", "--python-version=3.11"]
    pins = ["--only-binary=:all:", "-r", ROOT / "deploy/docker/requirements.txt"]
    run("uv", "pip", "install", "-q", "--target", directory / "site", *platform, *pins)


def check(method, python, environment):
    with tempfile.TemporaryDirectory() as home, closing(Fleet(Path(home))) as fleet:
        fleet.use_model(make_model(method))
        authority = Authority(fleet.directory / "fleet")

        def add(name, **options):
            return fleet.add(name, tls=authority.enroll(name, "node"), **options)

        first = add("first")
        second = add("second", peers=[first])
        first.learn(make_batch(300, seed=1))
        second.learn(make_batch(300, seed=2))
        arm = add("arm", peers=[second], start=False)
        native = arm.command()
        arm.command = lambda: [*python, *native[1:]]
        arm.start(env=environment)
        eventually(lambda: arm.status().origins == 2)
        arm.learn(make_batch(300, seed=3))
        eventually(lambda: first.status().origins == 3)
        compare(method, first, second, arm)
        if method != "consensus":
            return

        # Each side derives a generation's features itself, and one revision is applied again.
        second.stop()
        admin = authority.enroll("laptop", "admin")
        run_against(first, "revise", "--add", "c", "--tls", admin)
        run_against(arm, "revise", "--add", "d", "--tls", admin)
        second.start()
        # Under qemu, a refit keeps a node from answering for longer than a status may take.
        eventually(lambda: [row.generation for row in first.status().contributions] == [2] * 3, 600)
        compare("after two revisions at once", first, second, arm, new_inputs=2)


def compare(title, first, second, arm, new_inputs=0):
    digest = wait_for_agreement(first, second, arm)
    unseen = make_batch(200, seed=4)
    added = np.random.default_rng(0).normal(size=(200, new_inputs))
    unseen = replace(unseen, inputs=np.hstack([unseen.inputs, added]))
    ours, theirs = (np.array(each.predict(unseen).shared_values) for each in (first, arm))
    gap = np.abs(ours - theirs).max()
    assert gap < 1e-4 * ours.std(), gap
    print(f"{title}: one shared_digest, {digest}; predictions differ by at most {gap:.1e}")


def main(directory):
    if not (directory / "site").exists():
        install(directory)
    root = directory / "root"
    python = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", str(root), str(root / "usr/bin/python3")]
    paths = [directory / "site", ROOT, ROOT / "node"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    machine = subprocess.check_output([*python, "-c", "import os; print(os.uname().machine)"])
    assert machine.strip() == b"aarch64", machine
    for method in ("consensus", "omkl"):
        check(method, python, environment)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
