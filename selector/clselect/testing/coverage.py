"""Chooses the layers and configs that a check runs, so that they cover a kernel's key."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import NamedTuple

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.core.sampler import SamplingGoal, Trait
from clselect.plugin.kernel_registry import Kernel
from clselect.plugin.operator_registry import get_operator
from clselect.selection.configs import format_config_literal
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, check_support, list_configs
from clselect.selection.ranking import dispatch_kernel
from clselect.testing.failure import ConformanceError, make_conformance_error
from clselect.testing.generation import COMMON_VALUES_PROBABILITY, generate_layer
from clselect.testing.traits import EMPTY, REORDER, get_required_traits, list_traits_to_cover

_MAX_ATTEMPTS = 600
"""The number of layers that are generated for one request before it fails."""
_COMBINING_ATTEMPTS = 100
"""The number of attempts over which a request stops adding its optional traits."""
_IRREGULAR_ATTEMPTS = 20
"""The number of attempts before a request may use common values, which hide edge cases."""
_OPTIONAL_TRAIT_PROBABILITY = 0.7
_FEATURE_PROBABILITY = 0.4
_RELAXED_FEATURE_PROBABILITY = 0.15
_RELAXED_SMALL_CHANNEL_PROBABILITY = 0.5
_MULTI_TILE_INTERVAL = 8
_SAMPLE_LAYER_COUNT = 8
_MAX_FAILED_RANDOM_REQUESTS = 3


class Case(NamedTuple):
    """One run of a check: a layer, and the kernel dispatched for it with one config."""

    layer: Layer
    evaluation: Evaluation


class _LayerRequest(NamedTuple):
    """What to generate. `is_isolated` prefers a layer with few traits other than `required_traits`."""

    required_traits: Collection[Trait] = ()
    optional_traits: Sequence[Trait] = ()
    is_isolated: bool = False
    is_multi_tile: bool = False
    irregular_attempts: int = _IRREGULAR_ATTEMPTS


class CoverageSearch:
    """Generates layers until a kernel has accepted one with each trait of its key.

    Args:
        kernel: The kernel to check.
        context: The device, and the kernels for sub-layers.
        random: The source of randomness.
        max_cost: The limit of `estimate_cost` for generated layers. With it, no multi-tile layer is requested.

    Attributes:
        uncovered: A description of each trait and config that `list_cases` found no case for.
        last_rejection: The most recent reason for which the kernel rejected a layer.
    """

    def __init__(self, kernel: Kernel, context: SelectionContext, random: Random, max_cost: int | None = None) -> None:
        self._kernel, self._context, self._random, self._max_cost = kernel, context, random, max_cost
        self._accepted: dict[Layer, Evaluation] = {}
        self.uncovered: list[str] = []
        self.last_rejection: str | None = None

    def list_cases(self, given_layers: Sequence[Layer], budget: int, generates_layers: bool = True) -> list[Case]:
        """Return the cases that coverage needs, followed by others up to a total of `budget`.

        Args:
            given_layers: Layers to run with every config.
            budget: The number of cases to aim for. Up to half of it goes to distinct layers.
            generates_layers: Whether to add layers from the operator's generator, if it has one.

        Raises:
            ConformanceError: If the kernel rejects one of `given_layers`, a hook raises, or there is neither a given
                layer nor a generator.
        """
        for layer in given_layers:
            evaluation = self._evaluate_layer(layer)
            if not evaluation.is_valid:
                raise ConformanceError(f"{self._kernel.name} rejects {layer}: {evaluation.reason}", layer)
            self._accepted[layer] = evaluation
        op = self._kernel.key.op
        if generates_layers and get_operator(op).generate_layer:
            traits = list_traits_to_cover(self._kernel.key, self._context.device, self._generate_sample_layers())
            self._cover_traits(traits)
            self._cover_exact_precision()
            self._add_extra_layers(traits, max(budget // 2 - len(self._accepted), 0))
        elif generates_layers and not given_layers:
            raise ConformanceError(
                f"{self._kernel.name} has no layer to run, because operator {op!r} has no generate_layer: "
                "pass layers=, or --layers on the command line"
            )
        return self._cover_configs(given_layers, budget)

    def _generate_sample_layers(self) -> list[Layer]:
        random = Random(0)
        generated = (generate_layer(self._kernel.key, random) for _ in range(_MAX_ATTEMPTS))
        return list(islice((layer for layer in generated if layer is not None), _SAMPLE_LAYER_COUNT))

    def _cover_traits(self, traits: Sequence[Trait]) -> None:
        """Add a few layers that together have every one of `traits`."""
        if self._max_cost is None and not self._add_layer(_LayerRequest(is_multi_tile=True), accepts_known=True):
            self.uncovered.append("a layer that spans several tiles")
        for trait in traits:
            covered = {each for case in self._accepted.items() for each in _get_covered_traits(*case)}
            if trait in covered:
                continue
            optional_traits = [each for each in traits if each not in covered and each != EMPTY]
            if not self._add_layer(_LayerRequest([trait], optional_traits)):
                self.uncovered.append(str(trait))

    def _cover_exact_precision(self) -> None:
        """Add an exact layer for each type that has only fast ones, which have looser tolerances and no NaN inputs."""
        layers = list(filter(_has_output_elements, self._accepted))
        exact_dtypes = {layer.dtype for layer in layers if layer.precision == "exact"}
        for layer in layers:
            if layer.dtype not in exact_dtypes:
                exact_layer = layer.replace(precision="exact")
                if (evaluation := self._evaluate_layer(exact_layer)).is_valid:
                    self._accepted[exact_layer] = evaluation
                    exact_dtypes.add(layer.dtype)

    def _add_extra_layers(self, traits: Sequence[Trait], request_count: int) -> None:
        """Request each feature in isolation, and then random layers until the generator yields no new ones."""
        failure_count = 0
        for request in islice(self._iterate_extra_requests(traits), request_count):
            if self._add_layer(request):
                failure_count = 0
            elif not request.required_traits:
                failure_count += 1
            if failure_count == _MAX_FAILED_RANDOM_REQUESTS:
                return

    def _iterate_extra_requests(self, traits: Sequence[Trait]) -> Iterator[_LayerRequest]:
        yield from (_LayerRequest([trait], is_isolated=True) for trait in traits if trait.kind == "feature")
        for number in count(1):
            is_multi_tile = self._max_cost is None and number % _MULTI_TILE_INTERVAL == 0
            yield _LayerRequest(is_multi_tile=is_multi_tile, irregular_attempts=0)

    def _add_layer(self, request: _LayerRequest, accepts_known: bool = False) -> bool:
        """Add a new layer that meets `request`, and return whether there is one. `accepts_known` counts old ones."""
        for attempt in range(_MAX_ATTEMPTS):
            layer = generate_layer(self._kernel.key, self._random, self._make_goal(request, attempt))
            if layer is None or (layer in self._accepted and not accepts_known):
                continue
            if self._max_cost is not None and estimate_cost(layer) > self._max_cost:
                continue
            evaluation = self._evaluate_layer(layer)
            if not evaluation.is_valid:
                self.last_rejection = evaluation.reason
                continue
            has_traits = _get_covered_traits(layer, evaluation).issuperset(request.required_traits)
            if has_traits and (request.required_traits or _has_output_elements(layer)):
                self._accepted[layer] = evaluation
                return True
        return False

    def _make_goal(self, request: _LayerRequest, attempt: int) -> SamplingGoal:
        """Return the goal of one attempt. Later attempts are less specific, in case the kernel rejects the earlier."""
        progress, is_relaxed = min(attempt / _COMBINING_ATTEMPTS, 1), attempt >= _MAX_ATTEMPTS / 2
        traits = list(request.required_traits)
        exclusive_kinds = {trait.kind for trait in traits} - {"feature"}
        for trait in request.optional_traits:
            is_sampled = self._random.random() < _OPTIONAL_TRAIT_PROBABILITY * (1 - progress)
            if is_sampled and trait.kind not in exclusive_kinds:
                traits.append(trait)
        if request.is_isolated:
            feature_probability = _FEATURE_PROBABILITY * progress
        else:
            feature_probability = _RELAXED_FEATURE_PROBABILITY if is_relaxed else _FEATURE_PROBABILITY
        allows_common_values = attempt >= request.irregular_attempts
        return SamplingGoal(
            traits=traits,
            feature_probability=feature_probability,
            multi_tile=request.is_multi_tile,
            small_channel_probability=_RELAXED_SMALL_CHANNEL_PROBABILITY if is_relaxed else 0,
            uses_common_values=allows_common_values and self._random.random() < COMMON_VALUES_PROBABILITY,
        )

    def _cover_configs(self, given_layers: Collection[Layer], budget: int) -> list[Case]:
        """Return every layer's default config, each other config once or for every given layer, and then the rest."""
        cases = [Case(layer, evaluation) for layer, evaluation in self._accepted.items()]
        variants = [
            Case(layer, evaluation.with_config(config))
            for layer, evaluation in cases
            if _has_output_elements(layer)
            for config in self._list_configs(layer, evaluation)
            if config != evaluation.config
        ]
        self._random.shuffle(variants)
        covered_configs = {repr(case.evaluation.config) for case in cases}
        rejections, optional_variants = {}, []
        for layer, variant in variants:
            config_text = format_config_literal(variant.config)
            if config_text in covered_configs and layer not in given_layers:
                optional_variants.append(Case(layer, variant))
            elif (dispatched := self._dispatch_kernel(layer, variant)).is_valid:
                covered_configs.add(config_text)
                cases.append(Case(layer, dispatched))
            else:
                rejections[config_text] = dispatched.reason
        for config_text, reason in rejections.items():
            if config_text not in covered_configs:
                self.uncovered.append(f"config {config_text} ({reason})")
        for layer, variant in optional_variants:
            if len(cases) >= budget:
                break
            if (dispatched := self._dispatch_kernel(layer, variant)).is_valid:
                cases.append(Case(layer, dispatched))
        return cases

    def _list_configs(self, layer: Layer, evaluation: Evaluation) -> list[Config]:
        try:
            return list_configs(evaluation, self._context.device)
        except Exception as error:
            rejected = evaluation.with_hook_error("configs", error)
            raise make_conformance_error(layer, rejected, str(rejected.reason)) from error

    def _evaluate_layer(self, layer: Layer) -> Evaluation:
        key = self._kernel.key
        if layer.op != key.op:
            return Evaluation(self._kernel, layer, stage="key", reason=f"its operator is {key.op}, got {layer.op}")
        evaluation = _reject_hook_error(layer, check_support(self._kernel, layer, self._context.device))
        return self._dispatch_kernel(layer, evaluation) if evaluation.is_valid else evaluation

    def _dispatch_kernel(self, layer: Layer, evaluation: Evaluation) -> Evaluation:
        return _reject_hook_error(layer, dispatch_kernel(evaluation, layer, self._context))


def estimate_cost(layer: Layer) -> int:
    """Return the number of operations and elements of `layer`, by which cases are ordered and limited."""
    return layer.operation_count + sum(spec.size for spec in layer.operands.values())


def _has_output_elements(layer: Layer) -> bool:
    return any(layer.operands[name].size for name in layer.output_names)


def _get_covered_traits(layer: Layer, evaluation: Evaluation) -> set[Trait]:
    """Return the traits that a run of `layer` exercises. An empty result launches nothing, so it covers no other."""
    if not _has_output_elements(layer):
        return get_required_traits(layer) & {EMPTY}
    traits = get_required_traits(evaluation.kernel_layer)
    if evaluation.kernel_layer != layer:
        traits.add(REORDER)
    return traits


def _reject_hook_error(layer: Layer, evaluation: Evaluation) -> Evaluation:
    """Return `evaluation`, or raise ConformanceError if a hook raised or returned an invalid value."""
    if evaluation.stage == "error":
        raise make_conformance_error(layer, evaluation, str(evaluation.reason))
    return evaluation
