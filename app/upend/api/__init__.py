"""The HTTP API, with one router for each resource."""
