"""Search: times a layer's kernels and configs until a deadline, and chooses a winner."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from statistics import median, quantiles

from clselect.execution.plan import Plan
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, list_configs_or_default
from clselect.selection.ranking import dispatch_kernel
from clselect.selection.tuning_lookup import list_candidates
from clselect.tuning.workload import Workload
from clselect_runtime.errors import DeviceError, NoKernelError

_PRUNING_SLOWDOWN = 3
"""A kernel gets no more trials if its best time exceeds this multiple of the overall best."""
_FALLBACK_PRIORITY_GAP = 4
"""A kernel whose priority is this far behind the baseline's is assumed to be slower by _FALLBACK_SLOWDOWN."""
_FALLBACK_SLOWDOWN = 300
_CONTENDER_SLOWDOWN = 1.5
"""A trial is timed for _MIN_ROUNDS only if its first round is within this multiple of the best time."""
_MIN_GAIN = 0.02
_MIN_ROUNDS = 5
_FINALIST_COUNT = 3
_SHORT_ROUND_SECONDS = 0.03
_SHORT_ROUND_COUNT = 15
_MAX_PARALLEL_BUILDS = 8
_LARGE_OUTPUT_BYTES = 8 << 20


@dataclass(eq=False)
class Trial:
    """The measurements of one kernel with one config.

    Attributes:
        evaluation: The dispatched kernel.
        plan: Its plan, while the trial is a finalist.
        round_seconds: The time of one call in each round.
        fault: The build log, device error or mismatch that disqualifies it.
        is_verified: Whether its outputs were compared with the reference.
    """

    evaluation: Evaluation
    plan: Plan | None = None
    round_seconds: list[float] = field(default_factory=list)
    fault: str | None = None
    is_verified: bool = False

    @property
    def seconds(self) -> float:
        """The median time, or infinity if the trial failed."""
        return math.inf if self.fault else median(self.round_seconds)


