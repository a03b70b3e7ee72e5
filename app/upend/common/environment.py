"""Environment variables of the processes that the server starts."""

import os

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_SECRET_VARIABLES = ("UPEND_API_KEY", "UPEND_VIEWER_KEY", "UPEND_DATABASE_URL", "PGPASSWORD")


def build_child_environment() -> dict[str, str]:
    """Return this process's environment with one thread per library, and no secret for a plug-in to print."""
    inherited = {name: value for name, value in os.environ.items() if name.upper() not in _SECRET_VARIABLES}
    return inherited | dict.fromkeys(_THREAD_COUNT_VARIABLES, "1")
