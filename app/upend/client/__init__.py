"""The Python client of an Upend server. docs/guides/client.md is its guide."""

from upend.client.cells import CellsMixin
from upend.client.objects import ObjectsMixin
from upend.client.policy import RemotePolicy
from upend.client.results import ResultsMixin
from upend.client.runs import RunsMixin
from upend.client.stream import Stream
from upend.client.transport import TimedOutError, UnreachableError

__all__ = ["Client", "RemotePolicy", "Stream", "TimedOutError", "UnreachableError"]


class Client(ObjectsMixin, RunsMixin, ResultsMixin, CellsMixin):
    """`Client(url, api_key=..., timeout=...)`. Threads may share one.

    A parameter that takes an object, trial or evaluation also takes its id. A rejected request raises
    `UpendError` with the server's `code`.
    """
