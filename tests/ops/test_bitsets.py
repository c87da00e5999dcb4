import jax
import numpy as np

from jaxbandits.ops import bitsets


def test_bitsets_agree_with_lists_of_members():
    random = np.random.default_rng(0)
    flags = random.random((200, 70)) < random.random((200, 1)) ** 3
    flags[0], flags[1] = True, False
    members = [np.flatnonzero(row) for row in flags]
    ranks = np.array([random.integers(max(len(row), 1)) for row in members], np.int32)
    probes, rows = random.integers(70, size=200, dtype=np.int32), np.arange(200, dtype=np.int32)

    @jax.jit
    def query_sets(flags):
        sets = bitsets.pack(flags)
        singleton_members = bitsets.find_lowest(bitsets.create_singleton(probes, 3))
        return (
            bitsets.count_members(sets),
            bitsets.find_lowest(sets),
            bitsets.find_nth(sets, ranks),
            bitsets.contains(sets, probes, rows),
            singleton_members,
        )

    size, lowest, nth, contains, singleton_members = map(np.asarray, query_sets(flags))
    np.testing.assert_array_equal(size, flags.sum(1))
    np.testing.assert_array_equal(lowest, [row[0] if len(row) else 2**31 - 1 for row in members])
    np.testing.assert_array_equal(
        nth[size > 0], [row[rank] for row, rank in zip(members, ranks, strict=True) if len(row)]
    )
    np.testing.assert_array_equal(contains, flags[rows, probes])
    np.testing.assert_array_equal(singleton_members, probes)
