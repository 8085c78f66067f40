"""A head from the ATM encoder's hidden states to a piecewise linear curve over the horizon."""

from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.layers import make_zero_initialized_linear


class KnotHead(nn.Module):
    """Predicts equally spaced knots, and interpolates linearly between them."""

    def __init__(self, config: ATMConfig, position_count: int) -> None:
        super().__init__()
        self.config = config
        knot_count = min(config.knot_head.max_knot_count, config.horizon)
        self.projection = nn.Linear(config.width, config.knot_head.width)
        self.output = make_zero_initialized_linear(position_count * config.knot_head.width, knot_count)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Map `hidden_states` (batch, positions, width) to a scaled correction (batch, horizon)."""
        knots = self.output(self.projection(hidden_states).flatten(1)) * self.config.knot_head.output_gain
        return F.interpolate(knots[:, None], self.config.horizon, mode="linear", align_corners=True)[:, 0]
