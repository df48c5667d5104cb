"""The systemd units, the Kubernetes manifests and the Dockerfiles, each before its own checker."""

import base64
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.tls import Credentials
from kernelmesh_fusion.command import command as fusion
from kernelmesh_node.command import command as node
from tests.support.programs import SCRIPTS, find_program

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("service", ["node", "fusion"])
def test_a_unit_is_valid_and_hardened(tmp_path, service):
    name, analyze = f"kernelmesh-{service}.service", find_program("systemd-analyze")
    text = (DEPLOY / "systemd" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/kernelmesh/bin", str(SCRIPTS)))
    verify = [analyze, "verify", "--recursive-errors=no", tmp_path / name]
    result = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    # Exposure goes from 0 to 100, and a unit with no hardening has 96.
    security = [analyze, "security", "--offline=yes", "--threshold=15", tmp_path / name]
    subprocess.run(security, check=True)


@pytest.mark.parametrize("name", ["node", "fusion"])
def test_a_unit_passes_on_every_file_that_enroll_makes(tmp_path, name):
    text = (DEPLOY / f"systemd/kernelmesh-{name}.service").read_text()
    made = {path.name for path in Authority(tmp_path).enroll(name, "node").iterdir()}
    assert set(re.findall(r"^LoadCredential=(.+):", text, re.MULTILINE)) == made


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("systemd/kernelmesh-node.service", node),
        ("systemd/kernelmesh-fusion.service", fusion),
        ("kubernetes/statefulset.yaml", node),
        ("docker/Dockerfile", fusion),
    ],
)
def test_every_variable_is_one_that_the_service_reads(path, command):
    used = set(re.findall(r"KERNELMESH_\w+", (DEPLOY / path).read_text()))
    assert used
    assert used <= {option.envvar for option in command.params}


@pytest.mark.parametrize("version", ["1.30", kubernetes_validate.latest_version()])
def test_the_manifests_fit_the_kubernetes_schemas(version):
    kustomization = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())
    for name in kustomization["resources"]:
        resource = yaml.safe_load((DEPLOY / "kubernetes" / name).read_text())
        kubernetes_validate.validate(resource, version, strict=True)


def test_kustomize_gives_each_pod_its_own_certificate(tmp_path):
    kustomize = find_program("kustomize", in_debian=False)
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "k", ignore=shutil.ignore_patterns("fleet"))
    pods, authority = ["node-0", "node-1", "node-2"], Authority(tmp_path / "k/fleet")
    for pod in pods:
        authority.enroll(pod, "node")
    built = subprocess.check_output([kustomize, "build", tmp_path / "k"])
    resources = {each["kind"]: each for each in yaml.safe_load_all(built)}
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)

    secret, spec = resources["Secret"], resources["StatefulSet"]["spec"]
    assert spec["replicas"] == len(pods)
    template = spec["template"]["spec"]
    assert template["volumes"][0]["secret"]["secretName"] == secret["metadata"]["name"]
    for pod in pods:
        (tmp_path / pod).mkdir()
        for mount in template["containers"][0]["volumeMounts"]:
            if mount["name"] == "tls":
                key = mount.get("subPath") or mount["subPathExpr"].replace(
                    "$(KERNELMESH_NAME)", pod
                )
                path = tmp_path / pod / Path(mount["mountPath"]).name
                path.write_bytes(base64.b64decode(secret["data"][key]))
        assert Credentials.load(tmp_path / pod).identity == (pod, "node")


def test_the_dockerfiles_pass_hadolint():
    subprocess.run([find_program("hadolint"), *DEPLOY.glob("*/Dockerfile")], check=True)
