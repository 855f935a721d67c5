"""Architectures that are built from torch.nn alone. A small `width` makes each one cheap enough for the tests."""

import torch
from torch import nn
from torch.nn import functional


def _make_conv_block(
    in_channels: int, out_channels: int, window: int = 3, stride: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, window, stride, window // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), activation())


class Residual(nn.Sequential):
    """A sequence of layers whose input is added to its output."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class UNet(nn.Module):
    """U-Net, which upsamples by transposed convolution or by bilinear interpolation."""

    def __init__(self, is_bilinear: bool, width: int = 32, level_count: int = 4) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(level_count)]
        self.encoders = nn.ModuleList(map(self._make_stage, [3, *widths], widths))
        self.upsamplers, self.decoders = nn.ModuleList(), nn.ModuleList()
        for channels in reversed(widths[:-1]):
            if is_bilinear:
                self.upsamplers.append(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True))
            else:
                self.upsamplers.append(nn.ConvTranspose2d(2 * channels, channels, 2, stride=2))
            self.decoders.append(self._make_stage((3 if is_bilinear else 2) * channels, channels))
        self.head = nn.Conv2d(width, 2, 1)

    @staticmethod
    def _make_stage(in_channels: int, out_channels: int) -> nn.Sequential:
        return nn.Sequential(
            _make_conv_block(in_channels, out_channels, activation=nn.ReLU),
            _make_conv_block(out_channels, out_channels, activation=nn.ReLU),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = self.encoders[0](x), []
        for encoder in self.encoders[1:]:
            skips.append(x)
            x = encoder(functional.max_pool2d(x, 2))
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x, skip = upsampler(x), skips.pop()
            # Pooling rounds an odd size down, so the upsampled image can be smaller than the skip connection.
            x = functional.pad(x, [0, skip.size(3) - x.size(3), 0, skip.size(2) - x.size(2)])
            x = decoder(torch.cat([skip, x], 1))
        return self.head(x)


class CrossStageBlock(nn.Module):
    """YOLOv8's C2f block: bottlenecks on half of the channels, with every intermediate result concatenated."""

    def __init__(self, in_channels: int, out_channels: int, depth: int = 1, has_shortcut: bool = False) -> None:
        super().__init__()
        half, container = out_channels // 2, Residual if has_shortcut else nn.Sequential
        self.split = _make_conv_block(in_channels, out_channels, 1)
        self.bottlenecks = nn.ModuleList(
            container(_make_conv_block(half, half), _make_conv_block(half, half)) for _ in range(depth)
        )
        self.merge = _make_conv_block((2 + depth) * half, out_channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            parts.append(bottleneck(parts[-1]))
        return self.merge(torch.cat(parts, 1))


class PyramidPooling(nn.Module):
    """YOLOv8's SPPF block: three successive 5x5 max pools, concatenated with their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _make_conv_block(channels, channels // 2, 1)
        self.merge = _make_conv_block(2 * channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.merge(torch.cat(parts, 1))


class DetectionHead(nn.Module):
    """An anchor-free head. It returns the boxes in pixels and the class probabilities of every grid position."""

    _BIN_COUNT = 16
    _STRIDES = (8, 16, 32)

    def __init__(self, widths: list[int], class_count: int = 80) -> None:
        super().__init__()
        self.box_branches = nn.ModuleList(self._make_branch(width, 4 * self._BIN_COUNT) for width in widths)
        self.class_branches = nn.ModuleList(self._make_branch(width, class_count) for width in widths)
        self.register_buffer("bins", torch.arange(self._BIN_COUNT, dtype=torch.float32).view(1, -1, 1, 1))

    @staticmethod
    def _make_branch(in_channels: int, channels: int) -> nn.Sequential:
        blocks = _make_conv_block(in_channels, channels), _make_conv_block(channels, channels)
        return nn.Sequential(*blocks, nn.Conv2d(channels, channels, 1))

    def forward(self, features: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        logits, centers, strides = [], [], []
        for x, box, classes, stride in zip(
            features, self.box_branches, self.class_branches, self._STRIDES, strict=True
        ):
            logits.append(torch.cat([box(x), classes(x)], 1).flatten(2))
            rows, columns = torch.meshgrid(torch.arange(x.size(2)), torch.arange(x.size(3)), indexing="ij")
            centers.append(torch.stack([columns, rows]).flatten(1) + 0.5)
            strides.append(torch.full_like(centers[-1][:1], stride))
        joined, center = torch.cat(logits, 2), torch.cat(centers, 1)
        box_logits, class_logits = joined.split([4 * self._BIN_COUNT, joined.size(1) - 4 * self._BIN_COUNT], 1)
        distributions = box_logits.view(joined.size(0), 4, self._BIN_COUNT, -1).transpose(1, 2).softmax(1)
        to_top_left, to_bottom_right = functional.conv2d(distributions, self.bins).flatten(1, 2).chunk(2, 1)
        top_left, bottom_right = center - to_top_left, center + to_bottom_right
        boxes = torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], 1)
        return boxes * torch.cat(strides, 1), class_logits.sigmoid()


class Detector(nn.Module):
    """A detector with the structure of YOLOv8, whose nano size has `width` 16."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stem = _make_conv_block(3, width, stride=2)
        self.stages = nn.ModuleList()
        for depth in (1, 2, 2, 1):
            downsample = _make_conv_block(width, 2 * width, stride=2)
            width *= 2
            self.stages.append(nn.Sequential(downsample, CrossStageBlock(width, width, depth, has_shortcut=True)))
        fine, middle, coarse = width // 4, width // 2, width
        self.pooling = PyramidPooling(coarse)
        self.top_down = nn.ModuleList([CrossStageBlock(coarse + middle, middle), CrossStageBlock(middle + fine, fine)])
        self.downsamplers = nn.ModuleList(_make_conv_block(size, size, stride=2) for size in (fine, middle))
        self.bottom_up = nn.ModuleList(
            [CrossStageBlock(fine + middle, middle), CrossStageBlock(middle + coarse, coarse)]
        )
        self.head = DetectionHead([fine, middle, coarse])

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        fine = self.stages[1](self.stages[0](self.stem(x)))
        middle = self.stages[2](fine)
        coarse = self.pooling(self.stages[3](middle))
        middle = self.top_down[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.top_down[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.bottom_up[0](torch.cat([self.downsamplers[0](fine), middle], 1))
        coarse = self.bottom_up[1](torch.cat([self.downsamplers[1](middle), coarse], 1))
        return self.head([fine, middle, coarse])


def build_espcn(width: int = 64, scale: int = 3) -> nn.Module:
    """Return the sub-pixel super-resolution network for one channel."""
    return nn.Sequential(
        nn.Conv2d(1, width, 5, padding=2),
        nn.Tanh(),
        nn.Conv2d(width, width // 2, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(width // 2, scale**2, 3, padding=1),
        nn.PixelShuffle(scale),
    )


def build_style_transfer(width: int = 32, residual_count: int = 5) -> nn.Module:
    """Return a feed-forward style-transfer network, with reflection padding and instance normalization."""

    def make_block(in_channels: int, out_channels: int, window: int = 3, stride: int = 1) -> nn.Sequential:
        return nn.Sequential(
            nn.ReflectionPad2d(window // 2),
            nn.Conv2d(in_channels, out_channels, window, stride),
            nn.InstanceNorm2d(out_channels, affine=True),
            nn.ReLU(),
        )

    inner = 4 * width
    return nn.Sequential(
        make_block(3, width, 9),
        make_block(width, 2 * width, stride=2),
        make_block(2 * width, inner, stride=2),
        *(Residual(make_block(inner, inner), make_block(inner, inner)[:-1]) for _ in range(residual_count)),
        nn.Upsample(scale_factor=2),
        make_block(inner, 2 * width),
        nn.Upsample(scale_factor=2),
        make_block(2 * width, width),
        make_block(width, 3, 9)[:2],
    )


class SpatialAttention(nn.Module):
    """Single-head self-attention over the pixels of an image, with a residual connection."""

    def __init__(self, channels: int, group_count: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(group_count, channels, eps=1e-6)
        self.project_in, self.project_out = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        query, key, value = self.project_in(tokens).unsqueeze(1).chunk(3, -1)
        attended = functional.scaled_dot_product_attention(query, key, value).squeeze(1)
        return x + self.project_out(attended).transpose(1, 2).reshape(x.shape)


def build_vae_decoder(width: int = 64, level_count: int = 3, group_count: int = 32) -> nn.Module:
    """Return the decoder of a latent diffusion model's autoencoder, with group normalization and attention."""

    def make_block(in_channels: int, out_channels: int) -> nn.Sequential:
        norm = nn.GroupNorm(group_count, in_channels, eps=1e-6)
        return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(in_channels, out_channels, 3, padding=1))

    def make_residual(channels: int) -> nn.Module:
        return Residual(make_block(channels, channels), make_block(channels, channels))

    channels = width * 2 ** (level_count - 1)
    layers = [nn.Conv2d(4, channels, 3, padding=1), make_residual(channels), SpatialAttention(channels, group_count)]
    while channels > width:
        upsample = nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels // 2, 3, padding=1)
        layers += [make_residual(channels), *upsample]
        channels //= 2
    return nn.Sequential(*layers, make_residual(width), make_block(width, 3))
