"""Rendering a depth file as a PNG, on which a client can draw the `boxes` of a problem document."""

from fastapi import APIRouter, Response

from upend.api import forms
from upend.api.dependencies import DECODING_SLOT, NO_QUERY, ServiceDep
from upend.api.routes.objects import PngResponse
from upend.service.objects.catalog import render_depth_picture

router = APIRouter(tags=["objects"])


@router.post("/v1/depth-picture", response_class=PngResponse, dependencies=[NO_QUERY, DECODING_SLOT])
def draw_depth(service: ServiceDep, form: forms.DepthFormBody) -> Response:
    """Render a depth image as a PNG of the same size, with nearer pixels lighter.

    It needs no intrinsics and stores nothing.
    """
    return PngResponse(render_depth_picture(service, form.read_upload()))
