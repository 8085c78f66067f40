"""The display of a fit's history."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ltts._meta_estimators import list_steps
from ltts.inspection._display import COLORS, Display


@dataclass(eq=False)
class TrainingCurveDisplay(Display):
    """Each weighted loss term, and the validation loss, against the step."""

    losses: pd.DataFrame  # indexed by step

    @classmethod
    def from_estimator(cls, estimator: Any, *, component: str | None = None, ax: Any = None) -> Self:
        """Show the `history_` of either estimator, or of a pipeline's. An ensemble's members are averaged.

        A forecaster's components have separate histories. `component` selects one, by default the last.
        """
        model = list_steps(estimator)[-1]
        check_is_fitted(model)
        if not model.history_:
            raise ValueError("history_ is empty, because no network was trained, as with kernel_weight=1.")
        history = pd.DataFrame(model.history_)
        if "component" in history:
            name = component or history["component"].iloc[-1]
            if name not in (names := history["component"].unique().tolist()):
                raise ValueError(f"component={name!r} has no history; expected one of {names}.")
            history = history[history.pop("component") == name].dropna(axis=1, how="all")
        losses = history.groupby("step").mean()
        return cls(losses.drop(columns=["member", "loss"], errors="ignore")).plot(ax)

    def _draw(self, ax: Any) -> None:
        for color, (name, curve) in zip(COLORS, self.losses.items(), strict=False):
            ax.plot(curve, "--" if name == "val_loss" else "-", color=color, marker=".", label=name)
        ax.set(xlabel="step", ylabel="weighted loss")
        ax.legend()
