"""`upend features`."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional, Suppress

from upend.cli.arguments import DepthFlags, get_given_flags
from upend.cli.connection import BooleanFlag, ConnectionOptions
from upend.cli.serve import Serve
from upend.errors import InvalidInputError

if TYPE_CHECKING:
    from upend.perception.io.upload import DepthUpload
    from upend.schemas.skills import ObjectFeatures


@dataclass(frozen=True, kw_only=True)
class Command(ConnectionOptions, DepthFlags):
    """Measure the object in a depth image. Stores nothing, and needs no server."""

    file: Positional[Path]
    """The depth image."""
    json: BooleanFlag = False
    """Print the response of POST /v1/features."""
    data_dir: Suppress[Path | None] = None

    def _read_upload(self) -> DepthUpload:
        """Read the files through the server's own form, so that the same values are rejected."""
        from fastapi import UploadFile
        from pydantic import ValidationError

        from upend.api.forms import DepthForm

        fields: dict[str, Any] = get_given_flags(self, DepthFlags) | {"depth": self.file}
        with ExitStack() as files:
            for name, value in fields.items():
                if isinstance(value, Path):
                    fields[name] = UploadFile(files.enter_context(value.open("rb")), filename=value.name)
            try:
                return DepthForm(**fields).read_upload()
            except ValidationError as error:
                first_error = error.errors()[0]
                cause = first_error["msg"].removeprefix("Value error, ")
                raise InvalidInputError("invalid_request", f"{first_error['loc'][0]}: {cause}.") from None

    def _measure_locally(self) -> ObjectFeatures:
        """Decode the image in an upload worker, under the server's time and memory limits."""
        from upend.service.objects.upload_pool import UploadPool

        settings = Serve().build_settings()
        # The worker starts first, so that its imports run in parallel with those below.
        with closing(UploadPool(settings)) as upload_pool:
            from upend.schemas.skills import ObjectFeatures
            from upend.service.objects.upload_tasks import measure_image
            from upend.skills.bundle import Bundle

            upload = self._read_upload()
            bundle = Bundle.load(settings.bundle)
            measurement = upload_pool.run_task(measure_image, upload)
        return ObjectFeatures.model_validate(bundle.features(measurement))

    def run_command(self) -> None:
        from upend.cli.output import print_features, print_json
        from upend.client import Client

        if url := self.find_server_url(uses_bundle=True, uses_store=False):
            with Client(url) as client:
                features = client.features(self.file, **get_given_flags(self, DepthFlags))
        else:
            features = self._measure_locally()
        (print_json if self.json else print_features)(features)
