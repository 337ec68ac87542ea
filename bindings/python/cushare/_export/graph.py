"""Collects an ONNX graph's nodes and weights. A value is its name in the graph.

Note [What the CUDA provider may be given]: a pipeline captures each run as a CUDA graph, from outside ONNX Runtime. So
every operator needs a CUDA kernel for its types that neither waits for the GPU nor copies from the host. Sizes are the
exception: ONNX Runtime computes them on the host, and they may feed only inputs that a kernel reads there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import torch

import cushare

# The first with ScatterElements' `max`, and the format version that goes with it.
_OPSET = 18
_IR_VERSION = 8
_MICROSOFT = "com.microsoft"
# Protocol Buffers cannot hold 2 GiB, and the nodes need some room too.
MAX_WEIGHT_BYTES = 2**31 - 2**20


class Graph:
    def __init__(self, dtype: npt.DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        """The type in which the encoder computes."""
        self._model = onnx.helper.make_model(
            onnx.helper.make_graph([], "packed", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET), onnx.helper.make_opsetid(_MICROSOFT, 1)],
            producer_name="cushare",
            producer_version=cushare.__version__,
        )
        self._graph = self._model.graph
        self._weight_bytes = 0

    def input(self, name: str, *axes: str) -> str:
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, axes))
        return name

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        self._weight_bytes += array.nbytes
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            remedy = "" if self.dtype == np.float16 else ": --dtype float16 would halve them"
            raise cushare.TooLargeError(f"the model's weights are more than the 2 GiB that one ONNX file holds{remedy}")
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def weights(self, tensor: torch.Tensor, dtype: npt.DTypeLike | None = None) -> str:
        return self.constant(tensor.numpy(), self.dtype if dtype is None else dtype)

    def sizes(self, *sizes: int) -> str:
        return self.constant(sizes, np.int64)

    def op(self, kind: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(onnx.helper.make_node(kind, inputs, [name], name, domain=domain, **attributes))
        return name

    def fused_op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """One of ONNX Runtime's own operators."""
        return self.op(kind, *inputs, domain=_MICROSOFT, **attributes)

    def cast(self, value: str, dtype: npt.DTypeLike) -> str:
        return self.op("Cast", value, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def widen(self, value: str) -> str:
        """Turns one of the encoder's values into float32."""
        return value if self.dtype == np.float32 else self.cast(value, np.float32)

    def fill(self, shape: str, value: float, dtype: npt.DTypeLike) -> str:
        return self.op("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(np.array([value], dtype)))

    def linear(
        self, rows: str, weight: torch.Tensor, bias: torch.Tensor | None = None, dtype: npt.DTypeLike | None = None
    ) -> str:
        product = self.op("MatMul", rows, self.weights(weight.T, dtype))
        if bias is None:
            return product
        # ONNX Runtime would fuse an Add into a Gemm. Its CUDA kernel spreads the bias with a vector of ones, which it
        # frees and allocates anew when a larger pack comes, although earlier CUDA graphs still read it.
        return self.op("Sub", product, self.weights(-bias, dtype))

    def finish(self, value: str, name: str, shape: Sequence[int | str]) -> onnx.ModelProto:
        """The model whose one output is `value`, under another name."""
        for node in self._graph.node:
            if node.output[0] == value:
                node.output[0] = name
        self._graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return self._model
