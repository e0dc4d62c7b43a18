"""What holds of the files without any other program."""

import re

import pytest
from typer.main import get_command

from chaos.cli.app import app
from chaos.core.options import TOKEN_VARIABLE
from tests.deploy.files import DEPLOY, MANIFESTS, SERVICES, UNIT, containers, documents, step

COMMANDS = get_command(app).commands


def after(pattern, text):
    return re.findall(pattern, text.replace("\\\n", " "), re.MULTILINE)


LINES = {
    "compose": [SERVICES[name]["command"] for name in ("tester", "mock", "mock-tester")],
    "kubernetes": [
        " ".join(one["args"])
        for one in containers(MANIFESTS)
        if "args" in one and one["name"] != "vllm"
    ],
    "attach": [
        f"soak {rest}" for rest in after(r"^exec (.*)", (DEPLOY / "kit/attach.sh").read_text())
    ],
    "unit": after(r"bin/vllm-chaos (.*)", UNIT.read_text()),
    "env": [
        f"soak {rest}" for rest in after("ARGS=(.*)", UNIT.with_name("example.env").read_text())
    ],
    "workflow": after(r'vllm-chaos" (.*)', step("Start the soak") + step("Wait for the verdict")),
}


@pytest.mark.parametrize("where", LINES)
def test_every_flag_exists(where):
    seen = set()
    for line in LINES[where]:
        command = COMMANDS[line.split()[0]]
        known = {flag for parameter in command.params for flag in parameter.opts}
        used = set(re.findall(r"--[a-z][\w-]*", line.partition(" -- ")[0]))
        assert used <= known
        seen |= used
    assert seen


def test_compose_publishes_only_grafana_on_loopback_with_no_account():
    assert [name for name, one in SERVICES.items() if "ports" in one] == ["grafana"]
    assert not any({"network_mode", "privileged"} & one.keys() for one in SERVICES.values())
    grafana = SERVICES["grafana"]
    assert all(port.startswith("127.0.0.1:") for port in grafana["ports"])
    assert grafana["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_no_file_gives_a_secret_a_value():
    names = r"(?:PASSWORD|TOKEN|SECRET|API_KEY)\w*"
    for path in DEPLOY.glob("**/[!.]*"):
        if path.is_file() and path.suffix not in (".pyc", ".gz"):
            assert not re.search(rf"{names}(?:\s*[:=] *\S|,?\s+value:)", path.read_text()), path
    assert not [one for one in MANIFESTS if one["kind"] == "Secret" or "secretGenerator" in one]


def test_only_workers_with_the_token_reach_the_master():
    service, policy = documents("kubernetes/workers/master.yaml")
    (workers,) = documents("kubernetes/workers/workers.yaml")
    (job,) = documents("kubernetes/base/job.yaml")
    assert "type" not in service["spec"]
    assert service["spec"]["selector"] == job["spec"]["template"]["metadata"]["labels"]
    assert policy["spec"]["podSelector"]["matchLabels"] == service["spec"]["selector"]
    from_workers = [{"podSelector": workers["spec"]["selector"]}]
    assert policy["spec"]["ingress"] == [{"from": from_workers, "ports": service["spec"]["ports"]}]
    master, worker = (
        next(variable for variable in one["env"] if variable["name"] == TOKEN_VARIABLE)
        for one in containers([*documents("kubernetes/workers/job.yaml"), workers])
    )
    assert master == worker
    assert "optional" not in master["valueFrom"]["secretKeyRef"]


@pytest.mark.parametrize("profile", ["gpu", "mock"])
def test_prometheus_finds_both_targets_under_each_profile(profile):
    hosts = set()
    for name, service in SERVICES.items():
        if profile in service.get("profiles", []):
            hosts |= {name, *service.get("networks", {}).get("default", {}).get("aliases", [])}
    jobs = documents("prometheus/prometheus.yml")[0]["scrape_configs"]
    assert {job["job_name"] for job in jobs} == {"vllm-chaos", "vllm"}
    assert {job["static_configs"][0]["targets"][0].split(":")[0] for job in jobs} <= hosts
