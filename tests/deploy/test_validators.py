"""Each file of a user's folder, before the program that reads it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.deploy.files import UNIT, containers

PATH = os.pathsep.join([f"{sys.prefix}/validators/bin", f"{sys.prefix}/bin", os.environ["PATH"]])


def validate(folder, name, *words, **variables):
    if not shutil.which(name, path=PATH):
        pytest.skip(f"{name} is not on PATH; `make test` installs what it can with micromamba")
    env = {"PATH": PATH, "HOME": str(folder), "KUBECONFIG": os.devnull, **variables}
    done = subprocess.run(
        [name, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    # Warnings count: of an unset variable, a deprecated field or an unknown key.
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.mark.parametrize(("profile", "tester"), [("gpu", "tester"), ("mock", "mock-tester")])
@pytest.mark.parametrize("run", ["", "rc1"])
def test_compose(project, profile, tester, run):
    words = ["--profile", profile, "config", "--format", "json"]
    config = validate(project / "deploy", "docker-compose", *words, RUN=run)
    services = json.loads(config)["services"]
    assert services[tester]["pid"].removeprefix("service:") in services
    assert any("deploy" in one for one in services.values()) == (profile == "gpu")
    assert ("--resume --out /runs/rc1" in " ".join(services[tester]["command"])) == bool(run)


@pytest.mark.parametrize("variant", ["workers", "sidecar"])
def test_kustomize(project, variant):
    text = validate(project, "kubectl", "kustomize", f"deploy/kubernetes/{variant}")
    manifests = list(yaml.safe_load_all(text))
    settings = next(one["data"] for one in manifests if one["kind"] == "ConfigMap")
    for container in containers(manifests):
        assert "/" in container["image"]
        known = [*settings, *(variable["name"] for variable in container.get("env", []))]
        words = " ".join(container.get("args", []))
        assert words.count("$(") == sum(words.count(f"$({name})") for name in known)
    replicas = sum(one["spec"]["replicas"] for one in manifests if one["kind"] == "Deployment")
    assert replicas == int(settings.get("WORKERS", 0))


def test_workflow(project):
    validate(project, "actionlint", ".github/workflows/vllm-soak.yml")


def test_scripts(project):
    validate(project, "shellcheck", *project.rglob("*.sh"))


def test_prometheus(project):
    said = validate(project, "promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    assert "1 rule files found" in said


def test_unit(tmp_path):
    # It checks that the program exists.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/vllm-chaos", sys.prefix))
    validate(tmp_path, "systemd-analyze", "verify", "--recursive-errors=no", unit)
