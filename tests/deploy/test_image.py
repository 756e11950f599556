import re
import shutil
import subprocess
import sys
import zipfile

from tests.deploy.support import DEPLOY, ROOT, program

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
COPIES = [line.split()[1:] for line in DOCKERFILE.splitlines() if line.startswith("COPY ")]


def test_hadolint_passes():
    subprocess.run([program("hadolint", needed_in_ci=False), DEPLOY / "Dockerfile"], check=True)


def test_the_image_has_no_root_user_and_no_usage_statistics():
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["1000"]
    assert "RAY_USAGE_STATS_ENABLED=0" in DOCKERFILE
    assert "RAY_USAGE_STATS_REPORT_URL=disabled" in DOCKERFILE


def test_the_build_context_is_what_is_copied():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    allowed = {rule[1:] for rule in rules if rule.startswith("!")}
    assert allowed == {source for *sources, _ in COPIES for source in sources}


def test_the_copied_files_make_a_whole_wheel(tmp_path):
    context = tmp_path / "context"
    context.mkdir()
    ignored = shutil.ignore_patterns("__pycache__", ".*")
    for *sources, target in COPIES:
        for source in sources:
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, context / target, symlinks=True, ignore=ignored)
            else:
                shutil.copy(ROOT / source, context / target)

    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, context], check=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    for stage in ("bank", "index", "retrieve", "train"):
        files = [path for path in (context / stage).rglob("*") if path.is_file()]
        assert files
        assert {f"sentbank/{path.relative_to(context)}" for path in files} <= packed
