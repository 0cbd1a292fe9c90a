"""An ONNX graph under construction. NumPy's functions, when given its tensors, add nodes to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from screening_plugins._extras import require

_OPERATORS: dict[Callable[..., Any], str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.exp: "Exp",
    np.isnan: "IsNaN",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.where: "Where",
}
_COMPOSITES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.floor_divide: lambda left, right: np.floor(left / right),
    np.remainder: lambda left, right: left - right * (left // right),
    # ONNX's own Clip does not promise to keep NaN.
    np.clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
}


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. In NumPy's functions it holds doubles, with 0 and 1 for Booleans."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Tensor:
        return self.__array_function__(ufunc, (), operands, {})

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Tensor:
        if function in _COMPOSITES:
            return _COMPOSITES[function](*operands)
        if function not in _OPERATORS or options:
            return NotImplemented
        inputs = [one if isinstance(one, Tensor) else np.float64(one) for one in operands]
        if function is np.where:
            inputs[0] = self.graph.cast(inputs[0], bool)
        result = self.graph.node(_OPERATORS[function], *inputs)
        return self.graph.cast(result, float) if "d->?" in "".join(getattr(function, "types", ())) else result


class Graph:
    """Its own names keep clear of the `reserved` ones."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._onnx, self._taken = require("onnx"), set(reserved)
        self._model = self._onnx.helper.make_model(
            self._onnx.GraphProto(name="model"),
            producer_name="screening-plugins",
            opset_imports=[self._onnx.helper.make_opsetid(*one) for one in (("", 20), ("ai.onnx.ml", 5))],
            ir_version=10,  # the oldest that has these operators
        )

    def input(self, name: str, dtype: type, description: str) -> Tensor:
        self._model.graph.input.append(self._described(name, dtype, [1], description))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, row_shape: list[int]) -> None:
        name = self._new_name(name)
        self._model.graph.node.add(op_type="Identity", input=[tensor.name], output=[name])
        self._model.graph.output.append(self._described(name, dtype, row_shape, ""))

    def node(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Tensor:
        """Its first output. Inputs that are not tensors are constants, and arrays in attributes tensors."""
        (domain, _, operator), onnx = operator.rpartition("."), self._onnx
        names = [one.name if isinstance(one, Tensor) else self._constant(one) for one in inputs]
        outputs = [self._new_name(f"{operator}_{len(self._taken)}") for _ in range(n_outputs)]
        node = self._model.graph.node.add(op_type=operator, domain=domain, input=names, output=outputs)
        for name, value in attributes.items():
            value = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(onnx.helper.make_attribute(name, value))
        return Tensor(self, outputs[0])

    def cast(self, tensor: Any, dtype: type) -> Tensor:
        return self.node("Cast", tensor, to=self._type(dtype))

    def on_failure(self, message: str) -> None:
        """The runtime quotes the name of a node that fails. This names the latest."""
        self._model.graph.node[-1].name = message

    def finished(self, metadata: dict[str, str]) -> Any:
        self._onnx.helper.set_model_props(self._model, metadata)
        return self._model

    def _constant(self, values: Any) -> str:
        name = self._new_name(f"constant_{len(self._taken)}")
        self._model.graph.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def _new_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _described(self, name: str, dtype: Any, row_shape: list[int], description: str) -> Any:
        return self._onnx.helper.make_tensor_value_info(
            name, self._type(dtype), ["rows", *row_shape], description
        )
