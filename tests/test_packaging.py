"""The package works when installed, away from the checkout."""

import subprocess
import sys

import pytest

from scripts.vllm_fits import why_not
from tests.harness import ROOT, clean_env, started
from tests.metrics.fake_grafana import TOKEN, fake_grafana

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*argv, cwd):
    subprocess.run([str(word) for word in argv], cwd=cwd, check=True, timeout=300)


def wheel(folder):
    run(*UV, "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.full)])
def test_an_installed_package_soaks_through_both_doors(source, tmp_path):
    bin_folder = tmp_path / "venv" / "bin"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    pins = ["-c", ROOT / "constraints.txt", "--compile-bytecode"]
    run(
        *UV,
        "pip",
        "install",
        "--python",
        bin_folder / "python",
        *pins,
        source(tmp_path),
        cwd=tmp_path,
    )
    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "chaos" in installed
    assert not {"torch", "vllm"} & installed

    command = bin_folder / "vllm-chaos"
    with fake_grafana() as grafana:
        push = [command, "grafana", "push", "--url", grafana.url]
        with started(push, tmp_path, clean_env(GRAFANA_TOKEN=TOKEN, PYTHONPATH="")) as pushing:
            assert (pushing.finish().status, len(grafana.dashboards)) == (0, 3), pushing.output

    mock = [command, "mock", "--token-interval", "2ms", "--port"]
    soak = [command, "soak", "smoke", "--duration", "5s", "--out", "run", "--metrics-port", "0"]
    with started([*soak, "--", *mock, "{port}"], tmp_path) as soaking:
        assert soaking.finish().status == 0, soaking.output
        assert soaking.totals["engine_deaths"] == 1

    server_folder, user_folder = tmp_path / "server", tmp_path / "user"
    server_folder.mkdir()
    run(command, "init", user_folder, cwd=tmp_path)
    with started([*mock, "0"], server_folder) as server:
        server.wait_for("\n")
        url = server.output.splitlines()[0].split()[-1]
        locust = [bin_folder / "locust", "-f", "locustfiles/stream.py", "-H", url, "--headless"]
        with started(
            [*locust, "-t", "2s", "--out", "run", "--metrics-port", "0"], user_folder
        ) as locust:
            assert locust.finish().status == 0, locust.output
            assert locust.totals["ok"] > 0


@pytest.mark.parametrize(
    ("machine", "reason"),
    [(("Darwin", "arm64", 500), "this is Darwin"), (("Linux", "x86_64", 3), "3.0 GB are free")],
)
def test_make_soak_says_why_vllm_cannot_be_installed(machine, reason):
    assert reason in why_not(*machine)
    assert why_not("Linux", "x86_64", 50) is None
