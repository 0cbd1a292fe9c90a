"""Real databases. The servers are started in a temporary folder, and listen on a Unix socket in it alone."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl

TYPES = {
    "sqlite": {"b": "INTEGER", "i": "INTEGER", "f": "REAL", "M": "TEXT", "O": "TEXT COLLATE NOCASE"},
    "postgres": {"b": "BOOLEAN", "i": "BIGINT", "f": "FLOAT8", "M": "TIMESTAMP", "O": "TEXT"},
    "mysql": {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE", "M": "DATETIME(6)", "O": "TEXT"},
}


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.cursor = dialect, connection.cursor()

    def load(self, X):
        """As the table `t`."""
        X = X.assign(position_=np.arange(len(X)))
        self.cursor.execute("DROP TABLE IF EXISTS t")
        if self.dialect == "duckdb":
            # Unlike pandas, polars hands NaN over as NaN.
            self.cursor.register("frame", pl.from_pandas(X, nan_to_null=False))
            self.cursor.execute("CREATE TABLE t AS FROM frame")
            return self
        mark, types = "`" if self.dialect == "mysql" else '"', TYPES[self.dialect]
        columns = (
            f"{mark}{name.replace(mark, 2 * mark)}{mark} "
            + ("FLOAT4" if dtype == "f4" else types[dtype.kind.replace("u", "i")])
            for name, dtype in X.dtypes.items()
        )
        self.cursor.execute(f"CREATE TABLE t ({', '.join(columns)})")
        rows = [list(map(self._cell, row)) for row in X.itertuples(index=False)]
        places = ", ".join(["?" if self.dialect == "sqlite" else "%s"] * X.shape[1])
        self.cursor.executemany(f"INSERT INTO t VALUES ({places})", rows)
        return self

    def _cell(self, value):
        return None if pd.isna(value) else str(value) if isinstance(value, pd.Timestamp) else value

    def select(self, expression):
        expressions = [expression] if isinstance(expression, str) else expression
        self.cursor.execute(f"SELECT {', '.join(expressions)} FROM t ORDER BY position_")
        rows = np.array(self.cursor.fetchall())
        return rows[:, 0] if isinstance(expression, str) else rows


@contextlib.contextmanager
def database(dialect):
    if dialect in ("duckdb", "sqlite"):
        with contextlib.closing({"duckdb": duckdb, "sqlite": sqlite3}[dialect].connect(":memory:")) as own:
            yield Database(dialect, own)
        return
    with tempfile.TemporaryDirectory() as folder:
        create, serve, connect = {"postgres": _postgres, "mysql": _mariadb}[dialect](folder)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if not os.getuid():  # neither runs as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        subprocess.run(create, check=True, **options)
        with subprocess.Popen(serve, **options) as server:
            try:
                with _when_ready(connect, server) as own:
                    yield Database(dialect, own)
            finally:
                server.terminate()


def _when_ready(connect, server):
    for _ in range(300):
        assert server.poll() is None, "The server has stopped."
        with contextlib.suppress(Exception):
            return connect()
        time.sleep(0.1)
    return connect()


def _postgres(folder):
    import psycopg

    programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), f"{folder}/data"
    return (
        [programs / "initdb", "--no-sync", "--username=test", "--encoding=UTF8", "--no-locale", data],
        [programs / "postgres", "-D", data, "-k", folder, "-h", "", "-F", "--timezone=Asia/Tokyo"],
        lambda: psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True),
    )


def _mariadb(folder):
    import pymysql

    common, socket = ["--no-defaults", f"--datadir={folder}/data"], f"{folder}/socket"
    return (
        ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"],
        [
            "/usr/sbin/mariadbd",
            *common,
            f"--socket={socket}",
            "--skip-networking",
            "--character-set-server=utf8mb4",
        ],
        lambda: pymysql.connect(unix_socket=socket, user="root", database="test", autocommit=True),
    )
