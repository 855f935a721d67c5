"""The plugin class of the reduction kernels."""

from collections.abc import Collection

import clselect as cs

from .launches import make_dispatch_data
from .problem import Problem, ReductionLayer
from .tiling import list_work_item_counts, make_reference_tiling, make_tiling


class ReductionKernel:
    """A kernel for Reduce, Normalization or Softmax. A config is the number of work-items that share one reduction.

    The reference kernel runs the same source with one lane and one work-item for each reduction.
    """

    def __init__(self, name: str, key: cs.ParamsKey, is_reference: bool) -> None:
        self.name = name
        self._key = key
        self._is_reference = is_reference

    @cs.hookimpl
    def supported_key(self) -> cs.ParamsKey:
        return self._key

    @cs.hookimpl
    def priority(self) -> float:
        return cs.REFERENCE_PRIORITY if self._is_reference else 4

    @cs.hookimpl
    def configs(self, layer: ReductionLayer, device: cs.DeviceInfo) -> list[int]:
        return [1] if self._is_reference else list_work_item_counts(Problem.from_layer(layer), device)

    @cs.hookimpl
    def dispatch_data(self, layer: ReductionLayer, device: cs.DeviceInfo, config: int) -> cs.DispatchData:
        problem = Problem.from_layer(layer)
        tiling = make_reference_tiling(problem, device) if self._is_reference else make_tiling(problem, device, config)
        return make_dispatch_data(tiling, device)


def make_kernels(
    op: str, name: str, dtypes: Collection[str], *, features: Collection[str], activations: Collection[str] = ()
) -> list[ReductionKernel]:
    """Return the kernels `<op>.reference` and `<op>.<name>`. The first also takes large and empty tensors."""

    def make_key(*extra_features: str) -> cs.ParamsKey:
        key_features = {"views", *features, *extra_features}
        return cs.ParamsKey(op, dtypes=dtypes, out_dtypes=dtypes, features=key_features, activations=activations)

    return [
        ReductionKernel(f"{op}.reference", make_key("large", "empty"), is_reference=True),
        ReductionKernel(f"{op}.{name}", make_key(), is_reference=False),
    ]
