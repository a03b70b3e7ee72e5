"""Signing in from a browser."""

from typing import Literal

from pydantic import Field

from upend.schemas.common import RequestModel, ResponseModel

Role = Literal["operator", "viewer"]


class SignIn(RequestModel):
    key: str = Field(max_length=1000, repr=False)


class Session(ResponseModel):
    key_required: bool
    role: Role = Field(description="A `viewer` may read and watch, and nothing else.")
