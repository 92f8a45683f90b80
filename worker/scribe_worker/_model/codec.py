"""Users' values to JSON and back, with msgspec or Pydantic. No error quotes a value."""

import re
import sys
from typing import Any

import msgspec

from scribe_worker.errors import ConfigError

# The parts of msgspec's messages that come from the type rather than from the value.
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_PATH = re.compile(r" - at `(\$[\w.\[\]]*)`$")


class Misfit(ValueError):
    """A value isn't of the type. The text completes "It doesn't fit ...", and is safe to show."""


def to_builtins(value: object) -> Any:
    """Raises TypeError for what JSON can't hold."""
    return msgspec.to_builtins(value, enc_hook=_dump_model)


class Codec:
    def __init__(self, type: Any) -> None:
        self.name = getattr(type, "__name__", "the declared type")
        try:
            self._decoder = msgspec.json.Decoder(type, dec_hook=_load_model)
        except (TypeError, NameError):
            raise ConfigError(f"{self.name} is not a type that can be read from JSON.") from None

    def decode(self, encoded: bytes) -> Any:
        try:
            return self._decoder.decode(encoded)
        except msgspec.ValidationError as error:
            raise Misfit(self.name + _detail(str(error))) from None


def _detail(message: str) -> str:
    detail = ""
    if path := _PATH.search(message):
        detail += f" at {path[1]}"
    if missing := _MISSING.match(message):
        detail += f": it lacks {missing[1]}"
    return detail


def _is_model(type: Any) -> bool:
    """Pydantic is never imported here: an app that has models has imported it."""
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(type, pydantic.BaseModel)


def _dump_model(value: Any) -> Any:
    if not _is_model(type(value)):
        raise TypeError
    return value.model_dump(mode="json", by_alias=True, round_trip=True)


def _load_model(type: Any, value: Any) -> Any:
    if not _is_model(type):
        raise TypeError
    return type.model_validate_json(msgspec.json.encode(value))
