"""ONNX Runtime's CPU provider."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from onnx import ModelProto, NodeProto, TensorProto, helper

from bench.arrays import as_numpy
from bench.pooling.case import Case
from bench.pooling.workload import OPERANDS, PoolingWorkload
from bench.rows import Tensors, Trial, UnsupportedByPeerError

_ELEMENT_TYPES = {torch.float32: TensorProto.FLOAT, torch.float16: TensorProto.FLOAT16}


def _model(function: str, case: Case) -> ModelProto:
    def transpose(source: str, target: str, order: tuple[int, ...]) -> NodeProto:
        return helper.make_node("Transpose", [source], [target], perm=order)

    kernel, stride, padding = case.window
    kind = "AveragePool" if "avg" in function else "MaxPool"
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    if case.output_size:
        kind, window = f"Global{kind}", {}
    outputs = OPERANDS[function][1]
    # ONNX pools channels first only. The optimiser drops the transposes that change nothing.
    nodes = [
        transpose("x", "logical_x", case.logical_order),
        helper.make_node(kind, ["logical_x"], [f"logical_{name}" for name in outputs], **window),
        *(transpose(f"logical_{name}", name, case.stored_order) for name in outputs),
    ]
    types = {"y": _ELEMENT_TYPES[case.dtype], "index": TensorProto.INT64}
    graph = helper.make_graph(
        nodes,
        function,
        [helper.make_tensor_value_info("x", types["y"], case.stored_shape(case.shape))],
        [helper.make_tensor_value_info(name, types[name], None) for name in outputs],
    )
    # Later operator sets leave AveragePool's vectorised kernel.
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def prepare(workload: PoolingWorkload) -> Trial:
    case = workload.case
    if case.dtype not in _ELEMENT_TYPES:
        raise UnsupportedByPeerError(f"it pools no {case.dtype} on the CPU")
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a run, but must not go on while the next peer is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = _model(workload.function, case).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {"x": as_numpy(workload.stored_inputs()[0])}

    def decode(result: Any) -> Tensors:
        y, *indices = workload.from_stored(result)
        # ONNX counts positions through the whole tensor.
        return (y, *(index % case.plane_size for index in indices))

    return Trial(lambda: session.run(None, feed), decode)
