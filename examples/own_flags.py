"""A program that declares its flags in Python.

python own_flags.py --help
ENGINE_CONF=workers:8 python own_flags.py --kv-cache 512MiB --verbose model.bin
python own_flags.py --print-declarations > engine.flags.toml
"""

from typing import Literal, Optional

from allocconf import Flags, Size, flag


class Engine(Flags, table="runtime.engine", conf_variable="ENGINE_CONF"):
    """The inference engine."""

    workers: int = flag(4, "How many threads decode.", min=1, max=64, legacy="ENGINE_THREADS")
    kv_cache: Size = flag(16 << 20, "The memory that the attention cache takes.")
    precision: Literal["fp16", "fp32"] = flag("fp32", "How weights are stored.")
    batch_sizes: list[int] = flag([1, 8], "The batch sizes that kernels are compiled for.", min=1)
    seed: Optional[int] = flag(None, "Makes the sampling repeatable.")
    verbose: bool = flag(False, "Whether the engine says what it does.")


def main() -> None:
    engine, models = Engine.parse_args(usage="[OPTIONS] MODEL...")
    print(f"{engine.workers} workers, {engine.kv_cache >> 20} MiB of cache, for {models}")
    if engine.verbose:
        print(f"the number of workers is from {engine.place_of('workers') or 'the default'}")


if __name__ == "__main__":
    main()