class Search:
    """The state of one layer's tuning. The baseline is the first trial without a fault, normally the untuned choice.

    Args:
        workload: The layer and its operands.
        context: The kernels and settings to search with.
        deadline: The `time.monotonic` value after which no trial starts, once there is a baseline.

    Attributes:
        candidates: Each valid kernel with its default config, in rank order.
        queue: Every kernel's first config, then every kernel's second, and so on.
        trials: The finished trials, in order.
    """

    def __init__(self, workload: Workload, context: SelectionContext, deadline: float) -> None:
        self._workload, self._context, self._deadline = workload, context, deadline
        self.candidates = list_candidates(workload.layer, context)
        variants_by_rank = zip_longest(*map(self._list_variants, self.candidates))
        self.queue = [variant for variants in variants_by_rank for variant in variants if variant is not None]
        self.trials: list[Trial] = []

    def run_trials(self, on_progress: Callable[[], None]) -> None:
        """Measure each entry of `queue` that is not pruned, and call `on_progress` after it."""
        pending = filter(self._should_measure, self.queue)
        while batch := [self._dispatch_variant(variant) for variant in islice(pending, self._get_batch_size())]:
            schedules = [evaluation.schedule for evaluation in batch if evaluation.schedule]
            launches = [launch for schedule in schedules for launch in schedule.get_buildable_launches()]
            self._workload.device.programs.precompile(launches)
            for evaluation in batch:
                if evaluation.is_valid and self._should_measure(evaluation):
                    self.trials.append(self._run_trial(evaluation))
                    self._release_plans()
                on_progress()

    def remeasure_finalists(self) -> None:
        """Time the fastest trials and the baseline again, interleaved so that clock drift affects them equally."""
        finalists = self._list_finalists()
        if len(finalists) < 2:
            return
        is_short_round = sum(trial.seconds for trial in finalists) < _SHORT_ROUND_SECONDS
        round_seconds: dict[Trial, list[float]] = {trial: [] for trial in finalists}
        for _ in range(_SHORT_ROUND_COUNT if is_short_round else _MIN_ROUNDS):
            for trial in finalists:
                round_seconds[trial] += self._measure_rounds(trial, 1)
        for trial in finalists:
            trial.round_seconds = round_seconds[trial]

    def choose_winner(self) -> Trial:
        """Return the fastest trial that is significantly faster than the baseline, or else the baseline.

        Raises:
            NoKernelError: If every trial has a fault.
        """
        if (baseline := self.baseline) is None:
            faults = "; ".join(f"{trial.evaluation.kernel.name}: {trial.fault}" for trial in self.trials)
            raise NoKernelError(f"no kernel computes this layer correctly. {faults}")
        return next((trial for trial in self._list_fastest() if _is_significantly_faster(trial, baseline)), baseline)

    @property
    def successful_trials(self) -> list[Trial]:
        """The trials without a fault, in order."""
        return [trial for trial in self.trials if not trial.fault]

    @property
    def baseline(self) -> Trial | None:
        """The first trial without a fault."""
        return next(iter(self.successful_trials), None)

    def _list_variants(self, candidate: Evaluation) -> list[Evaluation]:
        configs = list_configs_or_default(candidate, self._context.device)
        return [candidate, *(candidate.with_config(config) for config in configs if config != candidate.config)]

    def _dispatch_variant(self, variant: Evaluation) -> Evaluation:
        return variant if variant.schedule else dispatch_kernel(variant, self._workload.layer, self._context)

    def _get_batch_size(self) -> int:
        """Return how many variants to compile together. The first trials run alone, as they prune many others."""
        return min(os.cpu_count() or 1, _MAX_PARALLEL_BUILDS) if len(self.trials) > 1 else 1

    def _list_fastest(self) -> list[Trial]:
        verified = (trial for trial in self.successful_trials if trial.is_verified)
        return sorted(verified, key=lambda trial: trial.seconds)[:_FINALIST_COUNT]

    def _list_finalists(self) -> list[Trial]:
        return list(dict.fromkeys([*self.successful_trials[:1], *self._list_fastest()]))

    def _should_measure(self, variant: Evaluation) -> bool:
        if (baseline := self.baseline) is None:
            return True
        best_seconds = self._list_fastest()[0].seconds
        remaining_seconds = self._deadline - time.monotonic()
        kernel_trials = [trial for trial in self.trials if trial.evaluation.kernel is variant.kernel]
        if kernel_seconds := [trial.seconds for trial in kernel_trials if not trial.fault]:
            return remaining_seconds > 0 and min(kernel_seconds) <= _PRUNING_SLOWDOWN * best_seconds
        if variant.schedule is None and not kernel_trials:
            return False  # The kernel's default config was skipped.
        is_fallback = (variant.priority or 0) >= (baseline.evaluation.priority or 0) + _FALLBACK_PRIORITY_GAP
        return remaining_seconds > (_FALLBACK_SLOWDOWN * best_seconds if is_fallback else 0)

    def _run_trial(self, evaluation: Evaluation) -> Trial:
        trial = Trial(evaluation)
        try:
            trial.plan = self._workload.build_plan(evaluation)
            trial.round_seconds = self._measure_rounds(trial, 1)
            if self._should_verify(trial):
                trial.fault = self._workload.verify_plan(trial.plan).mismatch
                trial.is_verified = True
                if all(trial.seconds < _CONTENDER_SLOWDOWN * other.seconds for other in self.trials):
                    trial.round_seconds += self._measure_rounds(trial, _MIN_ROUNDS - 1)
        except DeviceError as error:
            trial.fault = str(error)
        return trial

    def _should_verify(self, trial: Trial) -> bool:
        """Return False for a large output that cannot win, since downloading it takes longer than timing it."""
        layer, baseline = self._workload.layer, self.baseline
        output_bytes = sum(layer.operands[name].nbytes for name in layer.output_names)
        return output_bytes <= _LARGE_OUTPUT_BYTES or baseline is None or trial.seconds <= baseline.seconds

    def _measure_rounds(self, trial: Trial, rounds: int) -> list[float]:
        trial.plan = trial.plan or self._workload.build_plan(trial.evaluation)
        return self._workload.measure_plan(trial.plan, rounds)

    def _release_plans(self) -> None:
        """Release every plan but the finalists', because each holds its own packed constants."""
        finalists = self._list_finalists()
        for trial in self.trials:
            if trial not in finalists:
                trial.plan = None


def _is_significantly_faster(trial: Trial, baseline: Trial) -> bool:
    """Return whether `trial` gains _MIN_GAIN, and its upper quartile is below the lower quartile of `baseline`."""
    if min(len(trial.round_seconds), len(baseline.round_seconds)) < _MIN_ROUNDS:
        return False
    upper_quartile = quantiles(trial.round_seconds, method="inclusive")[-1]
    baseline_lower_quartile = quantiles(baseline.round_seconds, method="inclusive")[0]
    return upper_quartile < baseline_lower_quartile and trial.seconds < (1 - _MIN_GAIN) * baseline.seconds
