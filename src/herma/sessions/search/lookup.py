"""The messages that may hold a term, newest first: from Hermes's indexes, or by a scan.

Either way may name too many, so whoever reads the messages checks them.
"""

import json
import sqlite3
import unicodedata

from herma.base.own_database import result_code
from herma.sessions import schema
from herma.sessions.connection import Connection, quoted
from herma.sessions.search.terms import Term

_BOTH = _WORDS, _TRIGRAMS = "messages_fts", "messages_fts_trigram"
_MAX_TRIGRAMS = 200
# Few of these are hits like `배포db`: most are like `feedback`, and each has to be read.
_MAX_INSIDE = 2000
# Up to this many messages, two syllables occur in few enough places to read them all.
_SMALL = 100_000
_FIRST_SYLLABLE, _LAST_CHARACTER = "가", "\U0010ffff"
_LIKE = "LIKE ? ESCAPE '!'"


class Scan:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def holding(self, term: Term, most: int) -> list[int]:
        return self.holding_all([term], most)

    def holding_inside(self, term: Term, most: int) -> list[int]:
        """Further messages, where the term is part of what an index takes for one word."""
        return []

    def holding_all(self, terms: list[Term], most: int) -> list[int]:
        content = self._db.column("messages", "content")
        calls = self._db.column("messages", "tool_calls")
        # LIKE stops at the NUL that begins structured content.
        text = (
            f"CASE WHEN {content} < char(1) "
            f"THEN CAST(substr(CAST({content} AS BLOB), 2) AS TEXT) ELSE {content} END"
        )
        conditions, patterns = [], []
        for term in terms:
            escaped = _escaped(term.text)
            tries = [(text, each) for each in {*_spellings(term.text), escaped}]
            tries += [(calls, each) for each in {escaped, escaped.replace("\\", "\\\\")}]
            conditions.append(" OR ".join(f"{column} {_LIKE}" for column, _ in tries))
            patterns += [_pattern(each) for _, each in tries]
        sql = f"SELECT id FROM messages WHERE ({') AND ('.join(conditions)}) ORDER BY id DESC"
        return [row for (row,) in self._db.rows(f"{sql} LIMIT ?", *patterns, most)]


class Index(Scan):
    """Schema 22's two tables. Their text ends in spaces, so a trigram starts at every letter."""

    def __init__(self, db: Connection, messages: int) -> None:
        super().__init__(db)
        self._is_small = messages <= _SMALL

    def holding(self, term: Term, most: int) -> list[int]:
        if term.starts_word:
            found = self._match(_WORDS, quoted(term.text) + "*" * (not term.whole_word), most)
        else:
            found = self.holding_all([term], most)
        if term.text.isascii():
            return found
        # Tool calls and structured content are ASCII JSON: each `\uXXXX` is indexed as a word.
        escaped = self._match(_WORDS, quoted(_escaped(term.text)), most)
        return sorted({*found, *escaped}, reverse=True)[:most]

    def holding_inside(self, term: Term, most: int) -> list[int]:
        if not term.starts_word or len(term.text) < 2 or term.weight < 1:
            return []
        return self.holding_all([term], min(most, _MAX_INSIDE))

    def holding_all(self, terms: list[Term], most: int) -> list[int]:
        parts = []
        for term in terms:
            choices = {term.text, unicodedata.normalize("NFD", term.text)}
            phrases = [each for choice in choices for each in self._phrases(choice)]
            if len(phrases) > _MAX_TRIGRAMS:  # So common that a scan soon has enough.
                return super().holding_all(terms, most)
            if not phrases:
                return []
            parts.append(f"({' OR '.join(map(quoted, phrases))})")
        return self._match(_TRIGRAMS, " AND ".join(parts), most)

    def is_whole(self) -> bool:
        """Whether no message is missing, which takes a count of them all."""
        tables = ("messages", f"{_WORDS}_docsize", f"{_TRIGRAMS}_docsize")
        return len({self._db.value(f"SELECT COUNT(*) FROM {table}") for table in tables}) == 1

    def _phrases(self, text: str) -> list[str]:
        """Text under three characters is no trigram, so take the trigrams that start with it."""
        if len(text) >= 3:
            return [text]
        sql = "SELECT term FROM temp.{} WHERE term >= ? AND term <= ? LIMIT ?"
        start, end = text, text + _LAST_CHARACTER
        if self._is_small and len(text) == 2 and min(text) >= _FIRST_SYLLABLE:
            listed = self._db.rows(sql.format("trigram_rows"), start, end, _MAX_TRIGRAMS + 1)
            return [trigram for (trigram,) in listed]
        # Listing them reads every place where they occur, so here each step seeks the next.
        found: list[str] = []
        while len(found) <= _MAX_TRIGRAMS and (
            trigram := self._db.value(sql.format("trigram_places"), start, end, 1)
        ):
            found.append(trigram)
            start = trigram + "\x01"
        return found

    def _match(self, table: str, expression: str, most: int) -> list[int]:
        sql = f"SELECT rowid FROM {table} WHERE {table} MATCH ? ORDER BY rowid DESC LIMIT ?"
        return [row for (row,) in self._db.rows(sql, expression, most)]


