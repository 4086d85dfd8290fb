import json
from collections import OrderedDict
from types import MappingProxyType

import pytest

import allocconf
from allocconf import normalize_stats

TPU = {"bytes_in_use": 1024, "bytes_limit": 4096, "bytes_reservable_limit": 4000, "num_allocs": -1}


@pytest.mark.parametrize(
    "dump", [TPU, repr(TPU), json.dumps(TPU), MappingProxyType(TPU), {"stats": TPU, 7: object()}]
)
def test_text_and_mappings_read_alike(dump):
    assert {key: value for key, value in normalize_stats(dump).items() if value is not None} == {
        "allocated_bytes": 1024,
        "limit_bytes": 4096,
        "reservable_limit_bytes": 4000,
        "usable_bytes": 4000,
    }


def test_numpy_numbers_are_figures():
    import numpy

    dump = OrderedDict(current=numpy.int64(7), peak=numpy.float32(8))
    stats = normalize_stats(dump)
    assert (stats["allocated_bytes"], stats["peak_allocated_bytes"]) == (7, 8)


@pytest.mark.parametrize("dump", [None, {}, "None"])
def test_a_device_without_statistics_has_every_key_and_no_figure(dump):
    assert normalize_stats(dump) == dict.fromkeys(allocconf.MemoryStats.__annotations__)


def test_our_own_statistics_read_back():
    allocator = allocconf.Allocator()
    with allocator.allocate(1000):
        assert normalize_stats(allocator.memory_stats()) == allocator.memory_stats()


ENDLESS = {}
ENDLESS["again"] = ENDLESS


@pytest.mark.parametrize(
    ("dump", "error", "words"),
    [
        ("{'bytes_in_use': 1", ValueError, "cut short"),
        ({"loss": 0.5}, ValueError, "no key"),
        ({"bytes_in_use": float("nan")}, ValueError, "whole number"),
        ({"bytes_in_use": True}, ValueError, "whole number"),
        ({"gpu0": TPU, "gpu1": TPU}, ValueError, "2 devices"),
        (ENDLESS, ValueError, "limit of 64"),
        ("\ud800", UnicodeEncodeError, "surrogates"),
        (3, TypeError, "a str or a mapping"),
    ],
)
def test_what_is_no_dump_is_refused(dump, error, words):
    with pytest.raises(error, match=words):
        normalize_stats(dump)
