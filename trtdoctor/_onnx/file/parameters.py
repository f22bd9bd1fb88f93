"""A node's attributes and constant inputs, as plain Python values."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import TYPE_CHECKING, Any

import onnx
from onnx import AttributeProto, NodeProto, TensorProto

from trtdoctor._records.model import Constant

from . import graphs

if TYPE_CHECKING:
    from .model_file import ModelFile

_MOST_VALUES = 256


def _plain(model: ModelFile, value: Any) -> Any:
    """None for a graph, a type or a sparse tensor."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, list):
        return tuple(_plain(model, each) for each in value)
    if isinstance(value, TensorProto):
        values = None
        if math.prod(value.dims) <= _MOST_VALUES:
            # A damaged tensor is reported by the run, which says more about it.
            with contextlib.suppress(ValueError, TypeError, KeyError):
                values = tuple(model.array(value).ravel().tolist())
        return Constant(graphs.dtype_name(value.data_type), tuple(value.dims), values)
    return value if isinstance(value, int | float) else None


@functools.cache
def _defaults(op: str, domain: str, opset: int) -> list[AttributeProto]:
    try:
        schema = onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return []
    return [each.default_value for each in schema.attributes.values() if each.default_value.type]


def attributes_of(model: ModelFile, node: NodeProto) -> dict[str, Any]:
    domain = node.domain.removeprefix("ai.onnx") and node.domain
    versions = (
        each.version
        for each in model.proto.opset_import
        if each.domain in (domain, domain or "ai.onnx")
    )
    found = {
        each.name: _plain(model, onnx.helper.get_attribute_value(each))
        for each in (*_defaults(node.op_type, domain, max(versions, default=0)), *node.attribute)
        if each.type and not each.ref_attr_name
    }
    return {name: value for name, value in found.items() if value is not None}


def constants_of(model: ModelFile, node: NodeProto) -> dict[str, Constant]:
    return {
        name: _plain(model, model.constants[name]) for name in node.input if name in model.constants
    }
