"""Runs the cases of a check on guarded memory, and compares their results with the reference."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.execution.executable import use_generic_copies
from clselect.reference import Expectation, sample_operands
from clselect.selection.evaluation import Evaluation
from clselect.selection.schedule import Schedule
from clselect.testing.failure import make_conformance_error
from clselect.testing.guard_buffers import GuardedExecutable, OutOfBoundsWriteError
from clselect_runtime.errors import DeviceError

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

CASES_PER_BUILD = 32
Stage: TypeAlias = Literal["precompile", "run", "verify"]


class ScheduledLayer(NamedTuple):
    """A layer, and one schedule that computes it."""

    layer: Layer
    schedule: Schedule


class Failure(NamedTuple):
    """The index of a run that failed, and the reason."""

    run_index: int
    reason: str


class _Call(NamedTuple):
    """The operands of one call, their reference results, and the text that precedes a mismatch in an error."""

    operands: Arrays
    expectation: Expectation
    message_prefix: str = ""


def run_cases(
    cases: Iterable[tuple[Layer, Evaluation]], device: "Device", seed: int, *, repeats_calls: bool = True
) -> None:
    """Run each case, and also its single-use schedule if it has one.

    Args:
        cases: Layers with dispatched evaluations. Consecutive cases of one layer share its reference results.
        device: The device to run on.
        seed: The seed of the random operands.
        repeats_calls: Whether to call each case again, and then once more with non-finite values in its first input.

    Raises:
        ConformanceError: For the first case that fails to build or run, writes out of bounds, or has a wrong result.
    """
    check_cases(cases, partial(find_first_failure, device=device, seed=seed, repeats_calls=repeats_calls))


def check_cases(
    cases: Iterable[tuple[Layer, Evaluation]], find_failure: Callable[[Sequence[ScheduledLayer]], Failure | None]
) -> None:
    """Pass every schedule of `cases` to `find_failure`, and raise ConformanceError for the failure that it returns."""
    runs, evaluations = [], []
    for layer, evaluation in cases:
        assert evaluation.schedule is not None
        for schedule in filter(None, (evaluation.schedule, evaluation.schedule.single_use)):
            runs.append(ScheduledLayer(layer, schedule))
            evaluations.append(evaluation)
    if failure := find_failure(runs):
        raise make_conformance_error(runs[failure.run_index].layer, evaluations[failure.run_index], failure.reason)


def find_first_failure(
    runs: Sequence[ScheduledLayer],
    device: "Device",
    seed: int,
    *,
    repeats_calls: bool = True,
    precompiles: bool = True,
    on_stage: Callable[[Stage, int], None] = lambda stage, run_index: None,
) -> Failure | None:
    """Return the first of `runs` that fails, or None.

    Args:
        runs: The layers and their schedules.
        device: The device to run on.
        seed: The seed of the random operands.
        repeats_calls: As in `run_cases`.
        precompiles: Whether to compile the programs of CASES_PER_BUILD runs in parallel.
        on_stage: Called before each stage, with the index of the current run.
    """
    list_calls = lru_cache(maxsize=1)(partial(_list_calls, seed=seed, repeats_calls=repeats_calls))
    for index, (layer, schedule) in enumerate(runs):
        calls = list_calls(layer)
        if precompiles and index % CASES_PER_BUILD == 0:
            on_stage("precompile", index)
            batch = runs[index : index + CASES_PER_BUILD]
            schedules = [
                use_generic_copies(run.schedule, dict.fromkeys(run.layer.default_constants), device.info)
                for run in batch
            ]
            device.programs.precompile([launch for each in schedules for launch in each.get_buildable_launches()])
        on_stage("run", index)
        try:
            executable = GuardedExecutable(layer, schedule, device, calls[0].operands)
            results = [executable.compute_results(call.operands) for call in calls]
        except (DeviceError, OutOfBoundsWriteError) as error:
            return Failure(index, str(error))
        on_stage("verify", index)
        if mismatch := _find_mismatch(layer, calls, results):
            return Failure(index, mismatch)
    return None


def _list_calls(layer: Layer, seed: int, repeats_calls: bool) -> list[_Call]:
    operands = sample_operands(layer, seed)
    first_call = _Call(operands, Expectation(layer, operands))
    if not repeats_calls:
        return [first_call]
    calls = [first_call, first_call._replace(message_prefix="on a second call, ")]
    primary_input = layer.primary_input
    propagates_nan = primary_input.spec.is_float and layer.primary_output.spec.is_float and layer.precision == "exact"
    if propagates_nan and primary_input.spec.size:
        # The result of an activation for an infinity is unspecified.
        values = [np.nan] if layer.activation else [np.nan, np.inf, -np.inf]
        array = operands[primary_input.name].copy()
        array.flat[np.random.default_rng(seed).integers(array.size, size=len(values))] = values
        operands = operands | {primary_input.name: array}
        calls.append(
            _Call(operands, Expectation(layer, operands), f"with NaN and infinities in {primary_input.name}, ")
        )
    return calls


def _find_mismatch(layer: Layer, calls: Sequence[_Call], results: Sequence[Arrays]) -> str | None:
    """Return the reason why `results` are wrong, or None. The first two of `calls` must have the same operands."""
    for call, result in zip(calls, results, strict=True):
        if mismatch := call.expectation.find_mismatch(result):
            return call.message_prefix + mismatch
    if len(results) > 1:
        for name in layer.output_names:
            if results[0][name].tobytes() != results[1][name].tobytes():
                return f"two calls with the same operands give different bits in {name}"
    return None
