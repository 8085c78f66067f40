"""The classifier behind the CFAMG sampler, whose authors name none."""

from torch import nn

HIDDEN_SIZE_FACTOR = 16  # a layer's size, divided by the width


class MultilayerPerceptron(nn.Sequential):
    """Three ReLU layers on the flattened case."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__(nn.Flatten())
        hidden_size = HIDDEN_SIZE_FACTOR * width
        for n_inputs in n_channels * length, hidden_size, hidden_size:
            self.extend([nn.Linear(n_inputs, hidden_size), nn.ReLU()])
