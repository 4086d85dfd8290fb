"""The recorded peak, against that of `torch.profiler`."""

import gc
import json

import pytest
import torch
from torch import nn

CPU = torch.profiler.ProfilerActivity.CPU


def train(model, batch):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        optimizer.step()


def train_perceptron():
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))
    train(model, lambda: torch.randn(512, 256))


def train_transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    train(nn.TransformerEncoder(layer, 2), lambda: torch.randn(8, 96, 64))


def infer_attention():
    with torch.inference_mode():
        # With dropout, attention is built from plain operators.
        query = torch.randn(4, 512, 16)
        return nn.functional.scaled_dot_product_attention(query, query, query, dropout_p=0.1)


def train_convolutions():
    convolutions = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    train(nn.Sequential(*convolutions, *head), lambda: torch.randn(16, 3, 32, 32))


def train_lstm():
    class Outputs(nn.LSTM):
        def forward(self, batch):
            return super().forward(batch)[0]

    train(Outputs(64, 128, 2), lambda: torch.randn(50, 16, 64))


def infer_transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, batch_first=True), 2).eval()
    with torch.inference_mode():
        model(torch.randn(8, 128, 64), src_key_padding_mask=torch.arange(128).expand(8, -1) >= 100)


def infer_transposed_linear():
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            nn.Linear(64, 256)(torch.randn(64, 32, 64).transpose(0, 1))


def gradient(loss):
    return lambda: loss(torch.rand(500, 200).add_(0.5).requires_grad_()).sum().backward()


def with_a_hook_that_copies(x):
    x.register_hook(lambda grad: torch.zeros_like(grad).put(torch.arange(1), grad[0, :1]))
    return x


LOSSES = {
    "gather": lambda x: x.gather(1, torch.zeros(500, 1, dtype=torch.long)),
    "index": lambda x: x[torch.arange(10)],
    "topk": lambda x: x.topk(2).values,
    "max": lambda x: x.max(1).values,
    "index_select": lambda x: x.index_select(0, torch.arange(10)),
    "masked_select": lambda x: x.masked_select(x > 1.49),
    "take": lambda x: x.take(torch.arange(10)),
    "gradients that add up": lambda x: x[0] + x[1] + x[2],
    "formulas with terms": lambda x: nn.functional.normalize(x).softmax(1).std(1),
    "a hook": with_a_hook_that_copies,
}


@pytest.fixture
def peaks(traced, tmp_path):
    def measure(workload):
        with torch.profiler.profile(activities=[CPU], profile_memory=True) as profile:
            workload()
            gc.collect()
        profile.export_chrome_trace(str(tmp_path / "profile.json"))
        events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
        live, profiled = {}, 0
        for event in sorted((e for e in events if e["name"] == "[memory]"), key=lambda e: e["ts"]):
            live[event["args"]["Addr"]] = max(event["args"]["Bytes"], 0)
            profiled = max(profiled, sum(live.values()))
        recorded = traced(workload).peak
        print(f"{workload.__name__}: {recorded:,} recorded, {profiled:,} profiled")
        return recorded, profiled

    return measure


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize(
    "workload",
    [
        train_perceptron,
        train_transformer,
        train_convolutions,
        train_lstm,
        infer_attention,
        infer_transformer,
        infer_transposed_linear,
        *(pytest.param(gradient(loss), id=name) for name, loss in LOSSES.items()),
    ],
)
def test_the_peak_is_within_5_percent_of_the_profilers(workload, peaks):
    recorded, profiled = peaks(workload)
    assert recorded == pytest.approx(profiled, rel=0.05)


def test_the_worst_known_excess_is_as_documented(peaks):
    recorded, profiled = peaks(gradient(lambda x: x.prod(1)))
    assert 1 <= recorded / profiled < 2.2


def test_a_sum_that_the_script_holds_on_to_is_no_temporary(traced):
    def work():
        weight, held = torch.ones(1000, requires_grad=True), []
        first, second = weight * 2, weight * 3
        second.grad_fn.register_hook(lambda inputs, _: held.append(inputs[0]))
        (first.sum() + second.sum()).backward()
        return weight, held

    assert list(traced(work).live.values()) == [4000, 4000, 4000]


def test_the_scripts_own_profiler_goes_on_working(traced):
    def work():
        with torch.profiler.profile(activities=[CPU]) as profile:
            product = torch.ones(20, 20) @ torch.ones(20, 20)
        return product, {event.key for event in profile.key_averages()}

    trace = traced(work)
    assert "aten::mm" in trace.result[1]
    assert list(trace.live.values()) == [1600]
    assert gc.isenabled()
