"""Writing a module as an ONNX graph."""

import copy
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ltts._files import write_atomically
from ltts._training.distributed import is_rank_zero
from ltts._training.torch_state import use_torch_defaults

if TYPE_CHECKING:
    from onnx import GraphProto


@use_torch_defaults()
def write_onnx(
    module: nn.Module,
    examples: dict[str, Tensor],
    outputs: list[str],
    path: str | os.PathLike[str],
    metadata: dict[str, str] | None = None,
    edit_graph: Callable[["GraphProto"], None] | None = None,
) -> None:
    """Trace `module` on the named `examples`, with a dynamic first axis. `edit_graph` works in place."""
    if find_spec("onnxscript") is None:
        raise ImportError("to_onnx needs the extra 'onnx'. In the checkout, run pip install '.[onnx]'.")
    if not is_rank_zero():
        return
    from ltts.persistence._onnx_translations import TRANSLATIONS

    module, inputs = copy.deepcopy(module).cpu().eval().requires_grad_(False), tuple(examples.values())
    module(*inputs)  # values that this call caches become constants of the graph
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        module,
        inputs,
        input_names=list(examples),
        output_names=outputs,
        dynamic_shapes=shapes.dynamic_shapes(module, inputs),
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces with local paths, which can be most of the file
    program.model.metadata_props.update(metadata or {})
    model = program.model_proto
    if edit_graph is not None:
        edit_graph(model.graph)
    with write_atomically(path) as file:
        file.write(model.SerializeToString())
