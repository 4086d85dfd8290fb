"""`allocconf record` around real Python processes."""

import json
import signal
import subprocess
import sys
import time

import pytest

PYTHON = sys.executable

# It imports no PyTorch, so the many ways of starting it stay quick.
INTROSPECTION = """
    import sys
    print(sys.argv, sys.path, __name__, globals().get("__file__"), sorted(globals()))
    print(sys.flags, sys.warnoptions, input(), "torch" in sys.modules)
    print(getattr(sys.modules.get("sitecustomize"), "OWNER", None))
    sys.exit(7)
"""


def script_stderr(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("allocconf: ")]


@pytest.mark.parametrize(
    "command",
    [
        [PYTHON, "train.py", "-o", "--", "a b", "-I", "PYTHONPATH=x"],
        [PYTHON, "-u", "-X", "dev", "-W", "ignore::ImportWarning", "-m", "train", "-E"],
        [PYTHON, "-c", "import train", "x"],
        ["./tool", "x"],
        ["env", "X=1", "PYTHONPATH=site", PYTHON, "train.py"],
        ["sh", "-c", f"'{PYTHON}' train.py; exit $?"],
    ],
)
def test_the_script_runs_as_it_would_alone(command, project):
    project.write(INTROSPECTION)
    project.write(f"\n    #!{PYTHON}{INTROSPECTION}", "tool")
    project.write("OWNER = 'the project'", "site/sitecustomize.py")
    (project.folder / "tool").chmod(0o755)
    alone = project.run(command, input="typed\n")
    recorded = project.record(*command, input="typed\n")
    assert (alone.returncode, recorded.returncode) == (7, 7)
    assert recorded.stdout == alone.stdout
    assert script_stderr(recorded.stderr) == alone.stderr.splitlines()
    assert "ended without importing torch" in recorded.stderr
    assert "earlier run" not in recorded.stderr
    assert not (project.folder / "trace.csv").exists()


def test_without_pytorch_the_error_is_pythons_and_an_old_trace_stays(project):
    project.run([PYTHON, "-m", "venv", "--without-pip", "bare"], check=True)
    project.write("import torch")
    project.write("old", "trace.csv")
    alone = project.run(["bare/bin/python", "train.py"])
    recorded = project.record("bare/bin/python", "train.py")
    assert recorded.returncode == 1
    assert script_stderr(recorded.stderr) == alone.stderr.splitlines()
    assert "nothing was recorded" in recorded.stderr
    assert "trace.csv is from an earlier run" in recorded.stderr
    assert (project.folder / "trace.csv").read_text() == "old"
    assert project.leftovers() == []
    assert "is from an earlier run" in project.record("true").stderr


