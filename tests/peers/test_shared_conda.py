"""Conda environments on the shared volume, activated by micromamba."""

import os


def make_environment(tutti, folder):
    tutti.write(f"{folder}/conda-meta/history", "")
    tutti.write(f"{folder}/etc/conda/activate.d/a.sh", "export HOOKED=yes\n")
    tutti.write(f"{folder}/bin/show", '#!/bin/sh\necho "$CONDA_PREFIX $HOOKED $1"\n', 0o755)
    return tutti.dir / folder


def test_a_name_is_the_users_own_or_else_the_volumes(cluster, tutti):
    own = tutti.dir / "mamba"
    tutti.env |= {"HOME": str(tutti.dir), "MAMBA_ROOT_PREFIX": str(own)}
    tutti.env["CONDA_ENVS_PATH"] = str(own / "envs")
    shared = make_environment(tutti, "the volume/envs/vision")
    program = os.environ.get("CONDA_PROGRAM", "micromamba")
    cluster.up(volume="the volume", execution={"conda": {"program": program}})
    request = tutti.write("job.yaml", {"run": {"conda": "vision", "command": ["show", "a  b"]}})
    done = tutti("run", "-f", request)
    assert (done.stdout, done.stderr) == (f"{shared} yes a  b\n", "")
    mine = make_environment(tutti, "mamba/envs/vision")
    assert tutti("run", "-f", request).stdout == f"{mine} yes a  b\n"
    done = tutti("run", "--conda", "absent", "true")
    assert done.returncode == 125 and f"nor is {shared.parent}/absent" in done.stderr
