"""LayerSampler: the random choices that the built-in operators' layer generators share."""

from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple, Self, TypeVar

from clselect.core.key import ParamsKey
from clselect.core.quantization import Affine, Calibrated, FixedPoint, Quantization
from clselect.core.shape_options import Options
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.tensor_spec import LAYOUTS, to_layout_order

T = TypeVar("T")

_CHANNEL_COUNTS = (1, 2, 3, 4, 5, 7, 8, 13, 16, 16, 19, 24, 32, 32, 40, 64, 64, 67)
_LARGE_CHANNEL_COUNTS = (136, 141, 192, 256, 272, 275)
_ALIGNED_CHANNEL_COUNTS = (16, 32, 64)
_LARGE_ALIGNED_CHANNEL_COUNTS = (192, 256)
_SPATIAL_RANGES = {1: (5, 40), 2: (3, 14), 3: (2, 7)}
_LARGE_SPATIAL_RANGES = {1: (500, 700), 2: (20, 36), 3: (7, 11)}
_WINDOW_SIZES = (1, 1, 2, 3, 3, 3, 4, 5, 7)
_SMALL_WINDOW_SIZES = (1, 2, 3, 3)


class Trait(NamedTuple):
    """One thing that a key declares or a layer requires, such as ("layout", "NHWC") or ("feature", "stride")."""

    kind: str
    value: str | int

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"


class SamplingGoal(NamedTuple):
    """What kind of layer to generate.

    Attributes:
        traits: The traits that the layer should have.
        feature_probability: The probability of each other trait of the key.
        multi_tile: Whether every axis should span several tiles.
        small_channel_probability: The probability that a multi-tile layer has few channels nevertheless.
        uses_common_values: Whether to use what real models use most: zero points of 0, per-tensor scales, channel
            counts that are multiples of 16 and, unless `traits` names them, unit strides and dilations.
    """

    traits: Collection[Trait] = ()
    feature_probability: float = 0.4
    multi_tile: bool = False
    small_channel_probability: float = 0
    uses_common_values: bool = False


