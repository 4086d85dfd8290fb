"""A recorded script computes what it computes alone, and fails where it fails alone."""

import contextlib

import pytest
import torch
from torch import fft, linalg, nn


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_results_are_the_same(mode, traced):
    def compute():
        torch.manual_seed(0)
        layers = nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.Dropout(), nn.LayerNorm(6), nn.GRU(6, 5)
        with mode():
            output, _ = nn.Sequential(*layers)(torch.randn(2, 4, 8))
            output = (
                torch.einsum("abc,abd->acd", output, output).softmax(-1).where(output[0, 0] > 0, 2)
            )
            loss = nn.functional.cross_entropy(output.flatten(1), torch.tensor([1, 2]))
            with torch.autocast("cpu"):
                return loss.item(), (output @ output).tolist()

    assert traced(compute).result == compute()


def zero_tangent(x):
    return torch.func.jvp(lambda a: linalg.solve(x, a * x), (x,), (x,))[1]


@torch.library.custom_op("recorder_tests::square", mutates_args=())
def own_operator(x: torch.Tensor) -> torch.Tensor:
    return (x.conj() @ x).clone()


OPERATORS = {
    "pinverse": torch.pinverse,
    "lstsq": lambda x: linalg.lstsq(x, x + 1, driver="gels").solution,
    "bilinear": lambda x: torch.bilinear(x, x, x.expand(2, 4, 4)),
    "hfft": fft.hfft,
    "hfft2": fft.hfft2,
    "vecdot": lambda x: linalg.vecdot(x, x + 1),
    "cov": torch.cov,
    "solve": lambda x: linalg.solve(x.mH, x, left=False),
    "negated view": lambda x: x.to(torch.cfloat).conj().imag.cumsum(0),
    "zero tangent": zero_tangent,
    "einsum": lambda x: torch.einsum("ab,bc->ac", x, x),
    "multi_dot": lambda x: linalg.multi_dot([x, x, x]),
    "cdist": lambda x: torch.cdist(x.real, x.real, compute_mode="use_mm_for_euclid_dist"),
    "own operator": own_operator,
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
def test_kernels_that_call_other_operators(dtype, mode, autocast, traced):
    x = torch.randn(4, 4, dtype=dtype, generator=torch.Generator().manual_seed(0))

    def compute():
        with mode(), torch.autocast("cpu", enabled=autocast):
            return {name: operator(x) for name, operator in OPERATORS.items()}

    torch.testing.assert_close(traced(compute).result, compute(), rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.add_(1),
        lambda x: torch.add(x, 1, out=x),
        lambda x: torch._foreach_add_([x], 1),
        lambda x: torch.dropout_(x, 0.5, True),
        lambda x: x.broadcast_to(1, 4).add_(1),
        lambda x: x.chunk(2)[0].add_(1),
    ],
)
def test_changes_in_place_are_counted(change, mode, traced):
    def version():
        x = torch.ones(4)
        with mode():
            change(x)
        return x._version

    assert traced(version).result == version() > 0


def test_a_step_between_two_backward_passes_is_an_error(traced):
    def work():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        loss = model(torch.ones(3, 4)).sum()
        loss.backward(retain_graph=True)
        torch.optim.SGD(model.parameters(), 0.1, foreach=True).step()
        loss.backward()

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        traced(work)
