"""Both SDKs, installed as their manual says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from troupe import BUILD

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/monte_carlo"


def run(*command, **env):
    return subprocess.check_output(list(map(str, command)), env=os.environ | env, text=True)


def test_the_c_library_is_found_by_pkg_config(cluster, stage, tutti):
    prefix, price = tutti.dir / "prefix", tutti.dir / "price"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    [found] = prefix.rglob("tutti.pc")
    flags = run(
        "pkg-config", "--cflags", "--libs", "tutti", PKG_CONFIG_PATH=str(found.parent)
    ).split()
    run("cc", EXAMPLES / "price.c", "-o", price, *flags, "-lm", f"-Wl,-rpath,{found.parents[1]}")
    for language in (["-xc", "-std=c99"], ["-xc++"]):
        run(
            "clang",
            *language,
            "-Wall",
            "-pedantic",
            "-Werror",
            "-fsyntax-only",
            prefix / "include/tutti.h",
        )
    exported = run("nm", "-Dj", "--defined-only", found.parents[1] / "libtutti.so").split()
    assert exported and all(name.startswith("tutti_") for name in exported)
    cluster.up()
    assert tutti("deploy", "--name", "pricer", "--", price, "serve").returncode == 0
    assert float(stage.output(price)) == pytest.approx(10.45, abs=0.03)


def test_pip_installs_the_typed_package(cluster, stage, tutti):
    python = tutti.dir / "venv/bin/python"
    run(sys.executable, "-m", "venv", tutti.dir / "venv")
    run(python, "-m", "pip", "install", "--quiet", ROOT / "sdk/python")
    del tutti.env["PYTHONPATH"]
    cluster.up()
    script = "import tutti\nprint(tutti.Executor().submit(len, 'abc').result() + 1)"
    assert stage.output(python, "-c", script) == "4\n"
    check = [sys.executable, "-m", "mypy", "--strict", f"--python-executable={python}"]
    assert "Success" in stage.output(*check, EXAMPLES / "price.py", tutti.write("typed.py", script))
