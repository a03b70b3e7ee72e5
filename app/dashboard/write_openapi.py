"""Write openapi.json, from which `npm run check` generates the dashboard's types."""

import json
import tempfile
from pathlib import Path

from upend.api.app import create_app
from upend.service.context import open_service
from upend.service.settings import Settings

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as data_directory,
        # Override the environment, so that a developer's database, cluster and robot are never opened.
        open_service(
            Settings(data_dir=Path(data_directory), database_url=None, ray_address=None, cell=())
        ) as service,
    ):
        Path(__file__).with_name("openapi.json").write_text(json.dumps(create_app(service).openapi()))
