"""Real servers on loopback.

A test module gets the fixtures with `pytest_plugins = ["services"]`.
PYTEST_DONT_REWRITE, so that its helpers can be imported before that line.
"""

import importlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

PASSWORD = "tiger-lily-42"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def postgres_programs():
    """The folder that holds initdb and pg_ctl, or None."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def running_postgres():
    """Start a throwaway PostgreSQL with a password, and yield its URI."""
    programs, port = postgres_programs(), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="scoresweep-postgres-") as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        password_file = Path(folder, "password")
        password_file.write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(password_file, user)
        access = ["-U", "ada", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *access, "--no-sync", "--encoding=UTF8", "--locale=C")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session")
def postgres():
    """The URI of a running PostgreSQL."""
    pytest.importorskip("adbc_driver_postgresql", reason="the postgresql extra is not installed")
    if postgres_programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as uri:
        yield uri


@dataclass(frozen=True)
class Warehouse:
    """An empty database: what a user would pass for it, and a way in for the test."""

    kind: str
    address: str

    def connect(self, **settings):
        return importlib.import_module(f"adbc_driver_{self.kind}.dbapi").connect(
            self.address, **settings
        )

    def run(self, *statements):
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            connection.commit()

    def load(self, table, frame):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table, frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
            connection.commit()

    def fetch(self, query):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()


@pytest.fixture(params=["postgresql", "duckdb", "sqlite"])
def warehouse(request, tmp_path):
    """Each kind of database in turn, or those that `only` names."""
    kind = request.param
    pytest.importorskip(f"adbc_driver_{kind}", reason=f"the {kind} extra is not installed")
    if kind != "postgresql":
        database = Warehouse(kind, str(tmp_path / f"scores.{kind}"))
        database.run()  # creates the file
        return database
    database = Warehouse(kind, request.getfixturevalue("postgres"))
    database.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return database


def only(*kinds):
    return pytest.mark.parametrize("warehouse", kinds, indirect=True)


@dataclass(frozen=True)
class Bucket:
    uri: str
    storage_options: dict
    client: object

    def upload(self, folder):
        """Copy a local folder into the bucket, and return its URI there."""
        name = self.uri.removeprefix("s3://")
        for path in filter(Path.is_file, folder.rglob("*")):
            key = path.relative_to(folder.parent).as_posix()
            self.client.put_object(Bucket=name, Key=key, Body=path.read_bytes())
        return f"{self.uri}/{folder.name}"


@pytest.fixture(scope="session")
def s3():
    """An empty bucket. The explicit endpoint and keys keep clients from looking elsewhere."""
    moto = pytest.importorskip("moto.server", reason="moto, the S3 server, is not installed")
    import boto3

    server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": "dummy-secret-key"}
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
    name = f"scores-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=name)
    place = {"aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield Bucket(f"s3://{name}", keys | place, client)
    server.stop()
