"""The base of everything that one party sends another, and the way to say no to it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Refusal(Exception):
    """A message breaks the protocol. The text holds nothing private, so the sender may see it."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


class Wire(BaseModel):
    """Travels as JSON, and has its types checked on arrival."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError:
            raise Refusal(f"a malformed {cls.__name__} message") from None
