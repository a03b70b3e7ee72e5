"""The policies that a server offers, by name: those of its bundle and the configured plug-ins."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from upend.errors import ConflictError, InvalidInputError
from upend.skills.bundle import Bundle
from upend.skills.chain.meta_policy import create_retrieval_primitives
from upend.skills.plugins.version import Plugin, inspect_plugin
from upend.skills.policy import Policy


@dataclass(frozen=True)
class PolicyRegistry:
    bundle: Bundle
    plugins: Mapping[str, Plugin]

    @classmethod
    def load(cls, bundle_path: Path | None, plugin_paths: Mapping[str, str]) -> PolicyRegistry:
        """Load the bundle and inspect the plug-ins. `plugin_paths` maps policy names to `module:Class`."""
        bundle = Bundle.load(bundle_path)
        if duplicate_names := sorted(set(plugin_paths) & set(bundle.policy_names)):
            raise InvalidInputError(
                "bad_policy",
                f"The bundle already has a policy named {duplicate_names[0]!r}. Choose another name.",
            )
        with ThreadPoolExecutor() as pool:
            plugins = pool.map(inspect_plugin, plugin_paths.values())
            return cls(bundle, dict(zip(plugin_paths, plugins, strict=True)))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.bundle.policy_names, *self.plugins)

    def get_policy(self, name: str, transitions: str | None = None) -> Policy:
        """Return the policy `name`, or with `transitions` the skill chain that uses it for pivoting."""
        pivot_policy = self.plugins[name].load() if name in self.plugins else self.bundle.policy(name)
        return build_task_policy(self.bundle, pivot_policy, transitions)

    def get_version(self, name: str) -> str | None:
        """Return a plug-in's version, or None for a bundled policy, which the bundle's hash identifies."""
        return self.plugins[name].version if name in self.plugins else None

    def has_policy(self, bundle_hash: str, name: str, version: str | None) -> bool:
        """Return whether the registry holds exactly the policy that a trial was queued for."""
        return bundle_hash == self.bundle.hash and name in self.names and version == self.get_version(name)

    def require_policy(self, bundle_hash: str, name: str, version: str | None) -> None:
        """Raise ConflictError unless `has_policy` is true."""
        if not self.has_policy(bundle_hash, name, version):
            detail = f"The trial was queued for another bundle or version of {name!r}. Submit it again."
            raise ConflictError("changed_on_disk", detail)

    def make_policy_loader(self, name: str, transitions: str | None) -> Callable[[], Policy]:
        """Return a picklable function that loads the same policy version in a robot cell's policy process."""
        plugin = self.plugins.get(name)
        return partial(_load_policy, self.bundle.path, self.bundle.hash, name, plugin, transitions)


def build_task_policy(bundle: Bundle, pivot_policy: Policy, transitions: str | None) -> Policy:
    """Return `pivot_policy`, or with `transitions` the skill chain that uses it for pivoting."""
    if not transitions:
        return pivot_policy
    return bundle.chain(create_retrieval_primitives(pivot_policy), transitions)


def require_bundle_hash(bundle: Bundle, expected_hash: str) -> None:
    """Raise ConflictError if a subprocess loaded a different bundle than the server did."""
    if bundle.hash != expected_hash:
        raise ConflictError(
            "changed_on_disk", "The bundle changed on disk after the server started. Restart it."
        )


@cache
def load_cached_bundle(bundle_path: Path | None) -> Bundle:
    """Load the bundle at `bundle_path` once per process. None selects the shipped bundle."""
    return Bundle.load(bundle_path)


def _load_policy(
    bundle_path: Path, bundle_hash: str, name: str, plugin: Plugin | None, transitions: str | None
) -> Policy:
    bundle = load_cached_bundle(bundle_path)
    require_bundle_hash(bundle, bundle_hash)
    return build_task_policy(bundle, plugin.load() if plugin else bundle.policy(name), transitions)
