"""The operands of a weight gradient as strided views, and the launches around a kernel's own. See problem.h."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import gcd
from pathlib import Path
from typing import Self

import clselect as cs

from ..common.keys import get_output_args
from ..common.vectors import get_accumulator_dtype
from ..implicit_gemm.split_k import MIN_SCRATCH_BUDGET_BYTES

OPERATOR = "conv_backward_weights"
_REDUCTION_GROUP_SIZE = 256
_MAX_SLICES = 16
_MIN_SPLITS_PER_SLICE = 4
_WORK_ITEMS_PER_MULTIPROCESSOR = 1024
_LOADS_IN_FLIGHT = 8
_CPU_REDUCTION_RUN = 4096


@dataclass(frozen=True)
class GradientProblem:
    """A weight gradient, with the copies of its operands that a kernel has requested.

    Attributes:
        layer: The layer.
        views: For "x" and "grad_y", a view with the axes (batch, depth, height, width, groups, channels).
        staging_launches: For each operand that is read from a copy, the launch that writes the buffer "staged_<name>".
    """

    layer: cs.ConvBackwardWeights
    views: Mapping[str, cs.TensorSpec]
    staging_launches: Mapping[str, cs.Launch] = field(default_factory=dict)

    @classmethod
    def from_layer(cls, layer: cs.ConvBackwardWeights) -> Self:
        """Return the problem that reads both operands in place."""
        views = {}
        for name in ("x", "grad_y"):
            spec = layer.operands[name]
            batch, channel_count, *spatial = spec.logical_shape
            batch_pitch, channel_pitch, *spatial_pitches = spec.logical_strides
            group_channels = channel_count // layer.groups
            shape = (batch, *cs.pad_to_three_axes(spatial, 1), layer.groups, group_channels)
            pixel_pitches = (batch_pitch, *cs.pad_to_three_axes(spatial_pitches, 0))
            views[name] = spec.strided(shape, (*pixel_pitches, group_channels * channel_pitch, channel_pitch))
        return cls(layer, views)

    @property
    def sum_bytes(self) -> int:
        """The size of an accumulator."""
        return get_accumulator_dtype(self.layer).itemsize

    @property
    def free_scratch_bytes(self) -> int:
        """The scratch budget that the staged operands leave. It is negative if they exceed it."""
        operand_bytes = sum(spec.size * spec.itemsize for spec in self.layer.operands.values())
        staged_bytes = sum(self.views[name].nbytes for name in self.staging_launches)
        return max(MIN_SCRATCH_BUDGET_BYTES, operand_bytes) - staged_bytes

    @property
    def max_partial_count(self) -> int:
        """The number of splits whose partial sums fit in the scratch budget. It may be 0."""
        return max(self.free_scratch_bytes // (self.sum_bytes * self.layer.operands["y"].size), 0)

    @property
    def pixel_map(self) -> tuple[int, ...]:
        """The map from a pixel to its offset in grad_y."""
        view = self.views["grad_y"]
        return cs.make_index_map(view.shape[:4], view.strides[:4])

    @property
    def aligned_pixel_lanes(self) -> int:
        """The width of the widest aligned vector of contiguous pixels in grad_y."""
        view = self.views["grad_y"]
        segment, pixel_pitch, *outer_map = self.pixel_map
        if pixel_pitch != 1:
            return 1
        pitches = (*outer_map[1::2], view.strides[-1], segment or self.layer.reduction_length)
        return gcd(max(view.alignment // view.itemsize, 1), *pitches)

    def merge_groups(self, factor: int) -> Self:
        """Return the problem with every `factor` consecutive groups viewed as one. Call it before `stage_operand`."""
        views = {}
        for name, view in self.views.items():
            *pixel_shape, group_count, channel_count = view.shape
            *pixel_pitches, group_pitch, channel_pitch = view.strides
            shape = (*pixel_shape, group_count // factor, channel_count * factor)
            views[name] = view.strided(shape, (*pixel_pitches, group_pitch * factor, channel_pitch))
        return replace(self, views=views)

    def stage_operand(self, name: str, device: cs.DeviceInfo, channel_multiple: int = 1) -> Self:
        """Return the problem on a channels-last copy of `name`, with each group padded to `channel_multiple`."""
        source = self.views[name]
        target = cs.TensorSpec((*source.shape[:-1], cs.round_up(source.shape[-1], channel_multiple)), source.dtype)
        launch = cs.copy_launch(name, source, f"staged_{name}", target, device)
        return replace(
            self, views={**self.views, name: target}, staging_launches={**self.staging_launches, name: launch}
        )

    def create_dispatch_data(
        self, launch: cs.Launch, device: cs.DeviceInfo, split_count: int, has_partial_sums: bool = False
    ) -> cs.DispatchData:
        """Return the staging, then `launch` with the arguments and constants of problem.h, then the reduction.

        Args:
            launch: The kernel's own launch, without arguments.
            device: The device.
            split_count: The split-K factor.
            has_partial_sums: Whether the sums pass through the reduction even if `split_count` is 1.
        """
        has_partial_sums = has_partial_sums or split_count > 1
        buffers = {
            f"staged_{name}": cs.Buffer(self.views[name].extent, self.layer.dtype) for name in self.staging_launches
        }
        inputs = (f"staged_{name}" if name in self.staging_launches else name for name in self.views)
        outputs = ("partial",) if has_partial_sums else get_output_args(self.layer)
        defines = self._get_view_defines() | {"SPLIT_COUNT": split_count, "HAS_PARTIAL_SUMS": has_partial_sums}
        launch = replace(launch, args=(*cs.with_offsets(*inputs), *outputs), defines={**defines, **launch.defines})
        launches = [*self.staging_launches.values(), launch]
        if has_partial_sums:
            buffers["partial"] = cs.Buffer(
                split_count * self.layer.operands["y"].size, get_accumulator_dtype(self.layer).name
            )
            launches.append(self._create_reduction_launch(device, split_count))
        return cs.DispatchData(launches=launches, buffers=buffers)

    def _get_view_defines(self) -> cs.Defines:
        segment, pixel_pitch, *_ = self.pixel_map
        defines: cs.Defines = {
            "GRAD_Y_PIXEL_MAP": self.pixel_map,
            "GRAD_Y_SEGMENT": segment or self.layer.reduction_length,
            "GRAD_Y_PIXEL_PITCH": pixel_pitch,
        }
        suffixes = ("PITCH_N", "PITCH_D", "PITCH_H", "PITCH_W", "GROUP_PITCH", "PITCH_C")
        for name, view in self.views.items():
            defines |= {f"{name.upper()}_{suffix}": pitch for suffix, pitch in zip(suffixes, view.strides, strict=True)}
        return defines

    def _create_reduction_launch(self, device: cs.DeviceInfo, split_count: int) -> cs.Launch:
        result_count = self.layer.operands["y"].size
        if device.is_cpu:
            group_size, slice_count, item_run = 1, 1, _CPU_REDUCTION_RUN
        else:
            group_size = cs.round_down_to_power_of_two(min(_REDUCTION_GROUP_SIZE, device.work_group_limit))
            resident_items = _WORK_ITEMS_PER_MULTIPROCESSOR * device.compute_units
            useful_slices = min(cs.ceil_div(resident_items, result_count), split_count // _MIN_SPLITS_PER_SLICE)
            slice_count = cs.round_down_to_power_of_two(max(min(useful_slices, _MAX_SLICES, group_size), 1))
            item_run = max(min(_LOADS_IN_FLIGHT // split_count, result_count // resident_items), 1)
        return cs.Launch(
            source=Path(__file__).with_name("reduce.cl"),
            entry="reduce_weight_gradient",
            args=("partial", *get_output_args(self.layer)),
            global_size=(cs.ceil_div(result_count, item_run * group_size // slice_count) * group_size,),
            local_size=(group_size,),
            defines={"GROUP_SIZE": group_size, "SLICES": slice_count, "ITEM_RUN": item_run, "SPLIT_COUNT": split_count},
            local_memory=group_size * self.sum_bytes if slice_count > 1 else 0,
        )