def usable_index(db: Connection) -> Index | None:
    """None if the indexes are missing or behind, or of a layout that leaves rows out."""
    sql = "SELECT name, sql FROM sqlite_master WHERE name GLOB 'messages_fts*' OR name = ?"
    made = dict(db.rows(sql, "state_meta"))
    if "state_meta" in made and db.value(
        "SELECT 1 FROM state_meta WHERE key IN ('fts_rebuild_high_water', 'fts_rebuild_progress')"
    ):
        return None
    ids = id_range(db, "messages")
    try:
        for table in _BOTH:
            definition = "".join(made.get(table, "").split())
            if "content=" in definition or db.columns(table) != ("content",):
                return None
            kept_up = all(name in made for name in schema.search_triggers(table))
            if not kept_up or id_range(db, f"{table}_docsize") != ids:
                return None
            db.row(f"SELECT 1 FROM {table} WHERE {table} MATCH '\"\"'")  # Loads the tokenizer.
        db.view_terms("trigram_rows", _TRIGRAMS, "row")
        db.view_terms("trigram_places", _TRIGRAMS, "instance")
    except sqlite3.OperationalError as error:
        if result_code(error) != sqlite3.SQLITE_ERROR:
            raise
        return None  # This SQLite lacks FTS5 or the tokenizer.
    return Index(db, len(ids))


def titles_holding(db: Connection, terms: list[Term]) -> list[tuple[str, str]]:
    """Session ids with their titles."""
    if "title" not in db.columns("sessions"):
        return []
    # Only text that has letter case needs LIKE, which is slower.
    tests = [
        ("instr(title, ?)", each)
        if each.lower() == each.upper()
        else (f"title {_LIKE}", _pattern(each))
        for each in {each for term in terms for each in _spellings(term.text)}
    ]
    # The inner query needs only the index of titles, and not the rows with their long prompts.
    return db.rows(
        "SELECT id, CAST(title AS TEXT) FROM sessions WHERE rowid IN (SELECT rowid FROM sessions "
        f"WHERE title IS NOT NULL AND ({' OR '.join(sql for sql, _ in tests)})) "
        "ORDER BY rowid DESC",
        *(value for _, value in tests),
    ).fetchall()


def id_range(db: Connection, table: str) -> range:
    first, last = db.row(f"SELECT (SELECT MIN(id) FROM {table}), (SELECT MAX(id) FROM {table})")
    return range(first or 0, (last or 0) + 1)


def _spellings(text: str) -> set[str]:
    """LIKE ignores the case of ASCII letters only."""
    cases = {text} if text.isascii() else {text, text.upper(), text.title()}
    return cases | {unicodedata.normalize("NFD", each) for each in cases}


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _pattern(text: str) -> str:
    return "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
