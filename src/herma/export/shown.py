"""A stored row, which other programs wrote, as the message and the time to show."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from herma.base.messages import Message
from herma.sessions.records import Record
from herma.sessions.rows import COLUMNS, to_message

_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_NUMBERS = (float, int)
_MOMENTS = msgspec.json.Decoder(list[datetime | None], strict=False)


def message_of(record: Record) -> Message:
    calls = record.get("tool_calls")
    row = record | {"tool_calls": json.dumps(calls) if isinstance(calls, list | dict) else calls}
    return to_message(tuple(row.get(column) for column in COLUMNS))


def moments(stored: Sequence[Any]) -> list[datetime | None]:
    """Each time in UTC, or None where the column holds none that every time zone can show."""
    try:
        all_good = min(stored) >= 0 and max(stored) < _YEAR_9999
    except (TypeError, ValueError):
        all_good = False
    if not all_good:
        stored = [s if isinstance(s, _NUMBERS) and 0 <= s < _YEAR_9999 else None for s in stored]
    return _MOMENTS.decode(msgspec.json.encode(stored))


def moment(seconds: object) -> datetime | None:
    return moments([seconds])[0]


def iso(when: datetime | None) -> str:
    """A moment in ISO form with `Z`, or nothing."""
    return msgspec.to_builtins(when) if when else ""
