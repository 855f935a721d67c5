"""Samples the operands of a layer of any size, and verifies results against the reference."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.core.windowed import Windowed
from clselect.reference import Expectation, sample_operands

_BATCH_PERIOD = 3


class Verification(NamedTuple):
    """The relative error of the first output, and a description of the first mismatch, if there is one."""

    relative_error: float
    mismatch: str | None


class Verifier:
    """Seeded operands for a layer, and their reference results, which are computed on first use.

    A large batch repeats its first few items, so that the reference usually has to compute only those.

    Attributes:
        operands: Every input and constant, by operand name.
    """

    def __init__(self, layer: Layer, seed: int = 0) -> None:
        self._layer = layer
        self._period_layer = _shorten_batch(layer)
        self._period_operands = sample_operands(self._period_layer or layer, seed)
        self.operands = dict(self._period_operands)
        for name, array in self._period_operands.items():
            if array.shape != layer.operands[name].shape:
                self.operands[name] = np.resize(array, layer.operands[name].shape)

    def verify_results(self, results: Arrays) -> Verification:
        """Compare `results`, which has every output by operand name, with the reference."""
        primary_result = results[self._layer.primary_output.name]
        if self._period_layer is not None and self._matches_every_period(results):
            return Verification(self._period_expectation.compute_relative_error(primary_result[:_BATCH_PERIOD]), None)
        # Only the full reference proves a mismatch, because an operator may combine the items of a batch.
        expectation = self._full_expectation
        return Verification(expectation.compute_relative_error(primary_result), expectation.find_mismatch(results))

    @cached_property
    def _full_expectation(self) -> Expectation:
        return Expectation(self._layer, self.operands)

    @cached_property
    def _period_expectation(self) -> Expectation:
        assert self._period_layer is not None
        return Expectation(self._period_layer, self._period_operands)

    def _matches_every_period(self, results: Arrays) -> bool:
        first = {name: array[:_BATCH_PERIOD] for name, array in results.items()}
        if self._period_expectation.find_mismatch(first):
            return False
        for start in range(_BATCH_PERIOD, self._layer.output[0], _BATCH_PERIOD):
            period = {}
            for name, array in results.items():
                items = array[start : start + _BATCH_PERIOD]
                period[name] = np.concatenate([items, first[name][len(items) :]])  # The last period may be partial.
            is_identical = all(array.tobytes() == first[name].tobytes() for name, array in period.items())
            if not is_identical and self._period_expectation.find_mismatch(period):
                return False
        return True


def _shorten_batch(layer: Layer) -> Layer | None:
    """Return `layer` with a batch of one period, or None unless that shortens the first axis of every output."""
    if not isinstance(layer, Windowed) or layer.batch <= _BATCH_PERIOD:
        return None
    try:
        shortened = layer.replace(input=(_BATCH_PERIOD, *layer.input[1:]), views=())
    except ValueError:  # Another option depends on the batch size.
        return None
    if shortened.operands.keys() != layer.operands.keys():
        return None
    for name, operand in layer.operands_by_name.items():
        shape, shortened_shape = operand.spec.shape, shortened.operands[name].shape
        is_batched = shape[:1] == (layer.batch,) and shortened_shape == (_BATCH_PERIOD, *shape[1:])
        if not is_batched and (operand.role == "output" or shortened_shape != shape):
            return None
    return shortened