class LayerSampler(Random):
    """A random number generator that chooses among what a key declares, biased towards a goal."""

    def __init__(self, key: ParamsKey, random: Random, goal: SamplingGoal | None = None) -> None:
        super().__init__(random.getrandbits(64))
        self.key, self.goal = key, goal or SamplingGoal()
        self._features = set(key.features)
        if key.dilation:
            self._features.add("dilation")
        if key.reorder:
            self._features.add("reorder")

    @classmethod
    def from_random(cls, key: ParamsKey, random: Random) -> Self:
        """Return `random` if it is a sampler, as it is in `check_kernel`, or else a sampler seeded from it."""
        return random if isinstance(random, cls) else cls(key, random)

    def is_requested(self, feature: str) -> bool:
        """Return whether the goal names `feature`."""
        return Trait("feature", feature) in self.goal.traits

    def sample_feature(self, feature: str, weight: float = 1) -> bool:
        """Return whether to use `feature`. `weight` scales its probability if it is declared but not requested."""
        if self.goal.uses_common_values and feature in ("stride", "dilation"):
            weight = 0
        is_sampled = self.random() < self.goal.feature_probability * weight
        return feature in self._features and (is_sampled or self.is_requested(feature))

    def sample_trait(self, kind: str, values: Collection[T]) -> T:
        """Return one of `values`, preferring those that the goal names for `kind`."""
        requested = [value for value in values if (kind, value) in self.goal.traits]
        return self.choice(sorted(requested or values, key=str))

    def sample_optional_trait(self, kind: str, values: Collection[T]) -> T | None:
        """Return one of `values` if the goal names `kind` or by chance, and otherwise None."""
        is_requested = any(trait.kind == kind for trait in self.goal.traits)
        if values and (is_requested or self.random() < self.goal.feature_probability):
            return self.sample_trait(kind, values)
        return None

    def sample_channel_count(self) -> int:
        """Return a number of channels, which is often no multiple of a vector width."""
        is_large = self.goal.multi_tile and self.random() >= self.goal.small_channel_probability
        if self.goal.uses_common_values:
            return self.choice(_LARGE_ALIGNED_CHANNEL_COUNTS if is_large else _ALIGNED_CHANNEL_COUNTS)
        return self.choice(_LARGE_CHANNEL_COUNTS if is_large else _CHANNEL_COUNTS)

    def sample_per_axis(self, rank: int, values: Sequence[T]) -> tuple[T, ...]:
        """Return one of `values` for each of `rank` axes. Half of the time they are all equal."""
        if self.random() < 0.5:
            return (self.choice(values),) * rank
        return tuple(self.choices(values, k=rank))

    def sample_shape(self) -> list[int]:
        """Return a shape with one channel-sized axis and up to three short ones, in random order."""
        shape = [self.sample_channel_count(), *(self.randint(1, 6) for _ in range(self.randint(0, 3)))]
        if self.sample_feature("empty", 0.05):
            shape.append(0)
        self.shuffle(shape)
        return shape

    def sample_axes(self, rank: int) -> list[int]:
        """Return a non-empty subset of `rank` axes."""
        return self.sample(range(rank), self.randint(1, rank))

    def sample_variant(self, default: str | None, features: Collection[str]) -> str:
        """Return `default`, or one of the mutually exclusive `features` that the key declares."""
        variants = self._features.intersection(features)
        if default is not None:
            variants.add(default)
        return self.sample_trait("feature", variants)

    def sample_type_options(self) -> Options:
        """Return the options `dtype`, `out_dtype`, `precision` and `residual`."""
        allows_fast = self.random() < self.goal.feature_probability / 2
        return {
            "dtype": self.sample_trait("type", self.key.dtypes),
            "out_dtype": self.sample_optional_trait("output type", self.key.out_dtypes or ()),
            "precision": "fast" if allows_fast else self.key.precision,
            "residual": self.sample_feature("residual"),
        }

    def sample_weighted_type_options(self) -> Options:
        """Return `sample_type_options`, with `weight_dtype` and a `quant` of unit scales for an integer type."""
        options = self.sample_type_options()
        dtype = options["dtype"]
        if not DTYPES[dtype].is_float:
            options["weight_dtype"] = self.sample_trait("weight type", self.key.weight_dtypes or {dtype})
            options["quant"] = self._sample_quantization(dtype, options["out_dtype"])
        return options

    def sample_window_options(
        self, channel_count: int, *, global_probability: float = 0, allows_empty_windows: bool = False
    ) -> Options:
        """Return the options of a Windowed layer.

        Args:
            channel_count: The number of input channels.
            global_probability: The probability that the window covers the whole input.
            allows_empty_windows: Whether the padding may be as wide as the window.
        """
        rank, is_multi_tile = self.sample_trait("rank", self.key.ranks), self.goal.multi_tile
        size_range = (_LARGE_SPATIAL_RANGES if is_multi_tile else _SPATIAL_RANGES)[rank]
        spatial = [self.randint(*size_range) for _ in range(rank)]
        spatial[-1] += -spatial[-1] % self.choice((1, 1, 4, 8))
        window = self.sample_per_axis(rank, _SMALL_WINDOW_SIZES if rank == 3 or is_multi_tile else _WINDOW_SIZES)
        if self.random() < global_probability:
            window = tuple(spatial)
        options: Options = self._sample_layout_options() | {"window": window, "stride": 1}
        if self.sample_feature("stride"):
            options["stride"] = self.sample_per_axis(rank, (1, 2, 2, 3))
        if self.sample_feature("dilation"):
            options["dilation"] = self.sample_per_axis(rank, (1, 2, 3))
        if self.sample_feature("padding", 1.5):
            margin = 0 if allows_empty_windows else 1
            asymmetric = [(self.randint(0, size - margin), self.randint(0, size // 2)) for size in window]
            options["padding"] = self.choice(["same", asymmetric])
        options["input"] = to_layout_order((self._sample_batch(), channel_count, *spatial), options["layout"])
        return options

    def _sample_batch(self) -> int:
        if self.sample_feature("empty", 0.05):
            return 0
        return self.randint(2, 3) if self.sample_feature("batch", 10 if self.goal.multi_tile else 1) else 1

    def _sample_layout_options(self) -> Options:
        layout = self.sample_trait("layout", self.key.layouts)
        out_layout = self.sample_optional_trait("output layout", self.key.out_layouts or ()) or layout
        needs_reorder = self.sample_feature("reorder", 0.3)
        other_layouts = sorted(set(LAYOUTS) - set(self.key.layouts))
        if needs_reorder and other_layouts:
            layout = out_layout = self.choice(other_layouts)
        if self.sample_feature("images", 0.3) or (needs_reorder and not other_layouts):
            storage, out_storage = self.choices(("texture", "image_buffer"), k=2)
            return {"layout": "NCHW4c", "out_layout": "NCHW4c", "storage": storage, "out_storage": out_storage}
        return {"layout": layout, "out_layout": out_layout}

    def _sample_quantization(self, dtype: str, out_dtype: str | None) -> Quantization | None:
        scheme = self.sample_trait("quantization", self.key.quantization) if self.key.quantization else None
        if scheme == "fixed_point":
            return FixedPoint(self.randint(1, DTYPES[dtype].bits - 1))
        if out_dtype == "int32" and self.random() < 0.7:
            return self.choice([None, Affine()]) if scheme == "affine" else None
        if scheme == "calibrated":
            return Calibrated(x_factor=1, w_factor=1, y_factor=1)
        if scheme == "affine":
            rounding = "gemmlowp" if self.sample_feature("gemmlowp") else "even"
            return Affine(x_scale=1, w_scale=1, y_scale=1, rounding=rounding)
        return None
