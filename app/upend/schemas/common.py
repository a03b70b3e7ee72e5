"""Types that every resource shares: strict requests, pages, names and problem documents."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema

MAX_PAGE_SIZE = 10_000
MAX_WAIT_S = 3600
SEED_LIMIT = 2**53
"""Seeds are below this, so that JavaScript reads them exactly."""
_TIMESTAMP_PATTERN = re.compile(
    r"""
    (?: (\d{4}) [-/.] (\d\d?) [-/.] (\d\d?) | (\d{4}) (\d\d) (\d\d) )
    (?:
        [T_\ ] (?P<time> \d\d?:\d\d (?::\d\d (?:[.,]\d+)?)? | \d{4} (?:\d\d (?:[.,]\d+)?)? )
        (?: \ ?(?:Z|UTC) | (?: \ ?(?P<sign>[+-]) | \  ) (?P<offset> \d\d (?::?\d\d)? ) )?
    )?
    """,
    re.VERBOSE | re.ASCII,
)


class RequestModel(BaseModel):
    """Rejects unknown fields, since ignoring a misspelt one would silently change the request."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ResponseModel(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


def make_range_validators(low: float, high: float, unit: str) -> tuple[AfterValidator, GetPydanticSchema]:
    """Return validators whose error names `unit`, since a wrong unit is the usual cause of a violation."""

    def check_range(value: float) -> float:
        if not low <= value <= high:
            raise ValueError(f"{value:g} is outside {low:g} to {high:g} {unit}")
        return value

    schema_bounds = GetPydanticSchema(
        get_pydantic_json_schema=lambda schema, handler: handler(schema) | {"minimum": low, "maximum": high}
    )
    return AfterValidator(check_range), schema_bounds


def _reject_control_characters(text: str) -> str:
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", text):
        raise ValueError("control characters are not allowed")
    return text


def _convert_to_utc(timestamp: datetime) -> datetime:
    if not 1 < timestamp.year < 9999:
        raise ValueError(f"the year {timestamp.year} is outside 2 to 9998")
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _parse_timestamp(value: object) -> object:
    """Parse a date with an optional time. Pydantic alone would read 20270108 as Unix seconds."""
    if not isinstance(value, str):
        return value
    if not (match := _TIMESTAMP_PATTERN.fullmatch(value.strip().upper())):
        raise ValueError(
            f"{value!r} is not a date; write the year first, as in 2027-01-08 or 2027-01-08T14:30:00+01:00"
        )
    year, month, day = (int(part) for part in match.groups()[:6] if part)
    time_of_day = re.sub(r"^\d:", r"0\g<0>", match["time"] or "00:00")
    # In a query string, an unescaped "+" arrives as a space.
    offset = match["offset"] and f"{match['sign'] or '+'}{match['offset']}"
    return datetime.combine(date(year, month, day), time.fromisoformat(time_of_day + (offset or "")))


UtcDateTime = Annotated[datetime, BeforeValidator(_parse_timestamp), AfterValidator(_convert_to_utc)]
Number = Annotated[float, Field(strict=True)]
"""A JSON number: `true` and `"1"` are rejected."""
Text = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_reject_control_characters)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=SEED_LIMIT)]


class NoQuery(RequestModel):
    pass


class WaitQuery(RequestModel):
    wait: float = Field(
        0, ge=0, le=MAX_WAIT_S, description="Seconds to wait for the work to end before responding."
    )


class PageQuery(RequestModel):
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The `next_cursor` of the previous page.")


class Page[Item](ResponseModel):
    items: list[Item]
    next_cursor: str | None = None


class Problem(BaseModel):
    """RFC 9457. Some codes add members, such as the `errors` of an invalid request."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: branch on this.")
    detail: str = Field(description="The cause and the remedy.")
