"""Columns, their dictionaries and keys, on both sides of each size at which the method changes."""

import numpy as np
import pytest

import envdiff
from envdiff.base import machine
from envdiff.base.dictionaries import FEW_TEXTS
from envdiff.base.values import chosen, concatenated, text_column
from envdiff.tables.keys import Groups, encode, find_lines, ordering, positions


@pytest.mark.parametrize("distinct", [5, 10**6])
@pytest.mark.parametrize("count", [50, 3 * FEW_TEXTS])
def test_text_orders_mixes_and_is_found_as_python_strings_are(count, distinct):
    rng = np.random.default_rng(count)
    one, other = (["aZé😀\uffff"[n % 5] + str(n) for n in rng.integers(distinct, size=count)] for _ in range(2))
    first, second, condition = text_column(one), text_column(other), rng.random(count) < 0.5
    assert first.take(ordering([first.values])).to_numpy().tolist() == sorted(one)
    assert chosen(condition, first, second).to_numpy().tolist() == np.where(condition, one, other).tolist()
    both = concatenated([first, second])
    assert both.to_numpy().tolist() == one + other
    lines = {text: line for line, text in reversed(list(enumerate(one)))}
    assert find_lines([first], [both]).tolist() == [lines.get(text, -1) for text in one + other]


@pytest.mark.parametrize("repeats", [1, 85, 86, 60_000])
@pytest.mark.parametrize("last", [np.nan, np.inf])
def test_keys_that_are_not_finite_behave_alike_at_any_size(repeats, last):
    keys = np.tile([last, 1, -np.inf, -0.0, 0.0, last], repeats)
    with np.errstate(all="ignore"):
        distinct, codes = encode(keys)
        np.testing.assert_array_equal(distinct, [-np.inf, 0, 1, last])
        assert codes.tolist() == [3, 2, 0, 1, 1, 3] * repeats
        found = 3 if last == np.inf else -1
        assert positions(distinct, keys).tolist() == [found, 2, 0, 1, 1, found] * repeats
        assert len(Groups([keys, keys])) == 4


@pytest.mark.parametrize("different", [100, 3000, 10**6])
def test_keys_are_ranked_however_many_of_them_differ(different):
    keys = np.random.default_rng(different).integers(different, size=5000) / 7
    expected = sorted(set(keys.tolist()))
    distinct, codes = encode(keys)
    assert distinct.tolist() == expected
    assert distinct[codes].tolist() == keys.tolist()


@pytest.mark.parametrize("digits", [-2, 0, 1, 2, 5])
def test_round_is_exact_in_columns_and_on_tapes(digits):
    values = (np.arange(-1500, 1500) * 10 + 5) / 10.0 ** (digits + 1)
    script = f"T.A = round(T.X, {digits})\nT.B = each T scan auto\n  keep k\n  return round(T.X + k, {digits})"
    result = envdiff.run("k = 0\n" + script, inputs={"T": {"X": values}}, engine="native")
    assert result["T.A"].tolist() == result["T.B"].tolist() == [round(value, digits) for value in values.tolist()]


def test_a_percentage_has_the_digits_of_round():
    script = 'T.Same = text(T.X, "0%") == text(round(T.X, 2), "0%")'
    assert envdiff.run(script, inputs={"T": {"X": (np.arange(1000) * 10 + 5) / 1000}})["T.Same"].all()


@pytest.mark.parametrize("call", ["log(5, 0)", "log(5, 1)", "log(5, -2)", "log(0, 2)"])
def test_a_logarithm_has_the_domain_of_both(call):
    with pytest.raises(envdiff.EnvdiffError, match="above 0"):
        envdiff.run(f"x = {call}")


@pytest.mark.parametrize(
    "groups, files",
    [
        (
            "0::/job/step",
            {"job/memory.max": 5000, "job/memory.current": 3000, "job/memory.stat": "inactive_file 500"}
            | {"job/step/memory.max": "max", "job/step/cpu.max": "max 100000", "cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {"memory/memory.limit_in_bytes": 5000, "memory/memory.usage_in_bytes": 3000}
            | {"memory/memory.stat": "total_inactive_file 500"}
            | {"cpu,cpuacct/cpu.cfs_quota_us": 100000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_a_container_caps_memory_and_cores(tmp_path, monkeypatch, groups, files):
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    assert (machine.available_memory(), machine.available_cores()) == (2500, 1)


@pytest.mark.parametrize("others", [0, 2 * FEW_TEXTS])
def test_keys_that_differ_by_outer_spaces_make_no_table(others):
    keys = ["a", " b", *map(str, range(others))]
    assert envdiff.run("table K = by T.K\nn = count(K.*)", inputs={"T": {"K": keys}})["n"] == len(keys)
    with pytest.raises(envdiff.EnvdiffError, match='" b" and "b\xa0".*`trim`'):
        envdiff.run("table K = by T.K", inputs={"T": {"K": [*keys, "b\xa0"]}})
