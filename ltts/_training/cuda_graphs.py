"""A training step as one CUDA graph. In a small network, launching the kernels is most of the cost."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARMUP_STEP_COUNT = 3  # eager steps, in which torch allocates its workspaces and the optimizer its state


class CudaGraphStep:
    """Calls `step` eagerly a few times, captures it as a graph, and replays the graph from then on."""

    def __init__(self, step: Callable[[], Tensor], generator: torch.Generator) -> None:
        self.step, self.call_count = step, 0
        self.stream = torch.cuda.Stream(generator.device)
        self.graph = torch.cuda.CUDAGraph()
        self.graph.register_generator_state(generator)

    def __call__(self) -> Tensor:
        self.call_count += 1
        with torch.cuda.device(self.stream.device):
            if self.call_count <= _WARMUP_STEP_COUNT:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.result = self.step()
                torch.cuda.current_stream().wait_stream(self.stream)
            else:
                if self.call_count == _WARMUP_STEP_COUNT + 1:
                    with torch.cuda.graph(self.graph, stream=self.stream):
                        self.result = self.step()
                self.graph.replay()
            return self.result.clone()