def test_a_run_that_dies_of_out_of_memory(project):
    project.write("""
        import importlib.util, os, sys
        importlib.util.find_spec("torch")
        assert "torch" not in sys.modules
        import torch
        model = torch.nn.Linear(500, 100, bias=False)
        model(torch.ones(500)).sum().backward()
        print(type(torch.__loader__), "torch._dynamo" in sys.modules)
        torch.empty(2**58)
    """)
    alone, recorded = project.run([PYTHON, "train.py"]), project.record()
    assert (recorded.returncode, recorded.stdout) == (1, alone.stdout)
    if sys.version_info >= (3, 11):
        assert script_stderr(recorded.stderr) == alone.stderr.splitlines()
    trace = project.trace()
    # The weight and its gradient outlive the script, and Python's shutdown is not recorded.
    assert list(trace.live.values()) == [200_000, 200_000]
    assert recorded.stderr.splitlines()[-3:] == [
        "allocconf: a request for 1.00 EiB ran out of memory at train.py:8; "
        "the trace does not count it",
        f"allocconf: wrote {len(trace.rows)} rows to trace.csv; "
        f"peak live {trace.peak / 1024:.2f} KiB on cpu",
        "allocconf: next: allocconf tune trace.csv --target pytorch-mps",
    ]
    replay = project.run([project.allocconf, "replay", "trace.csv", "--format", "json"])
    assert json.loads(replay.stdout)["peak_live_bytes"] == trace.peak
    assert json.loads(replay.stdout)["trace"]["failed_request_site"] == "train.py:8"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_a_whole_trace(ending, project):
    project.write("""
        import itertools, torch
        for step in itertools.count():
            torch.ones(1001)
            if step == 1000:
                print("running", flush=True)
    """)
    with subprocess.Popen(
        project.recording(),
        cwd=project.folder,
        env=project.environment,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(ending)
            assert process.wait(60) == -ending
        finally:
            process.kill()
    sizes = project.trace().sizes
    assert len(sizes) > 1000
    assert set(sizes) == {4004}
    assert project.leftovers() == []


def test_workers_stay_out_of_the_trace_and_a_sudden_exit_loses_nothing(project):
    project.write("""
        import os, subprocess, sys, torch

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return torch.ones(7777)[:100].clone()

        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "import torch; torch.ones(7777)"], check=True)
            for way in ("fork", "spawn"):
                loader = torch.utils.data.DataLoader(
                    Data(), 2, num_workers=1, multiprocessing_context=way
                )
                assert sum(batch.sum().item() for batch in loader) == 400
            last = torch.ones(123)
            os._exit(3)
    """)
    run = project.record()
    assert run.returncode == 3, run.stderr
    sizes = project.trace().sizes
    assert 7777 * 4 not in sizes
    assert sizes.count(800) == 4
    assert sizes[-1] == 492


def test_a_launcher_leaves_the_trace_to_its_worker(project):
    project.write("import torch; torch.ones(250)")
    run = project.record(
        PYTHON,
        "-c",
        "import subprocess, sys, torch; subprocess.run([sys.executable, 'train.py'])",
    )
    assert project.trace().sizes == [1000]
    assert "recording the cpu tensors of train.py" in run.stderr
    assert "warning" not in run.stderr
    assert project.leftovers() == []


def test_of_several_processes_in_turn_the_largest_has_the_trace(project):
    project.write("import sys, torch; torch.ones(1); torch.ones(int(sys.argv[1]))")
    run = project.record("sh", "-c", f"for n in 10 250 20; do '{PYTHON}' train.py $n; done")
    assert project.trace().sizes == [4, 1000]
    assert "recording the cpu tensors of train.py instead" in run.stderr
    assert "is not recorded: trace.csv keeps train.py (process " in run.stderr.splitlines()[-1]
    deadline = time.monotonic() + 60
    while project.leftovers() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert project.leftovers() == []


RANK = """
    import sys, torch
    kept = []
    for line in sys.stdin:
        kept.append(torch.empty(int(line), dtype=torch.uint8))
        print(flush=True)
"""
LAUNCHER = """
    import os, sys
    from subprocess import PIPE, Popen

    def start(rank):
        env = {**os.environ, "RANK": str(rank)}
        return Popen([sys.executable, "train.py"], stdin=PIPE, stdout=PIPE, env=env, bufsize=0)

    def allocate(rank, size):
        ranks[rank].stdin.write(b"%d\\n" % size)
        ranks[rank].stdout.readline()

    ranks = [start(0), start(1)]
"""


def test_of_several_ranks_the_highest_peak_is_kept_and_named(project):
    project.write(RANK)
    # The lead changes twice, and rank 1 passes rank 0 by less than the margin.
    steps = """
    allocate(1, 10), allocate(0, 1000), allocate(1, 1000)
    ranks[1].communicate(), ranks[0].communicate()
    """
    project.write(LAUNCHER + steps, "launch.py")
    run = project.record(PYTHON, "launch.py")
    assert project.trace().sizes == [10, 1000]
    assert "peak live 1010 B on cpu in rank 1 of train.py" in run.stderr
    assert run.stderr.splitlines()[-1] == (
        "allocconf: rank 0 of train.py peaked at 1000 B and is not recorded: "
        "trace.csv keeps rank 1 of train.py, which peaked at 1010 B"
    )
    assert project.leftovers() == []


def test_spawned_ranks_are_named_by_their_index(project):
    project.write("""
        import torch
        def work(rank):
            torch.ones([10, 200][rank])
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """)
    assert "peak live 800 B on cpu in rank 1 of train.py" in project.record().stderr
    assert project.trace().sizes == [800]


def test_ranks_that_are_killed_leave_the_highest_peak(project):
    project.write(RANK)
    steps = """
    allocate(1, 10), allocate(0, 100), allocate(1, 2000), allocate(0, 100), allocate(1, 5)
    for rank in ranks:
        rank.kill(), rank.wait()
    """
    project.write(LAUNCHER + steps, "launch.py")
    run = project.record(PYTHON, "launch.py")
    assert project.trace().sizes == [10, 2000, 5]
    assert "trace.csv keeps rank 1 of train.py, which peaked at 1.97 KiB" in run.stderr
    assert project.leftovers() == []


def test_a_model_on_the_meta_device_is_sized_when_asked(project):
    project.write("""
        import torch
        weights = torch.empty(2**40, dtype=torch.uint8, device="meta")
    """)
    assert "nothing was recorded; try --tensors-on meta" in project.record().stderr
    assert "peak live 1.00 TiB on meta" in project.record(device="meta").stderr
    assert project.trace().sites == ["train.py:2"]


def test_a_leak_is_traced_to_its_line(project):
    project.write("""
        import torch
        from lib.model import layers
        optimizer, history = torch.optim.AdamW(layers.parameters()), []
        for step in range(30):
            output = layers(torch.randn(256, 64))
            output.square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            history.append(output.detach() * 2)
    """)
    project.write("from torch import nn\nlayers = nn.Linear(64, 64)", "lib/model.py")
    assert project.record().returncode == 0
    report = project.run([project.allocconf, "replay", "trace.csv", "--format", "json"])
    report = json.loads(report.stdout)
    assert [site["site"] for site in report["leak"]["sites"]] == ["train.py:9"]
    assert {"site": "lib/model.py:2", "bytes": 65 * 64 * 4, "count": 2} in report["peak_sites"]
    assert sum(site["bytes"] for site in report["peak_sites"]) == report["peak_live_bytes"]


def test_a_full_disk_ends_the_trace_but_not_the_script(project):
    project.write("""
        import resource, torch
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        for _ in range(1000):
            torch.ones(123456)
        print("finished")
    """)
    run = project.record()
    assert (run.returncode, run.stdout) == (0, "finished\n")
    assert "the recording ended early: cannot write" in run.stderr
    assert 4970 < len(project.trace().text) <= 5000


def test_an_unused_device_names_the_one_in_use(project):
    project.write("""
        import threading
        def work():
            import torch
            torch.ones(1)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """)
    run = project.record(device="mps")
    assert run.returncode == 0
    assert "no tensor was allocated on mps; there were tensors on cpu" in run.stderr
    assert "try --tensors-on cpu" in run.stderr
    assert "older than the import of torch are not recorded (MainThread)" in run.stderr
    assert not (project.folder / "trace.csv").exists()
