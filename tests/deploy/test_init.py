"""A folder from `init` stands alone."""

import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from chaos.cli import source_archive
from chaos.cli.init import init
from chaos.cli.source_archive import ARCHIVE
from tests.deploy.files import DEPLOY, SERVICES
from tests.harness import ROOT, clean_env


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_it_holds_all_that_its_files_refer_to(project):
    mounts = [volume for one in SERVICES.values() for volume in one.get("volumes", [])]
    paths = [project / "deploy" / mount.split(":")[0] for mount in mounts if mount[0] == "."]
    built_from = re.findall(r"deploy/[\w.]+", (DEPLOY / "Dockerfile").read_text())
    paths += [project / name for name in built_from]
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert [path for path in [*paths, project / home.lstrip("/")] if not path.exists()] == []


def test_only_the_archive_is_renewed(project, tmp_path):
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    for name in (ARCHIVE, "deploy/compose.yaml"):
        (tmp_path / name).write_text("old")
    init(tmp_path)
    assert (tmp_path / "deploy/compose.yaml").read_text() == "old"
    assert (tmp_path / ARCHIVE).read_bytes() == (project / ARCHIVE).read_bytes()


def test_keys_in_a_checkout_stay_there(project, tmp_path, monkeypatch):
    shutil.copytree(DEPLOY, tmp_path / "checkout/deploy")
    (tmp_path / "checkout/deploy/.env").write_text("HF_TOKEN=mine")
    monkeypatch.setattr(source_archive, "_HOME", tmp_path / "checkout")
    init(tmp_path / "new")
    with tarfile.open(tmp_path / "new" / ARCHIVE) as archive:
        names = [*archive.getnames(), *map(str, contents(tmp_path / "new"))]
    assert {"deploy/compose.yaml", "vllm-chaos/deploy/compose.yaml"} <= set(names)
    assert not [name for name in names if name.endswith("/.env")]
    assert ".env" in (tmp_path / "new/deploy/.gitignore").read_text().splitlines()


def test_the_installer_names_a_missing_archive(project, tmp_path):
    script = shutil.copy(project / "deploy/install.sh", tmp_path)
    done = subprocess.run(["sh", script, tmp_path / "venv"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "vllm-chaos.tar.gz is missing" in done.stderr


@pytest.mark.slow
def test_the_archive_builds_a_wheel_whose_init_writes_the_same_folder(project, tmp_path):
    build = [sys.executable, "-m", "uv", "--quiet", "build", "--wheel", "--out-dir", tmp_path]
    subprocess.run([*build, project / ARCHIVE], cwd=tmp_path, check=True, timeout=300)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    ours = {name for name in contents(ROOT / "chaos") if name.suffix != ".pyc"}
    assert ours <= contents(site / "chaos").keys()
    command = [sys.executable, "-m", "chaos", "init", tmp_path / "again"]
    subprocess.run(command, cwd=site, env=clean_env(PYTHONPATH=str(site)), check=True, timeout=60)
    assert contents(tmp_path / "again") == contents(project)
