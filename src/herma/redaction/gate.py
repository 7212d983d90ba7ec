"""Tells at little cost that a value has nothing to mask, which is true of nearly all."""

from collections.abc import Callable
from typing import Any

from herma.redaction import json_text
from herma.redaction.names import header_of, promise_of

# Keys, ids and tool names come again and again, so short texts that were clear are remembered.
_SHORT, _REMEMBERED = 64, 4096
# So do system prompts, and files that are read more than once.
_LONG, _LONG_REMEMBERED = range(4_000, 100_000), 32
_JSON_LAYERS = 3
_PLAIN = {int, float, bool, type(None)}
_JSON_OR_FLAG = ' \t\r\n[{"-'  # How either can begin.


class Gate:
    """Reads each string as the redactor would, but builds nothing and follows no names.

    In any doubt it does not clear: where a key or flag could say what its value is, for one.
    """

    def __init__(self, is_suspect: Callable[[bytes], object]) -> None:
        self._is_suspect = is_suspect
        self._texts: set[str] = set()
        self._long: dict[int, str] = {}  # By length, since a hash would read the whole text.
        self._keys: set[str] = set()

    def clears_all(self, pending: list[Any], layers: int = _JSON_LAYERS) -> bool:
        """The list grows by the parts of its items. This loop is most of what redaction costs."""
        texts, long, keys = self._texts, self._long, self._keys
        for item in pending:
            kind = type(item)
            if kind is str:
                short = len(item) <= _SHORT
                if (item in texts) if short else (item == long.get(len(item))):
                    continue
                if item[:1] in _JSON_OR_FLAG:
                    if (inner := json_text.parsed(item)) is not None:
                        if layers and self.clears_all([inner], layers - 1):
                            continue
                        return False
                    if item.startswith("--"):
                        return False
                if self._is_suspect(item.encode("utf-8", "surrogatepass")):
                    return False
                if short:
                    _remember(texts, item)
                elif len(item) in _LONG:
                    self._remember_long(item)
            elif kind in _PLAIN:
                continue
            elif kind is dict or kind is json_text.Pairs:
                for key, member in item.items() if kind is dict else item:
                    if key not in keys and not self._clears_key(key, layers):
                        return False
                    pending.append(member)
            elif kind is list or kind is tuple:
                pending += item
            else:
                return False
        return True

    def _remember_long(self, text: str) -> None:
        if len(self._long) >= _LONG_REMEMBERED:
            self._long.clear()
        self._long[len(text)] = text

    def _clears_key(self, key: object, layers: int) -> bool:
        if not isinstance(key, str) or key in ("value", "Value"):
            return False
        if promise_of(key) or header_of(key) or not self.clears_all([key], layers):
            return False
        if len(key) <= _SHORT:
            _remember(self._keys, key)
        return True


def _remember(known: set[str], text: str) -> None:
    if len(known) >= _REMEMBERED:
        known.clear()
    known.add(text)
