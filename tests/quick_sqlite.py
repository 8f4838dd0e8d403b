"""Spare the tests two costs of SQLite stores that have no bearing on what is stored.

It must be imported before Dagster is.
"""

import sqlite3

import sqlalchemy

_create_engine, _engines = sqlalchemy.create_engine, {}


def create_engine(url, **options):
    """Dagster makes an engine for each query, and a new engine compiles its statements again."""
    is_dagsters = isinstance(url, str) and options.get("poolclass") is sqlalchemy.NullPool
    if not (is_dagsters and url.startswith("sqlite")):
        return _create_engine(url, **options)
    if (key := (url, str(options))) not in _engines:
        _engines[key] = _create_engine(url, **options)
    return _engines[key]


sqlalchemy.create_engine = create_engine


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def commit_without_waiting_for_the_disk(connection, _):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")
