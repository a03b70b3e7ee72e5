"""The entrypoint of compose.yaml's database upgrades a volume of release 0.1.0.

The old cluster is of Debian's oldest installed PostgreSQL. The new one is of the `initdb` on PATH, or else of
Debian's newest, so with one version installed these tests cover the procedure but no change of version.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.paths import ROOT

PASSWORD = "released-password"


class Volume:
    """A directory that holds a stopped cluster at its root, as the PostgreSQL 15 image leaves it."""

    def __init__(self, directory, old_binaries, new_binaries):
        self.directory = directory
        self.old_cluster = directory / "volume"
        self.new_cluster = self.old_cluster / "18" / "docker"
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._env = {
            "PATH": f"{new_binaries}{os.pathsep}{os.defpath}",
            "OLD_PGBIN": old_binaries,
            "OLD_PGDATA": self.old_cluster,
            "PGDATA": self.new_cluster,
            "POSTGRES_USER": "upend",
            "PGPASSWORD": PASSWORD,
        }
        shutil.copy(ROOT / "app" / "database" / "entrypoint.sh", directory)
        (directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(directory, self._user)

    def run_script(self, script):
        options = {"cwd": self.directory, "env": self._env, "user": self._user}
        return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)

    def run_sql(self, sql, *, cluster="$PGDATA", pg_ctl="pg_ctl", database="upend"):
        """Start a server on a Unix socket, log in with the password, and return the rows of `sql`."""
        result = self.run_script(
            f"""{pg_ctl} start -s -D "{cluster}" -l log -o "-F -c listen_addresses= -k $PWD"
            trap '{pg_ctl} stop -s -D "{cluster}"' EXIT
            psql -h "$PWD" -U upend -d {database} -qAt -c "{sql}" """
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    def run_entrypoint(self):
        return self.run_script("bash entrypoint.sh echo started")


@pytest.fixture
def volume(skip_unless_available):
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    skip_unless_available(installed, "PostgreSQL")
    new_binaries = Path(shutil.which("initdb") or installed[-1]).parent
    # Not under pytest's directory, which the user `postgres` may not enter.
    with tempfile.TemporaryDirectory(prefix="upend-volume-") as directory:
        yield Volume(Path(directory), installed[0].parent, new_binaries)


@pytest.fixture
def old_volume(volume):
    initdb = "$OLD_PGBIN/initdb -N -U upend -A scram-sha-256 --pwfile=password -E UTF8 -D $OLD_PGDATA"
    assert volume.run_script(initdb).returncode == 0
    old_server = {"cluster": "$OLD_PGDATA", "pg_ctl": "$OLD_PGBIN/pg_ctl"}
    volume.run_sql("CREATE DATABASE upend", database="postgres", **old_server)
    volume.run_sql("CREATE TABLE trials (seq serial); INSERT INTO trials DEFAULT VALUES", **old_server)
    return volume


def test_upgrade_keeps_rows_sequences_and_password_and_runs_once(old_volume):
    result = old_volume.run_entrypoint()
    assert result.stdout.endswith("started\n"), result.stderr
    old_volume.run_sql("INSERT INTO trials DEFAULT VALUES")
    assert old_volume.run_entrypoint().stdout == "started\n"
    assert old_volume.run_sql("SELECT seq FROM trials ORDER BY seq") == ["1", "2"]


def test_failed_upgrade_starts_no_empty_database_and_can_be_repeated(old_volume):
    catalog = old_volume.old_cluster / "global" / "pg_filenode.map"
    backup = catalog.rename(catalog.with_suffix(".saved"))
    result = old_volume.run_entrypoint()
    assert result.returncode != 0
    assert "started" not in result.stdout
    assert not old_volume.new_cluster.exists()

    backup.rename(catalog)
    assert old_volume.run_entrypoint().returncode == 0
    assert old_volume.run_sql("SELECT seq FROM trials") == ["1"]


def test_empty_volume_is_left_to_the_image(volume):
    assert volume.run_entrypoint().stdout == "started\n"
    assert not volume.new_cluster.exists()


def test_released_volume_is_mounted_where_the_entrypoint_reads_it():
    [mount] = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["database"]["volumes"]
    name, mount_point = mount.split(":")
    assert name == "database"
    assert f"OLD_PGDATA={mount_point} " in (ROOT / "app" / "database" / "Dockerfile").read_text()
