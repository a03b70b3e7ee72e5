"""Access to the bundle's policies without a server."""

from pathlib import Path

from upend.skills.policy import Policy
from upend.skills.registry import build_task_policy, load_cached_bundle


def bundled(name: str, transitions: str | None = None, bundle_path: Path | None = None) -> Policy:
    """Return the bundle's policy `name`, or with `transitions` the skill chain that uses it for pivoting.

    Use it to drive a `Station` directly.
    """
    bundle = load_cached_bundle(bundle_path)
    return build_task_policy(bundle, bundle.policy(name), transitions)
