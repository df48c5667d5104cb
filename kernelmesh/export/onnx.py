"""The formula as an ONNX graph."""

import json
from dataclasses import asdict
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.export.formula import Formula
from kernelmesh.v1 import onnx_pb2 as onnx

# Old enough for any runtime from 2021 on.
_IR_VERSION, _OPSET = 7, 13

Operand = str | ArrayLike


class _Graph:
    """An operand is the name of an earlier result, or an array of constants."""

    def __init__(self) -> None:
        self.message = onnx.Graph(name="kernelmesh")
        self._numbers = count()

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: int) -> str:
        name = name or f"{operator}_{next(self._numbers)}"
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        node = self.message.node.add(op_type=operator, input=inputs, output=[name])
        for key, value in attributes.items():
            node.attribute.add(name=key, i=value, type=onnx.Attribute.INT)
        return name

    def clip(self, operand: str, limits: np.ndarray, name: str = "") -> str:
        return self("Min", self("Max", operand, limits[0]), limits[1], name=name)

    def _constant(self, values: ArrayLike) -> str:
        array, name = np.asarray(values), f"constant_{next(self._numbers)}"
        kind, dtype = (onnx.INT64, "<i8") if array.dtype.kind == "i" else (onnx.FLOAT, "<f4")
        data = array.astype(dtype).tobytes()
        self.message.initializer.add(name=name, dims=array.shape, data_type=kind, raw_data=data)
        return name


def to_onnx(formula: Formula) -> bytes:
    graph, schema = _Graph(), formula.schema
    _declare(graph.message.input.add(name="inputs"), onnx.FLOAT, len(schema.inputs))
    columns = _columns(graph, formula)
    bounded = graph.clip(columns, formula.tamed_limits)
    tamed = graph("Sub", graph("Asinh", bounded), formula.tamed_shifts)
    terms = [(graph.clip(columns, formula.plain_limits), formula.plain), (tamed, formula.linear)]
    if len(formula.sines):
        angles = graph("MatMul", tamed, formula.frequencies)
        terms += [(graph("Sin", angles), formula.sines), (graph("Cos", angles), formula.cosines)]
    scores = graph("Sum", *(graph("MatMul", *term) for term in terms), formula.bias)

    prediction = graph.message.output.add(name="prediction")
    if schema.classes:
        graph("ArgMax", scores, name="prediction", axis=1, keepdims=0)
        graph("Softmax", scores, name="probabilities", axis=1)
        _declare(prediction, onnx.INT64)
        _declare(graph.message.output.add(name="probabilities"), onnx.FLOAT, len(schema.classes))
    else:
        graph.clip(graph("Squeeze", scores, [1]), formula.bounds, name="prediction")
        _declare(prediction, onnx.FLOAT)
    model = onnx.Model(ir_version=_IR_VERSION, producer_name="kernelmesh", graph=graph.message)
    model.opset_import.add(version=_OPSET)
    model.metadata_props.add(key="inputs", value=json.dumps([*map(asdict, schema.inputs)]))
    model.metadata_props.add(key="target", value=schema.target)
    model.metadata_props.add(key="classes", value=json.dumps(schema.classes))
    return model.SerializeToString()


def _columns(graph: _Graph, formula: Formula) -> str:
    numbers, indicators, phases = np.split(
        formula.sources, np.cumsum([formula.numbers, len(formula.categories)])
    )
    values = []
    if len(numbers):
        values.append(graph("Gather", "inputs", numbers, axis=1))
    if len(indicators):
        indices = graph("Gather", "inputs", indicators, axis=1)
        is_category = graph("Equal", indices, formula.categories.astype(float))
        values.append(graph("Cast", is_category, to=onnx.FLOAT))
    if len(phases):
        seconds = graph("Mod", graph("Gather", "inputs", phases, axis=1), formula.periods, fmod=1)
        angles = graph("Mul", seconds, 2 * np.pi / formula.periods)
        values.append(graph("Sin", graph("Add", angles, formula.phase_shifts)))
    centred = graph("Sub", graph("Concat", *values, axis=1), formula.medians)

    given, (lowest, highest) = (
        graph("Gather", "inputs", formula.sources, axis=1),
        formula.known_limits,
    )
    # NaN is neither.
    is_known = graph(
        "And", graph("GreaterOrEqual", given, lowest), graph("LessOrEqual", given, highest)
    )
    is_number = np.arange(len(formula.sources)) < formula.numbers
    for code in formula.missing_codes:
        is_code = graph("Equal", given, np.where(is_number, code, np.nan))
        is_known = graph("And", is_known, graph("Not", is_code))
    return graph("Where", is_known, graph("Mul", centred, formula.gains), 0.0)


def _declare(value: onnx.ValueInfo, kind: "onnx.DataType", *sizes: int) -> None:
    """Its first dimension is the rows."""
    tensor = value.type.tensor_type
    tensor.elem_type = kind
    tensor.shape.dim.add(dim_param="rows")
    for size in sizes:
        tensor.shape.dim.add(dim_value=size)
