"""The `torch.compile` backend. A FallbackWarning is an error unless a test expects it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from clselect.torch import FallbackWarning, convert_module
from clselect.torch.probe import probe_graph
from helpers import Pointwise

pytestmark = pytest.mark.filterwarnings("error::clselect.torch.FallbackWarning")


@pytest.fixture(autouse=True)
def reset_torch_state():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_backend_follows_weight_changes_and_module_instances():
    model = nn.Sequential(nn.Conv2d(5, 3, 1), nn.BatchNorm2d(3), nn.Dropout(), nn.ReLU()).eval()
    other, x = copy.deepcopy(model), torch.randn(2, 5, 4, 6)
    compiled = torch.compile(model, backend="clselect", fullgraph=True)
    assert_close(compiled(x), model(x))
    model[0].weight.data[0, 0] = 3
    assert_close(compiled(x), model(x))
    model[1].running_mean.numpy()[1] = -2
    assert_close(compiled(x), model(x))
    model[0].bias = nn.Parameter(torch.ones(3))
    assert_close(compiled(x), model(x))
    assert_close(torch.compile(other, backend="clselect", fullgraph=True)(x), other(x))


def test_backend_runs_third_party_kernel_in_converted_model(register_kernels):
    # The offset identifies the kernel, and is within the tolerance of the first call's verification.
    source = Pointwise().source.replace("sum = 0", "sum = 0.25f")
    register_kernels(Pointwise(source=source))
    model, x = nn.Conv2d(5, 3, 1, bias=False), 1000 * torch.ones(2, 5, 4, 6)
    model.weight.fill_(1)
    with torch.inference_mode():
        y = torch.compile(convert_module(model), backend="clselect", options={"freeze": True})(x)
    assert y.unique().tolist() == [5000.25]


def test_backend_leaves_graph_to_pytorch_if_first_result_differs(register_kernels):
    register_kernels(Pointwise(source=Pointwise().source.replace("sum = 0", "sum = 100")))
    model, x = nn.Conv2d(5, 3, 1, bias=False), torch.randn(2, 5, 4, 6)
    with pytest.warns(FallbackWarning, match="differs from PyTorch's"):
        assert_close(torch.compile(model, backend="clselect")(x), model(x))


def test_probe_graph_distinguishes_mutated_inputs_from_released_temporaries():
    def mutate_first_input(*tensors):
        temporaries = [(tensor + 1).relu_() for tensor in tensors]
        return [tensors[0].data.add_(sum(temporaries))]

    assert probe_graph(mutate_first_input, [torch.ones(2) for _ in range(50)]).mutated_indices == [0]


def test_backend_handles_dynamic_shapes_scalars_mutation_and_aliases():
    def update(x, scale, count):
        x.mul_(scale)
        y = x.t() + count
        return y, y[1:], x[1], x.shape[0] * count

    compiled = torch.compile(update, backend="clselect", dynamic=True, fullgraph=True)
    for row_count, scale, count in [(3, 0.5, 2), (5, 1.5, 7)]:
        x = torch.randn(row_count + 1, 4)[1:]
        expected_x = x.clone()
        actual, expected = compiled(x, scale, count), update(expected_x, scale, count)
        assert_close((x, *actual), (expected_x, *expected), check_stride=True)
        assert (actual[1].data_ptr(), actual[2].data_ptr()) == (actual[0][1:].data_ptr(), x[1].data_ptr())


def test_backend_follows_autocast():
    model, x = nn.Conv2d(5, 3, 1).eval(), torch.randn(2, 5, 4, 6)
    with torch.autocast("cpu"):
        assert_close(torch.compile(model, backend="clselect")(x), model(x), atol=2e-2, rtol=2e-2)


def test_backend_runs_in_float16():
    model, x = nn.Conv2d(5, 3, 1).eval(), torch.randn(2, 5, 4, 6)
    y = torch.compile(model, backend="clselect", options={"dtype": torch.float16})(x)
    assert_close(y, model(x), atol=1e-2, rtol=1e-2)
    assert not torch.allclose(y, model(x), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "needs_gradients", "cause"),
    [
        (nn.Conv2d(2, 2, 1), True, "needs gradients"),
        (nn.Dropout(), False, "random numbers"),
        (nn.BatchNorm2d(2), False, "batch normalization"),
        (lambda x: x.sort().values, False, "TopK"),
        (lambda x: torch.special.zeta(x.abs() + 2, 2), False, "zeta"),
        (lambda x: functional.avg_pool2d(x, 2, divisor_override=1), False, "divisor_override"),
    ],
)
def test_backend_leaves_unsupported_graph_to_pytorch_with_one_warning(function, needs_gradients, cause):
    x, reference = torch.randn(2, 2, 4, 4), copy.deepcopy(function)
    compiled = torch.compile(function, backend="clselect")
    with torch.set_grad_enabled(needs_gradients):
        with torch.random.fork_rng(devices=[]):
            expected = [reference(x), reference(x)]
        with pytest.warns(FallbackWarning, match=cause) as records:
            actual = [compiled(x), compiled(x)]
    assert [record.category for record in records].count(FallbackWarning) == 1
    assert actual[0].requires_grad == needs_gradients
    assert_close(actual, expected, atol=0, rtol=0)
    if isinstance(function, nn.Module):
        assert_close(function.state_dict(), reference.state_dict())


def test_backend_leaves_mutation_of_aliased_inputs_to_pytorch():
    x = torch.zeros(2, 3)
    with pytest.warns(FallbackWarning, match="shares its storage"):
        y = torch.compile(lambda first, second: first.add_(1) + second, backend="clselect")(x, x[0])
    assert_close((x, y), (torch.ones(2, 3), torch.full((2, 3), 2.0)))


def test_backend_leaves_signatures_beyond_recompile_limit_to_pytorch():
    compiled = torch.compile(lambda x: x.t(), backend="clselect", dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=2), pytest.warns(FallbackWarning, match="recompile_limit"):
        shapes = [compiled(torch.ones(size, 9)).shape for size in (2, 3, 4)]
    assert shapes == [(9, 2), (9, 3), (9, 4)]


@pytest.mark.parametrize(
    ("device_type", "options", "message"),
    [("meta", {}, r"must be a CPU tensor.*\.cpu\(\)"), ("cpu", {"dtyp": "float16"}, "Did you mean 'dtype'")],
)
def test_backend_rejects_invalid_input(device_type, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(lambda x: x + 1, backend="clselect", options=options)(torch.ones(2, device=device_type))
