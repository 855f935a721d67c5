"""BuildInfo: what the compiler reports about one launch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BuildInfo:
    """The compiler's output and the resource use of one launch. `Plan.get_build_info` returns these.

    Attributes:
        entry: The name of the kernel function.
        log: The build log, with warnings.
        binary: The program in the driver's format, which is PTX text on NVIDIA's driver.
        private_bytes: The private memory of each work-item, as the driver reports it.
        local_bytes: The local memory of each work-group.
        max_work_group_size: The largest work-group that the driver allows for this kernel.
    """

    entry: str
    log: str
    binary: bytes = field(repr=False)
    private_bytes: int
    local_bytes: int
    max_work_group_size: int
