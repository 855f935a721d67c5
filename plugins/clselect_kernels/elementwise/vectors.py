"""The plugin for vectors.cl, which is also the reference kernel with one lane."""

from collections.abc import Iterable
from pathlib import Path

import clselect as cs

from .tiling import TABLE, Tiling, merge_axes, select_tiling

_TABLE_ALIGNMENT_LANES = 16
_FEATURES = {"views", "post_ops", *cs.Elementwise.operator_features}


class ElementwiseKernel:
    """The kernel `elementwise.vectors`, or `elementwise.reference`."""

    def __init__(self, is_reference: bool) -> None:
        self.name = "elementwise.reference" if is_reference else "elementwise.vectors"
        self._is_reference = is_reference

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        dtypes = set(cs.DTYPES)
        features = _FEATURES | {"large", "empty"} if self._is_reference else _FEATURES
        return cs.ParamsKey(
            "elementwise", dtypes=dtypes, out_dtypes=dtypes, features=features, activations=cs.ACTIVATIONS
        )

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY if self._is_reference else 4

    @cs.hookimpl
    def dispatch_data(self, layer: cs.Elementwise, device: cs.DeviceInfo) -> cs.DispatchData:
        tiling = Tiling(merge_axes(layer), lanes=1) if self._is_reference else select_tiling(layer, device)
        inputs = layer.get_operand_names("input")
        transposed_inputs = [name for name in inputs if tiling.get_access(name) == "TRANSPOSED"]
        _, row_count, middle_count, column_count = tiling.counts
        defines: cs.Defines = {
            "LANES": tiling.lanes,
            "ROWS": tiling.rows,
            "COLUMN_COUNT": column_count,
            "MIDDLE_COUNT": middle_count,
            "ROW_COUNT": row_count,
            "ITEM_COLUMNS": tiling.item_columns,
            "BLOCK_COLUMNS": tiling.block[0],
            "BLOCK_ROWS": tiling.block[1],
            "OVERLAPS_LAST_TILES": tiling.overlaps_last_tiles,
            "FOR_EACH_INPUT(macro)": _format_macro_calls(inputs),
            "FOR_EACH_TRANSPOSED_INPUT(macro)": _format_macro_calls(transposed_inputs),
            **_make_access_defines(tiling, TABLE, _TABLE_ALIGNMENT_LANES),
        }
        for name, spec in layer.operands.items():
            defines |= _make_access_defines(tiling, name, spec.alignment // spec.itemsize)
        launch = cs.launch_items(
            tiling.item_count,
            device,
            source=Path(__file__).with_suffix(".cl"),
            entry="elementwise",
            args=(*cs.with_offsets(*inputs, "y"), "epilogue"),
            defines=defines,
        )
        return cs.DispatchData(launches=[launch])


def _format_macro_calls(names: Iterable[str]) -> str:
    return " ".join(f"macro({name.upper()}, {name})" for name in names)


def _make_access_defines(tiling: Tiling, name: str, base_lanes: int) -> cs.Defines:
    prefix, pitches = name.upper(), [axis.pitches[name] for axis in tiling.axes]
    return {
        f"{prefix}_ACCESS": tiling.get_access(name),
        f"{prefix}_OFFSETS": cs.make_index_map([axis.size for axis in tiling.axes], pitches),
        f"{prefix}_STEP": pitches[-1],
        f"{prefix}_LANES": tiling.get_aligned_lanes(name, base_lanes),
    }
