#!/usr/bin/env python3
"""Usage: seed.py FOLDER. Fills FOLDER/TARGET/PART and FOLDER/words.dict from the project's data."""

import gzip
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

FUZZ = Path(__file__).resolve().parent
PROJECT = FUZZ.parent
DATA = PROJECT / "tests/data"
RELEASES = {
    "pytorch-cuda": ["1.13", "2.1", "2.6", "2.9"],
    "pytorch-mps": ["2.0", "2.9"],
    "tensorflow": ["2.10"],
    "jax": ["0.4"],
}
TARGETS = ["", "allocconf", *RELEASES]

Seed = tuple[str, bytes]


def headed(heading: str, content: str) -> bytes:
    return f"{heading}\n{content}".encode(errors="replace")


def settings() -> Iterator[Seed]:
    for path in sorted(DATA.glob("cases/*.jsonl")):
        for number, line in enumerate(path.read_text().splitlines()):
            case = json.loads(line)
            target = case.get("target") or ""
            if env := case.get("env"):
                part = "runtimes" if target in RELEASES else "own"
                if target in RELEASES and number % 3 == 0:
                    target += "@" + RELEASES[target][number // 3 % len(RELEASES[target])]
                pairs = "\0".join(f"{name}={value}" for name, value in env.items())
                yield f"variables/{part}", headed(target, pairs)
            if config := case.get("config"):
                yield "config_file/all", headed(target, config)

    schema = json.loads((PROJECT / "schemas/config.schema.json").read_text())
    for table, described in schema["properties"].items():
        reader = next((name for name in RELEASES if table in name.replace("-", "_")), "allocconf")
        for key, flag in described.get("properties", {}).items():
            value = json.dumps(1 if flag.get("default") is None else flag["default"])
            yield "config_file/all", headed(reader, f"[{table}]\n{key} = {value}\n")
            yield "arguments/all", headed(reader, f"{table}.{key}={value}")
            if table == "lazy":
                yield "arguments/all", headed(reader, f"--torch_lazy_{key}\0{value}")
    for target in TARGETS:
        yield "config_file/all", headed(target, (PROJECT / "examples/allocconf.toml").read_text())


def declarations() -> Iterator[Seed]:
    text = (PROJECT / "examples/engine.flags.toml").read_text()
    renamed = '[[group]]\ntable = "heap"\nrenames = "mps"\nconf_variable = "HEAP_CONF"\n'
    nested = text.replace('"list of integer"', '"optional list of optional size"')
    for content in [
        text,
        text + renamed,
        nested,
        text.replace("max = 64", 'bits = ["a", "b", "c"]'),
    ]:
        yield "declarations/all", headed("workers:8,cache:1G,batch_sizes:[2,4]", content)


def scanned_files() -> Iterator[Seed]:
    cases = [json.loads(line) for line in (DATA / "cases/field.jsonl").read_text().splitlines()]
    files = [case["file"] for case in cases if case.get("file")]
    for path in sorted(FUZZ.glob("seeds/*")):
        name = path.name.removesuffix(".sample")
        suffix = Path(name).suffix
        alike = [file["text"] for file in files if f".{file['name'].lower()}".endswith(suffix)]
        text = path.read_text()
        for content in [text, text.replace("128", "1x").replace("0.8", "80%"), *alike]:
            yield f"scan/{suffix[1:]}", headed(name, content)


def traces() -> Iterator[Seed]:
    for path in sorted(DATA.glob("traces/*.csv.gz")):
        rows = b"".join(gzip.decompress(path.read_bytes()).splitlines(keepends=True)[:30])
        for content in [rows, rows.replace(b",", b'";"'), rows.decode().encode("utf-16")]:
            yield "trace/csv", content
        yield "trace/csv", gzip.compress(rows, mtime=0)
    profile = json.loads(gzip.decompress((DATA / "traces/profiler-small.json.gz").read_bytes()))
    events = [event for event in profile["traceEvents"] if event.get("name") == "[memory]"]
    for start in range(0, 40, 4):
        some = [profile["traceEvents"][start], *events[start : start + 4]]
        yield "trace/profile", json.dumps({"traceEvents": some}).encode()
    for path in sorted(DATA.glob("snapshots/*.pickle")):
        yield "trace/snapshot", path.read_bytes()


def literals(*patterns: str) -> Iterator[str]:
    """The strings in some Rust files, near enough as the compiler reads them."""
    for path in sorted(path for pattern in patterns for path in PROJECT.glob(pattern)):
        code = re.sub(r"(?m)^\s*//.*|'\\?\"'", "", path.read_text())
        for raw, plain in re.findall(r'r#"(.*?)"#|"((?:[^"\\]|\\.)*)"', code, re.DOTALL):
            yield raw or re.sub(r"\\\n\s*", "", plain).replace('\\"', '"').replace("\\n", "\n")


def messages() -> Iterator[Seed]:
    for text in literals("tests/explain/*.rs", "tests/stats/*.rs", "src/explain/tests.rs"):
        if len(text) > 30:
            yield f"explain/{'dumps' if '{' in text else 'messages'}", text.encode()


def main() -> None:
    corpus = Path(sys.argv[1])
    for folder, content in [*settings(), *declarations(), *scanned_files(), *traces(), *messages()]:
        path = corpus / folder / hashlib.sha1(content).hexdigest()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    # A word that the code compares against opens a path that chance seldom finds.
    words = {text for text in literals("src/**/*.rs") if re.fullmatch(r"[!-~]{2,40}", text)}
    words |= {str(2**bits + step) for bits in (31, 32, 44, 63, 64) for step in (-1, 0)}
    words |= {"é", "🙂", "\u201c", "\u00a0", "\u202e", "\x9b", "\x1b[31m", "1e308", "\r\n"}
    entries = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(words))
    (corpus / "words.dict").write_text("".join(f'"{entry}"\n' for entry in entries))


if __name__ == "__main__":
    main()
