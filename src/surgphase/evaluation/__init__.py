"""How right labels are, and how well confidence foretells it."""

from dataclasses import dataclass


# Here, so that the stages which only pass scores on need not import pandas.
@dataclass(frozen=True)
class Scored:
    """One model's scores, in percent. They name no video."""

    summary: dict[str, float]
    accuracies: list[float]  # By video, in the order of their names
    by_phase: dict[str, dict[str, float]]
    confusion: list[tuple[str, str, float]]  # The true phase, the predicted one, and seconds
    coverage: list[tuple[float, float]]  # The most confident share of the time, and its accuracy
