"""What is specific to PostgreSQL: change detection, and dates outside Python's range."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import sqlalchemy as sa

_WRITE_COUNTS = sa.text(
    "SELECT relid, n_tup_ins, n_tup_upd, n_tup_del, pg_relation_filenode(relid) "
    "FROM pg_stat_all_tables JOIN unnest(CAST(:schemas AS text[]), CAST(:tables AS text[])) "
    "AS scanned (schemaname, relname) USING (schemaname, relname) ORDER BY relid"
)
_CALLS_USER_FUNCTION = sa.text(
    "SELECT EXISTS (SELECT FROM pg_proc WHERE pronamespace <> 'pg_catalog'::regnamespace "
    "AND provolatile <> 'i' AND strpos(:plan, quote_ident(proname) || '(') > 0)"
)


def read_change_state(connection: sa.Connection, sql: str) -> Sequence[Sequence[object]]:
    """Return the write counts of the tables that `sql` scans.

    The plan does not show which tables a function reads, so for a query that calls one, return a
    checksum of its rows.
    """
    explanation = connection.exec_driver_sql(f"EXPLAIN (VERBOSE, FORMAT XML) {sql}").scalar_one()
    plan = ElementTree.fromstring(explanation)
    if connection.scalar(_CALLS_USER_FUNCTION, {"plan": "".join(plan.itertext())}):
        checksum = "count(*), sum(hashtextextended(ROW(source_rows.*)::text, 0))"
        return connection.exec_driver_sql(f"SELECT {checksum} FROM ({sql}\n) source_rows").all()
    scans = plan.findall(".//*[{*}Relation-Name]")
    parameters = {
        "schemas": [scan.findtext("{*}Schema") for scan in scans],
        "tables": [scan.findtext("{*}Relation-Name") for scan in scans],
    }
    return connection.execute(_WRITE_COUNTS, parameters).all()


def register_date_loaders(driver_connection: Any) -> None:
    """Make psycopg load `infinity`, and other dates outside the years 1 to 9999, as null."""
    from psycopg import DataError, adapters
    from psycopg.adapt import Loader
    from psycopg.pq import Format

    class NullableDateLoader(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            default_loader = adapters.get_loader(oid, Format.TEXT)
            assert default_loader
            self._loader = default_loader(oid, context)

        def load(self, data: Any) -> object:
            try:
                return self._loader.load(data)
            except DataError:
                return None

    for type_name in ("date", "timestamp", "timestamptz"):
        driver_connection.adapters.register_loader(type_name, NullableDateLoader)
