"""The custom operators and the converted modules, against PyTorch's own."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import clselect.torch
from clselect.torch import convert_module, operators
from helpers import Pointwise, run_python

OPTIONS = ([2], [1, 1], [3], 1, "exact", None)


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def generate_operand(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_gradients(expected_module, x, **keywords):
    results = []
    for module in (convert_module(copy.deepcopy(expected_module)), expected_module):
        y = module(x.requires_grad_(), **keywords)
        grad_y = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        results.append((y, *torch.autograd.grad(y, (x, *module.parameters()), grad_y)))
    assert_close(*results, atol=1e-4, rtol=1e-4)


class ScaledConv(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def test_importing_clselect_does_not_import_torch():
    assert run_python("import sys, clselect; print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    ("name", "shapes", "arguments"),
    [
        ("conv", [(1, 2, 8), (3, 2, 2), (3,)], []),
        ("conv_transpose", [(1, 3, 4), (3, 2, 2)], [None, [0]]),
        ("conv_backward_weights", [(1, 2, 8), (1, 3, 4)], [[2]]),
    ],
)
def test_operator_passes_opcheck_and_gradcheck(name, shapes, arguments):
    operator, tensors = getattr(torch.ops.clselect, name).default, [generate_operand(*shape) for shape in shapes]
    torch.library.opcheck(operator, (*tensors, *arguments, *OPTIONS))
    assert torch.autograd.gradcheck(lambda *inputs: operator(*inputs, *arguments, *OPTIONS), tensors)
    assert torch.autograd.gradgradcheck(
        lambda *inputs: operator(*inputs, *arguments, *OPTIONS), tensors, fast_mode=True
    )


@pytest.mark.parametrize(
    ("seed", "rank", "padding_mode", "padding", "batch"),
    [
        (0, 2, "zeros", "same", ()),
        (1, 2, "reflect", 2, (2,)),
        (2, 1, "circular", "same", (2,)),
        (3, 3, "replicate", 1, ()),
        (4, 1, "zeros", "valid", (0,)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_converted_conv_matches_pytorch_on_random_layer(seed, rank, padding_mode, padding, batch):
    rng = random.Random(seed)
    groups, window = rng.randint(1, 2), [rng.randint(2, 4) for _ in range(rank)]
    stride, dilation = 1 if padding == "same" else rng.randint(2, 3), rng.randint(1, 2)
    module = getattr(nn, f"Conv{rank}d")(4, 6, window, stride, padding, dilation, groups, padding_mode=padding_mode)
    assert_same_gradients(module, torch.randn(*batch, 4, *[8] * rank))


def test_converted_conv_transpose_takes_output_size():
    module = nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, groups=2)
    x = torch.randn(2, 4, 3, 4).contiguous(memory_format=torch.channels_last)
    assert_same_gradients(module, x, output_size=(6, 7))


def test_converted_conv_transpose_takes_unbatched_input_and_output_padding_above_stride():
    assert_same_gradients(nn.ConvTranspose1d(2, 3, 2, output_padding=2, dilation=3), torch.randn(2, 5))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_conv_uses_tensors_in_place_and_keeps_memory_format(memory_format, monkeypatch):
    addresses, run_conv = [], operators.run_conv

    def record_addresses(x, *operands, out, **options):
        addresses.extend(array.ctypes.data for array in (x, out) if array.flags.c_contiguous)
        run_conv(x, *operands, out=out, **options)

    monkeypatch.setattr(operators, "run_conv", record_addresses)
    x, w = torch.randn(2, 5, 4, 6).contiguous(memory_format=memory_format), torch.randn(3, 5, 1, 1)
    y = clselect.torch.conv(x, w)
    assert addresses == [x.data_ptr(), y.data_ptr()]
    assert_close(y, functional.conv2d(x, w), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_converted_conv_follows_autocast(dtype):
    x, expected_module, results = torch.randn(2, 5, 4, 6), nn.Conv2d(5, 3, 1), []
    for module in (convert_module(copy.deepcopy(expected_module)), expected_module):
        with torch.autocast("cpu", dtype):
            y = module(x)
        results.append((y, *torch.autograd.grad(y.sum(), module.weight)))
    assert_close(*results, atol=2e-2, rtol=2e-2)


def test_torch_compile_traces_converted_module_without_graph_break():
    module, x = nn.Sequential(nn.Conv2d(5, 3, 1, bias=False)), torch.randn(2, 5, 4, 6)
    converted = convert_module(copy.deepcopy(module))
    for each in (module, torch.compile(converted, fullgraph=True, dynamic=True, backend="aot_eager")):
        each(x).square().sum().backward()
    assert_close(converted[0].weight.grad, module[0].weight.grad)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (torch.empty(1, 2, 4, device="meta"), {}, ValueError, r"x must be a CPU tensor, got one on meta.*\.cpu\(\)"),
        (np.ones((1, 2, 4)), {}, TypeError, "x must be a torch.Tensor"),
        (torch.ones(1, 2, 4).double(), {}, TypeError, "w must have the type of x"),
        (torch.ones(1, 2, 2), {}, ValueError, "spatial sizes must be positive"),
        (torch.ones(1, 2, 4), {"stride": 0}, ValueError, "stride must be"),
        (torch.ones(1, 2, 4), {"stride": 2, "padding": "same"}, ValueError, "'same' with stride 1"),
    ],
)
def test_conv_rejects_invalid_argument(x, options, error, message):
    with pytest.raises(error, match=message):
        clselect.torch.conv(x, torch.ones(1, 2, 3), **options)


def test_conv_rejects_forward_mode_differentiation():
    x, w = torch.ones(1, 2, 4), torch.ones(1, 2, 3)
    with pytest.raises(NotImplementedError, match="x has a tangent"):
        torch.func.jvp(lambda x: clselect.torch.conv(x, w), (x,), (x,))


def test_convert_module_preserves_state_hooks_sharing_and_parametrizations():
    shared = parametrizations.weight_norm(nn.Conv2d(5, 5, 1, bias=False))
    shared.register_forward_hook(lambda module, inputs, y: y + 1)
    model, x = nn.Sequential(shared, shared), torch.randn(2, 5, 4, 6)
    state, expected = model.state_dict(keep_vars=True), model(x)
    assert convert_module(model) is model
    assert model[0] is model[1] is shared
    assert all(model.state_dict(keep_vars=True)[name] is tensor for name, tensor in state.items())
    assert list(model.state_dict()) == list(state)
    assert_close(copy.deepcopy(model)(x), expected)
    parametrize.remove_parametrizations(shared, "weight")
    assert type(shared) is clselect.torch.modules.Conv2d
    assert_close(model(x), expected)


@pytest.mark.parametrize("module_type", [nn.Conv2d, ScaledConv, nn.LazyConv2d])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_copy_of_converted_module_runs_registered_kernel(module_type, duplicate, register_kernels):
    register_kernels(Pointwise(source=Pointwise().source.replace("sum = 0", "sum = 100")))
    channels = (3,) if module_type is nn.LazyConv2d else (5, 3)
    module = duplicate(convert_module(module_type(*channels, 1, bias=False)))
    x, expected = torch.zeros(2, 5, 4, 6), torch.full((2, 3, 4, 6), 200.0 if module_type is ScaledConv else 100.0)
    assert_close([module(x), module(x)], [expected, expected])


def test_converted_module_reads_weights_that_changed_without_version_increment():
    module, x = convert_module(nn.Conv2d(5, 3, 1, bias=False)).eval(), torch.randn(2, 5, 4, 6)
    with torch.no_grad():
        module(x)
        module.weight.detach().numpy()[1, 2] = 7
        assert_close(module(x), functional.conv2d(x, module.weight))
