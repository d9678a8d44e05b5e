"""What the ncu engine's attempts add up to."""

import math
from collections.abc import Sequence
from functools import cached_property

from ncu_batch.engines.base import Assessment
from ncu_batch.engines.ncu import explanations
from ncu_batch.engines.ncu.measurements import Measurements, measurements_of
from ncu_batch.engines.ncu.merge import assemble
from ncu_batch.engines.ncu.plan.cost import costs_of
from ncu_batch.engines.ncu.plan.planner import decide, outlook, plan_inventory
from ncu_batch.engines.ncu.records import NcuAttempt, NcuPlan
from ncu_batch.model.attempt import Plan, Stop
from ncu_batch.model.details import SkippedKernel
from ncu_batch.model.launch import Inventory
from ncu_batch.totals.table import LaunchTable


class NcuAssessment(Assessment[NcuAttempt]):
    @cached_property
    def inventory(self) -> Inventory | None:
        return next((attempt.inventory for attempt in self.attempts if attempt.inventory), None)

    @cached_property
    def measurements(self) -> Measurements:
        measurements = measurements_of(self.job, self.attempts)
        assert measurements
        return measurements

    def next_step(
        self, seconds_left: float = math.inf, forgiven: int = 0, listing_only: bool = False
    ) -> NcuPlan | Stop:
        if not self.inventory:
            return plan_inventory(self.job, self.attempts, seconds_left, forgiven)
        if listing_only:
            return Stop("done")
        return (
            self._step
            if (seconds_left, forgiven) == (math.inf, 0)
            else decide(self.measurements, seconds_left, forgiven)
        )

    @cached_property
    def _step(self) -> NcuPlan | Stop:
        return decide(self.measurements)

    @cached_property
    def table(self) -> LaunchTable:
        return assemble(self.measurements)

    @property
    def warnings(self) -> Sequence[str]:
        return [*explanations.drift(self.measurements, self.complete), *explanations.warnings(self.measurements)]

    @property
    def notes(self) -> Sequence[str]:
        return [*explanations.history(self.measurements), *explanations.verification(self.measurements, self._step)[0]]

    @property
    def drift(self) -> str | None:
        return self.measurements.drift

    @property
    def failure(self) -> str | None:
        return explanations.verification(self.measurements, self._step)[1]

    def skipped(self, path: str) -> tuple[SkippedKernel, ...]:
        return explanations.skipped(self.measurements, self._step, path)

    def seconds_after(self, plan: Plan) -> float:
        # A per-kernel run has an attempt for every kernel, and planning them all each time would take too long.
        if not self.inventory or len(self.inventory.kernels) * self.inventory.size >= 2e7:
            return 0.0
        return sum(each.seconds for each in outlook(self.measurements, costs_of(self.measurements))) - plan.seconds
