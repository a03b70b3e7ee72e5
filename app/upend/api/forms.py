"""The multipart forms of the upload routes."""

import re
from typing import Annotated

from fastapi import File, UploadFile
from pydantic import Field, field_validator

from upend.perception.io.upload import DepthUpload
from upend.schemas.common import RequestModel, Text
from upend.schemas.objects import MassKg

_MAX_FILENAME_LENGTH = 200
_ROI_PATTERN = re.compile(r"\s*\[?" + ",".join([r"\s*([0-9]{1,6})\s*"] * 4) + r"\]?\s*")


def sanitize_filename(file: UploadFile) -> str:
    """Return a printable name, the object's default. Truncation keeps the end, with the extension."""
    return "".join(filter(str.isprintable, file.filename or ""))[-_MAX_FILENAME_LENGTH:] or "upload"


class DepthForm(RequestModel):
    depth: UploadFile = Field(description="The depth image.")
    camera: UploadFile | None = Field(None, description="The intrinsics, in place of fx, fy, cx and cy.")
    fx: float | None = Field(None, gt=0, description="The horizontal focal length, in pixels.")
    fy: float | None = Field(None, gt=0, description="The vertical focal length, in pixels.")
    cx: float | None = Field(None, description="The principal point's column, in pixels.")
    cy: float | None = Field(None, description="The principal point's row, in pixels.")
    depth_scale: float | None = Field(None, gt=0, description="Metres per unit of depth.")
    roi: str | None = Field(None, description="`x0,y0,x1,y1` in pixels: a box around the object to measure.")

    @field_validator("roi")
    @classmethod
    def _validate_roi(cls, text: str | None) -> str | None:
        if text and not _ROI_PATTERN.fullmatch(text):
            raise ValueError("give it as x0,y0,x1,y1: four whole numbers of pixels")
        return text

    def read_upload(self) -> DepthUpload:
        roi_match = _ROI_PATTERN.fullmatch(self.roi or "")
        return DepthUpload(
            depth=self.depth.file.read(),
            filename=sanitize_filename(self.depth),
            camera=self.camera.file.read() if self.camera else None,
            roi=(int(roi_match[1]), int(roi_match[2]), int(roi_match[3]), int(roi_match[4]))
            if roi_match
            else None,
            **self.model_dump(include={"fx", "fy", "cx", "cy", "depth_scale"}),
        )


class _ObjectFields(RequestModel):
    name: Text | None = Field(None, description="The object's name. Defaults to the filename.")
    mass_kg: MassKg | None = Field(None, description="The object's mass. If omitted, each trial samples one.")


class DepthObjectForm(_ObjectFields, DepthForm):
    pass


class MeshObjectForm(_ObjectFields):
    mesh: UploadFile = Field(description="The mesh file.")
    unit: Text | None = Field(None, description="The unit of the mesh's coordinates, such as `m` or `mm`.")


DepthFormBody = Annotated[DepthForm, File()]
DepthObjectFormBody = Annotated[DepthObjectForm, File()]
MeshObjectFormBody = Annotated[MeshObjectForm, File()]
