"""The forecaster as one module from raw windows to forecasts, for ONNX."""

import os
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ltts._data.panel import Panel
from ltts._models.atm import ATMConfig, ATMNetwork, Batch
from ltts._models.atm.windows import WindowReader, get_inference_batch_size
from ltts.persistence._onnx import write_onnx

if TYPE_CHECKING:
    from onnx import GraphProto

_COVARIANCE_ENTRY_COUNT = 2**20  # of the Gaussian process, summed over the windows of a chunk


def _make_zero_inputs(config: ATMConfig, series_count: int) -> dict[str, Tensor]:
    """Return zero tensors in the field order of `Batch`. The nonempty ones are the graph's inputs."""
    step_count = config.lookback + config.horizon
    return {
        "X": torch.zeros(series_count, config.n_channels, config.lookback),
        "phases": torch.zeros(series_count, len(config.seasonal_periods), step_count, dtype=torch.int64),
        "past": torch.zeros(series_count, config.n_past, config.lookback),
        "future": torch.zeros(series_count, config.n_future, step_count),
        "static": torch.zeros(series_count, config.n_static),
    }


class _ForecastGraph(nn.Module):
    """Forecasts some windows of the inputs. A window's index is `series * n_channels + channel`."""

    def __init__(self, network: ATMNetwork, input_names: list[str], steps: slice) -> None:
        super().__init__()
        self.network, self.input_names, self.steps = network, input_names, steps

    def forward(self, window_indices: Tensor, *tensors: Tensor) -> Tensor:
        config, given = self.network.config, dict(zip(self.input_names, tensors, strict=True))
        series, channel = window_indices // config.n_channels, window_indices % config.n_channels
        history = given.pop("X").flatten(0, 1)[window_indices].double()
        inputs = _make_zero_inputs(config, window_indices.shape[0])
        inputs |= {name: tensor[series] for name, tensor in given.items()}
        forecast, _ = self.network(Batch(history, channel, *list(inputs.values())[1:]))
        return forecast[:, self.steps].float()


def _map_over_chunks(graph: "GraphProto", chunk_size: int) -> None:
    """Make the graph of a `_ForecastGraph` the body of a loop over chunks of all windows."""
    from onnx import parser

    _, *inputs = graph.input
    channel_count = inputs[0].type.tensor_type.shape.dim[1].dim_value
    step_count = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    outer = parser.parse_graph(f"""
        forecaster () => (float[series, {channel_count}, {step_count}] forecast)
        <int64 loop_zero = {{0}}, int64 loop_one = {{1}}, int64 loop_chunk_size = {{{chunk_size}}},
         int64[3] loop_output_shape = {{-1, {channel_count}, {step_count}}}>
        {{
            loop_shape = Shape <end = 2> (X)
            loop_window_count = ReduceProd <keepdims = 0> (loop_shape)
            loop_indices = Range(loop_zero, loop_window_count, loop_one)
            loop_chunks = SplitToSequence(loop_indices, loop_chunk_size)
            loop_chunk_count = SequenceLength(loop_chunks)
            loop_empty = SequenceEmpty()
            loop_outputs = Loop(loop_chunk_count, "", loop_empty) <body = chunk
                (int64 loop_index, bool loop_condition, seq(float[]) loop_before)
                => (bool loop_continue, seq(float[]) loop_after)
                {{
                    loop_continue = Identity(loop_condition)
                    window_indices = SequenceAt(loop_chunks, loop_index)
                }}>
            loop_forecasts = ConcatFromSequence <axis = 0> (loop_outputs)
            forecast = Reshape(loop_forecasts, loop_output_shape)
        }}""")
    (body,) = (node.attribute[0].g for node in outer.node if node.op_type == "Loop")
    body.node.extend(
        [*graph.node, parser.parse_node("loop_after = SequenceInsert(loop_before, chunk_forecast)")]
    )
    body.initializer.extend(graph.initializer)
    outer.input.extend(inputs)
    for value in outer.input:
        value.type.tensor_type.shape.dim[0].dim_param = "series"
    graph.CopyFrom(outer)


def _get_chunk_size(config: ATMConfig) -> int:
    """Return the number of windows that the graph forecasts at once, which bounds its memory."""
    batch_size = get_inference_batch_size(config, torch.device("cpu"))
    if config.gaussian_process is None:
        return batch_size
    row_count = config.gaussian_process.lookback + config.horizon
    return min(batch_size, max(1, _COVARIANCE_ENTRY_COUNT // row_count**2))


def export_network(network: ATMNetwork, steps: slice, path: str | os.PathLike[str]) -> None:
    """Write the graph that returns the network's output `steps`."""
    if network.pretrained:
        raise ValueError("A forecaster that uses pretrained cannot be exported. Fit it with pretrained=None.")
    examples = {
        name: tensor for name, tensor in _make_zero_inputs(network.config, 2).items() if tensor.numel()
    }
    write_onnx(
        _ForecastGraph(network, list(examples), steps),
        {"window_indices": torch.arange(2), **examples},
        ["chunk_forecast"],
        path,
        edit_graph=partial(_map_over_chunks, chunk_size=_get_chunk_size(network.config)),
    )


def build_graph_inputs(config: ATMConfig, panel: Panel, origins: np.ndarray) -> dict[str, np.ndarray]:
    """Return the graph's inputs for a forecast from row `origins[i]` of each series `i`."""
    reader, inputs = WindowReader(panel, config, torch.device("cpu")), _make_zero_inputs(config, len(origins))
    series = torch.arange(len(origins))
    for channel in range(config.n_channels):
        batch = reader.read_batch(
            config.lookback, series, torch.tensor(origins), torch.full_like(series, channel)
        )
        inputs["X"][:, channel] = batch.history
    for name in list(inputs)[1:]:
        inputs[name].copy_(getattr(batch, name))
    return {name: tensor.numpy() for name, tensor in inputs.items() if tensor.numel()}
