"""A connection that knows which tables and columns its file has.

Hermes's versions differ in both, so a statement names only what is there.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from herma.base.text import storable


class Connection(sqlite3.Connection):
    def __init__(self, uri: str, wait_seconds: float) -> None:
        super().__init__(uri, wait_seconds, isolation_level=None, check_same_thread=False, uri=True)
        # One badly encoded row must not make a whole session unreadable.
        self.text_factory = lambda data: data.decode("utf-8", "replace")
        self._columns: dict[str, tuple[str, ...]] = {}
        self._schema_version = -1

    def begin(self, kind: str) -> None:
        self.execute(f"BEGIN {kind}")
        self.notice_upgrade()

    def notice_upgrade(self) -> None:
        """Forget the columns if Hermes has changed the file's tables since the last look."""
        version = self.value("PRAGMA schema_version")
        if version != self._schema_version:
            self._schema_version = version
            self._columns.clear()

    def columns(self, table: str) -> tuple[str, ...]:
        """A table's columns in the file's order; none if there is no such table."""
        if table not in self._columns:
            found = self.execute("SELECT name FROM pragma_table_info(?)", (table,))
            self._columns[table] = tuple(name for (name,) in found)
        return self._columns[table]

    def column(self, table: str, name: str) -> str:
        """SQL for a column, which reads as null where the file lacks it."""
        return f"{table}.{name}" if name in self.columns(table) else "NULL"

    def select(self, table: str, names: Iterable[str]) -> str:
        """The start of a query for these columns."""
        return f"SELECT {', '.join(self.column(table, name) for name in names)} FROM {table}"

    def row(self, sql: str, *parameters: object) -> Any:
        """A query's first row, or None."""
        rows = self.execute(sql, _bound(parameters)).fetchmany(1)
        return rows[0] if rows else None

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of a query's first row, or None."""
        row = self.row(sql, *parameters)
        return row[0] if row else None

    def rows(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self.execute(sql, _bound(parameters))

    def insert(self, table: str, values: Mapping[str, object]) -> int:
        """Add a row, leaving out the columns that the file lacks. Returns its row id."""
        kept = self._present(table, values)
        sql = f"INSERT INTO {table} ({', '.join(kept)}) VALUES ({', '.join('?' * len(kept))})"
        return self.rows(sql, *kept.values()).lastrowid or 0

    def view_terms(self, name: str, index: str, kind: str) -> None:
        """Make `temp.NAME` a view of a search index's terms. It changes nothing in the file, yet
        `query_only` would forbid it."""
        guarded = self.value("PRAGMA query_only")
        self.execute("PRAGMA query_only = OFF")
        try:
            self.execute(
                f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{name} "
                f"USING fts5vocab(main, {index}, {kind})"
            )
        finally:
            self.execute(f"PRAGMA query_only = {guarded}")

    def has_session(self, session_id: str) -> bool:
        return bool(self.value("SELECT 1 FROM sessions WHERE id = ?", session_id))

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Inside a transaction: if a constraint refuses one of the block's changes, none stays."""
        self.execute("SAVEPOINT whole")
        try:
            yield
        except sqlite3.IntegrityError:
            self.execute("ROLLBACK TO whole")
            raise
        self.execute("RELEASE whole")

    def update_session(self, session_id: str, **values: object) -> None:
        self._assign(session_id, "{0} = ?", values)

    def add_to_session(self, session_id: str, **amounts: int) -> None:
        self._assign(session_id, "{0} = COALESCE({0}, 0) + ?", amounts)

    def _assign(self, session_id: str, form: str, values: Mapping[str, object]) -> None:
        if kept := self._present("sessions", values):
            changes = ", ".join(map(form.format, kept))
            self.rows(f"UPDATE sessions SET {changes} WHERE id = ?", *kept.values(), session_id)

    def _present(self, table: str, values: Mapping[str, object]) -> dict[str, object]:
        return {name: value for name, value in values.items() if name in self.columns(table)}


def quoted(text: str) -> str:
    """A name for SQL, or a phrase for FTS5."""
    return '"' + text.replace('"', '""') + '"'


def _bound(parameters: Iterable[object]) -> list[object]:
    return [storable(value) if isinstance(value, str) else value for value in parameters]
