"""Classification of host names and addresses. Nothing here resolves a name."""

from ipaddress import ip_address


def is_loopback(host: str, *, allow_localhost: bool = True) -> bool:
    """Return whether `host`, given without a port, is a loopback IP address or the name `localhost`."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return allow_localhost and host.lower() == "localhost"
