"""The package as users get it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .samples import draw_word

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["sdist", "git"])
def test_an_install_holds_the_kernels_and_reads_a_crop(tmp_path, route):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "assets", "build", "dist", "out", "runs")
    shutil.copytree(ROOT, source, symlinks=True, ignore=junk)
    if route == "sdist":  # `build` makes the wheel from the sdist
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        requirement = next(source.glob("dist/*.whl"))
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    run(*pip, "--no-compile", "--target", site, requirement)

    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "fastmsf"}
    shipped, held = (
        {
            path.relative_to(top)
            for path in top.rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        }
        for top in (site / "fastmsf", ROOT / "fastmsf")
    )
    assert shipped == held | {path.relative_to(ROOT) for path in ROOT.glob("kernels/**/*.py")}

    crop, word = tmp_path / "word.png", "HOTEL"
    draw_word(word).save(crop)
    if real_data := os.environ.get("FASTMSF_DATA"):
        crop, word = Path(real_data, "train/iiit5k/images/1017_1.jpg").resolve(), "Rescue"
    script = "import fastmsf.kernels.cbam as k, fastmsf.cli as c; print(k.__file__); c.main()"
    out = run(
        sys.executable, "-c", script, "read", crop, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert out.startswith(str(site))
    assert out.split("\t")[1] == word
