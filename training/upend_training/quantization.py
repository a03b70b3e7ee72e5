"""Quantize a convolutional ONNX model's trunk to int8: a quarter of the size, and several times as fast."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from torch import Tensor

from upend.common.arrays import Array

_CALIBRATION_BATCH_SIZE = 32
_POOLING_OPERATORS = ("ReduceMean", "GlobalAveragePool")


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Tensor) -> None:
        self._batches = iter(inputs.split(_CALIBRATION_BATCH_SIZE))

    def get_next(self) -> dict[str, Array] | None:
        return next(({"inputs": batch.numpy()} for batch in self._batches), None)


def _list_head_nodes(path: Path) -> list[str]:
    """Return the names of the global pooling and the nodes after it, which stay in float32."""
    nodes = list(onnx.load(path).graph.node)
    pooling_index = next(index for index, node in enumerate(nodes) if node.op_type in _POOLING_OPERATORS)
    return [node.name for node in nodes[pooling_index:]]


def quantize_trunk(float_path: Path, output_path: Path, calibration_inputs: Tensor) -> None:
    quantization.quantize_static(
        float_path,
        output_path,
        _CalibrationReader(calibration_inputs),
        op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu"],
        nodes_to_exclude=_list_head_nodes(float_path),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # otherwise the sums overflow on processors without VNNI
    )
