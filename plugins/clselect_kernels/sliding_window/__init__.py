"""Output blocking for depthwise convolution and pooling, whose window slides over each channel separately."""

from .blocking import MAX_SEGMENT_TAPS, BlockConfig, get_aligned_channel_lanes
from .candidates import rank_block_configs
from .launch import make_launch

__all__ = ["MAX_SEGMENT_TAPS", "BlockConfig", "get_aligned_channel_lanes", "make_launch", "rank_block_configs"]
