"""`upend demo`: one upload and one simulated trial, through the server's own API."""

import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional

from upend.cli.formatting import format_size_mm
from upend.cli.serve import Serve
from upend.common.enums import Status

if TYPE_CHECKING:
    from upend.service.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Demo(Serve):
    """Run the service, pivot the object in one depth image in simulation, and keep serving."""

    depth: Positional[Path]
    """The depth image."""
    camera: Positional[Path]
    """The intrinsics of its camera."""

    def on_ready(self, settings: Settings, address: str) -> None:
        threading.Thread(target=self._run_demo_trial, args=(settings, address), daemon=True).start()

    def _run_demo_trial(self, settings: Settings, address: str) -> None:
        import httpx

        key = settings.api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}

        def post_request(path: str, **request: Any) -> Any:
            response = client.post(path, **request)
            if response.is_error:
                raise httpx.HTTPError(response.json()["detail"])
            return response.json()

        try:
            files = {"depth": self.depth, "camera": self.camera}
            uploads = {field: (path.name, path.read_bytes()) for field, path in files.items()}
            with httpx.Client(base_url=address, headers=headers, timeout=None, trust_env=False) as client:
                twin = post_request("/v1/objects/from-depth", files=uploads)
                trial = post_request("/v1/trials?wait=600", json={"object_id": twin["id"], "seed": 0})
            print(self._format_summary(twin, trial, address))
        except (httpx.HTTPError, OSError) as error:
            print(f"upend: {self.depth} was not pivoted: {error}", file=sys.stderr)
        super().on_ready(settings, address)

    def _format_summary(self, twin: dict[str, Any], trial: dict[str, Any], address: str) -> str:
        features = twin["features"]
        result = f"{trial['status']}: {trial['error']}"
        if trial["status"] == Status.FINISHED:
            outcome = "success" if trial["success"] else f"failure ({trial['failure_reason']})"
            result = (
                f"{outcome} in {trial['steps']} steps, {trial['final_tilt_deg']:.1f} degrees from upright, "
                f"peak force {trial['peak_force_n']:.1f} N"
            )
        warnings = "".join(f"Warning     {warning}\n" for warning in features["warnings"])
        return (
            f"Object      {twin['id']}, from {self.depth}\n"
            f"Measured    {features['shape']}, {format_size_mm(features['size_m'])}\n"
            f"Feature     {' '.join(f'{value:+.2f}' for value in features['feature'])}\n"
            f"{warnings}"
            f"Simulated   {result}, with the {trial['policy']} policy\n"
            f"Replay      {address}/#/trials/{trial['id']}\n"
            f"Dashboard   {address}/\n"
        )


Command = Demo
