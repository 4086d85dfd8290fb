"""What the recorder sees, in this process."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def test_views_and_changes_in_place_count_once(traced):
    def work():
        whole = torch.zeros(10, 25)
        whole.add_(1).t()[2:].unsqueeze(0).detach().split(1, 1)
        torch.neg(whole, out=whole)
        return whole[3]

    assert traced(work).rows == ["alloc,0,1000\n"]


def test_frees_keep_their_place(traced):
    def work():
        first = block(100)
        del first
        block(200)

    assert traced(work).rows == ["alloc,0,100\n", "free,0,\n", "alloc,1,200\n", "free,1,\n"]


def test_resized_storages(traced):
    def work():
        tensor = block(100)
        tensor.resize_(50).resize_(300)
        out = torch.cat([tensor, tensor], out=block(0))
        tensor.set_(torch.UntypedStorage(700))
        out.untyped_storage().resize_(900)
        return tensor, out.zero_()

    trace = traced(work)
    assert trace.rows[:3] == ["alloc,0,100\n", "alloc,1,300\n", "free,0,\n"]
    assert trace.sizes == [100, 300, 600, 700, 900]
    assert sorted(trace.live.values()) == [700, 900]


def test_weights_however_they_arrive(traced):
    saved = io.BytesIO()
    torch.save(block(1001), saved)
    saved.seek(0)

    def work():
        return (
            torch.load(saved),
            torch.from_numpy(numpy.zeros(1002, "uint8")),
            copy.deepcopy(block(1003)),
            torch.frombuffer(bytearray(1004), dtype=torch.uint8).view(2, -1),
            torch.tensor([1] * 1005, dtype=torch.uint8),
            nn.Linear(100, 10, bias=False).to(torch.float64),
            nn.Linear(100, 30, bias=False, device="meta").to_empty(device="cpu"),
        )

    assert sorted(traced(work).live.values()) == [1001, 1002, 1003, 1004, 1005, 8000, 12000]


def test_backward_passes_and_other_threads(traced):
    def work():
        weight = torch.ones(333, requires_grad=True)
        loss = checkpoint(torch.sin, weight, use_reentrant=True).sum()
        with ThreadPoolExecutor(4) as pool:
            pool.submit(loss.backward).result()
            list(pool.map(lambda _: len(block(77)), range(2000)))
        return weight

    start = threading.Thread._bootstrap_inner
    trace = traced(work)
    assert trace.sizes.count(77) == 2000
    assert list(trace.live.values()) == [1332, 1332]
    assert threading.Thread._bootstrap_inner is start


def test_backward_passes_on_autograds_own_threads(traced):
    threads = set()

    class Nested(torch.autograd.Function):
        """Past a depth of 60, autograd moves a nested pass to a thread of its own."""

        @staticmethod
        def forward(context, value, depth):
            context.depth = depth
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            threads.add(threading.get_ident())
            block(55)
            if context.depth:
                with torch.enable_grad():
                    Nested.apply(torch.ones((), requires_grad=True), context.depth - 1).backward()
            return gradient, None

    trace = traced(lambda: Nested.apply(torch.ones((), requires_grad=True), 69).backward())
    assert len(threads) > 1
    assert trace.sizes.count(55) == 70


def test_tensors_without_memory_are_left_out(traced):
    from torch._subclasses.fake_tensor import FakeTensorMode

    def work():
        torch.ones(1000, device="meta") + 1
        with FakeTensorMode():
            torch.ones(1000) + 1
        nn.LazyLinear(10)

    assert traced(work).rows == []


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_count_their_parts(traced):
    assert sorted(traced(lambda: torch.eye(50).to_sparse()).live.values()) == [200, 800]
    assert sum(traced(lambda: torch.eye(50).to_sparse_csr()).live.values()) >= 200 + 400 + 408


def test_subclasses_count_what_they_hold(traced):
    class Plain(torch.Tensor):
        pass

    class Wrapper(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, (10**6,))
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            return cls(operator(args[0].inner))

    trace = traced(lambda: (block(10).as_subclass(Plain).clone(), Wrapper(block(20)).clone()))
    assert trace.sizes == [10, 10, 20, 20]


def test_function_transforms(traced):
    trace = traced(lambda: torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(torch.zeros(7, 9)))
    assert torch.equal(trace.result, torch.ones(7, 9))
    assert list(trace.live.values()) == [252]


def test_compiled_code_stays_compiled(traced):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x: x.sin().repeat(2), backend=backend, fullgraph=True)
    trace = traced(lambda: compiled(compiled(torch.ones(100))[:100]))
    assert len(graphs) >= 1
    assert trace.sizes.count(800) == 2


def test_the_buffers_of_generated_code(traced):
    guards = torch._C._dynamo.guards
    assert traced(lambda: guards._empty_strided_cpu((25,), (1,), torch.float32)).sizes == [100]


def test_a_request_that_runs_out_of_memory_is_a_comment(traced):
    def work():
        with pytest.raises(RuntimeError, match="allocate"):
            block(2**60)
        return block(5)

    trace = traced(work)
    assert trace.text.splitlines()[1:] == [
        f"# out of memory: a request for {2**60} bytes failed at {trace.sites[0]}",
        f"alloc,0,5,{trace.sites[0]}",
    ]


@pytest.mark.parametrize(
    ("message", "size"),
    [
        ("MPS backend out of memory (MPS allocated: 9 GB). Tried to allocate 1.50 GiB on", 3 << 29),
        ("MPS backend out of memory. Tried to allocate 256 bytes on shared pool", 256),
        ("CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has", 20 << 20),
        ("Invalid buffer size: 14.00 GB", 14 << 30),
        ("shapes cannot be multiplied", None),
    ],
)
def test_the_errors_of_other_devices(message, size, recorder, tmp_path):
    recording = recorder.Recorder(tmp_path / "trace.csv", "cpu")
    recording.start()
    recording._track_error(RuntimeError(message))
    recording.stop()
    assert recording.failed_request_bytes == size


def test_a_write_that_is_cut_where_a_page_ends_leaves_a_comment(recorder, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def write(descriptor, data, write=recorder.os.write):
        room = 4096 - (tmp_path / "trace.csv").stat().st_size
        written = write(descriptor, data[:room])
        if written < len(data):
            raise Killed
        return written

    file = recorder.TraceFile(str(tmp_path / "trace.csv"))
    file.publish()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(recorder.os, "write", write)
        for row_id in range(1000):
            file.write(b"alloc,%d,123456789\n" % row_id)
    file.close()
    assert (tmp_path / "trace.csv").read_text().rpartition("\n")[2].startswith("#")
