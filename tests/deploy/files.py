"""Reads the files of deploy/."""

import re
import shlex

import yaml

from tests.harness import ROOT

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd" / "vllm-chaos@.service"


def documents(path):
    return list(yaml.safe_load_all((DEPLOY / path).read_text()))


SERVICES = documents("compose.yaml")[0]["services"]
JOBS = documents("github/vllm-soak.yml")[0]["jobs"]
MANIFESTS = [one for path in sorted(DEPLOY.glob("kubernetes/**/*.yaml")) for one in documents(path)]


def compose_command(service):
    """With no variable set."""
    return shlex.split(re.sub(r"\$\{\w+(?::?-(.*?)|:\+.*?)\}", r"\1", SERVICES[service]["command"]))


def containers(manifests):
    for manifest in manifests:
        spec = manifest.get("spec", {})
        pod = spec.get("template", {}).get("spec", spec)
        yield from pod.get("initContainers", []) + pod.get("containers", [])


def step(name):
    return next(s["run"] for job in JOBS.values() for s in job["steps"] if s.get("name") == name)
