"""ASGI middleware: access control, concurrency limits and request metrics."""
