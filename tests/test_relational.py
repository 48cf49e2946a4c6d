"""Tables against pandas, on random small data: grouping, aggregators and their options, lookups and filters."""

import numpy as np
import pandas as pd
import pytest

import envdiff

# Each aggregator on a group's values, and what an empty group gives.
AGGREGATORS = {
    "sum(T.X)": (pd.Series.sum, 0),
    "avg(T.X)": (pd.Series.mean, 0),
    "min(T.X)": (pd.Series.min, 0),
    "max(T.X)": (pd.Series.max, 0),
    "product(T.X)": (pd.Series.prod, 1),
    "count(T.*)": (len, 0),
    "count(T.X > 0)": (lambda x: (x > 0).sum(), 0),
    "stdev(T.X)": (pd.Series.std, 0),
    "stdevp(T.X)": (lambda x: x.std(ddof=0), 0),
    "median(T.X)": (pd.Series.median, 0),
    "percentile(T.X; 0.3)": (lambda x: x.quantile(0.3), 0),
    "distinct(T.X)": (pd.Series.nunique, 0),
    "first(T.X)": (lambda x: x.iloc[0], 0),
    "last(T.X)": (lambda x: x.iloc[-1], 0),
    "any(T.X > 0)": (lambda x: (x > 0).any(), False),
    "all(T.X > 0)": (lambda x: (x > 0).all(), True),
}
IN_BLOCKS = [call for call in AGGREGATORS if call.startswith(("sum", "avg", "min", "max", "product", "count"))]
LINKED = "table U[u] = with\n  [| Units.Key as u, Units.W as W |]\nexpect T.u = T.K\n"


class Case:
    """Lines `T` with keys into `Units`, some of which have no line. Keys are texts, numbers or dates."""

    def __init__(self, seed, size=None):
        self.random = random = np.random.default_rng(seed)
        size = random.choice([0, 1, 2, 9, 14, 20]) if size is None else size
        keys = [
            np.array(["b", "a", "B", "é", "", "ab"]),
            np.array([3, -1, 0, 2.5, 1e12, 7]),
            np.array(["2024-03-01", "1969-12-31", "2024-02-29", "2000-01-01", "1970-01-01", "2030-06-05"], "M8[D]"),
        ][seed % 3]
        self.inputs = {
            "Units": {"Key": random.permutation(keys), "W": random.normal(size=6)},
            "T": {
                "K": random.choice(keys[:4], size),
                "X": random.integers(-3, 4, size) / 2,
                "Order": random.integers(0, 4, size),
                "When": random.random(size) < 0.7,
                "Kept": random.random(size) < 0.8,
            },
        }
        self.units, self.lines = pd.DataFrame(self.inputs["Units"]), pd.DataFrame(self.inputs["T"])

    def run(self, source, **settings):
        return envdiff.run(LINKED + source, inputs=self.inputs, **settings)

    def options(self, call, *fixed):
        """The call with a random choice of options in a random order, the lines that count, and its function."""
        compute, empty = AGGREGATORS[call]
        options, counts = list(fixed), self.lines.Kept
        if self.random.random() < 0.5:
            options, counts = [*options, "when (T.When)"], counts & self.lines.When
        if self.random.random() < 0.5:
            empty = not empty if isinstance(empty, bool) else -9
            options.append(f"default {str(empty).lower()}")

        def total(lines):
            value = compute(lines.X) if len(lines) else empty
            return empty if pd.isna(value) else value

        return " ".join([call, *self.random.permutation(options)]), self.lines[counts], total


def assert_close(actual, expected, source=""):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), 1e-9, 1e-9, err_msg=source)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("call", AGGREGATORS)
def test_an_aggregator_with_its_options(call, seed):
    case = Case(seed * 17 + len(call))
    ascending = case.random.random() < 0.5
    sort = "sort T.Order" if ascending else "sort T.Order desc"
    formula, lines, total = case.options(call, sort)
    source = (
        f"where T.Kept\n  x = {formula}\n  U.A = {formula}\n  U.B = {formula} by T.K at u\n  T.C = {formula} by T.K"
    )
    result, lines = case.run(source), lines.sort_values("Order", ascending=ascending, kind="stable")
    by_key = {key: total(lines[lines["K"] == key]) for key in case.units.Key}
    assert_close(result["x"], total(lines), source)
    assert_close(result["U.A"], list(by_key.values()), source)
    assert_close(result["U.B"], list(by_key.values()), source)
    assert_close(result["T.C"], [by_key[line.K] * line.Kept for line in case.lines.itertuples()], source)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("call", AGGREGATORS)
def test_a_running_aggregator(call, seed):
    case = Case(seed + len(call), size=12)
    formula, lines, total = case.options(call, "scan T.Order", *["by T.K"] * (seed % 2))
    lines, expected = lines.sort_values("Order", kind="stable"), []
    for line in case.lines.itertuples():
        so_far = (lines.Order < line.Order) | ((lines.Order == line.Order) & (lines.index <= line.Index))
        expected.append(line.Kept * total(lines[so_far & ((lines["K"] == line.K) | (seed % 2 == 0))]))
    assert_close(case.run(f"T.A = {formula} where T.Kept")["T.A"], expected, formula)


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("call", IN_BLOCKS)
def test_an_aggregator_in_a_block(call, seed, engine):
    case = Case(seed + len(call), size=12)
    formula, lines, total = case.options(call)
    source = f'where T.Kept\n  autodiff U mode: "gradient" with\n    params U.W\n    return U.W * {formula}'
    expected = [total(lines[lines["K"] == key]) for key in case.units.Key]
    assert_close(case.run(source, engine=engine)["U.W"], expected, source)


# Long columns are grouped and searched by other methods than short ones.
SIZES = [(seed, size) for seed in range(3) for size in (0, 15, 700, 40_000)]


@pytest.mark.parametrize(("seed", "size"), SIZES)
def test_by_two_keys(seed, size):
    case = Case(seed, size)
    result = case.run("table G[g] = by [T.K, T.Order]\nG.K, G.Order = g\nG.S = sum(T.X)\nT.S = G.S")
    groups = case.lines.groupby(["K", "Order"])["X"]
    expected = groups.sum().reset_index()
    assert pd.Series(result["G.K"]).tolist() == expected["K"].tolist()
    assert_close(result["G.Order"], expected["Order"])
    assert_close(result["G.S"], expected["X"])
    assert_close(result["T.S"], groups.transform("sum"))


@pytest.mark.parametrize(("seed", "size"), SIZES)
def test_cumsum_rank_and_each(seed, size):
    case = Case(seed, size)
    result = case.run(
        "T.Sum = cumsum(T.X) by T.K scan T.Order\nT.Rank = rank() scan [T.K, -T.X]\ntotal = 0\n"
        "T.Each = each T scan [T.K, -T.X]\n  keep total\n  total = total + T.X\n  return total"
    )
    by_order = case.lines.sort_values("Order", kind="stable")
    by_key = case.lines.sort_values(["K", "X"], ascending=[True, False], kind="stable")
    assert_close(result["T.Sum"], by_order.groupby("K")["X"].cumsum().sort_index())
    assert_close(result["T.Rank"], pd.Series(range(1, size + 1), by_key.index).sort_index())
    assert_close(result["T.Each"], by_key["X"].cumsum().sort_index())


@pytest.mark.parametrize(("seed", "size"), SIZES)
def test_broadcasts_and_lookups_are_joins(seed, size):
    case = Case(seed, size)
    result = case.run(
        "T.A = U.W * T.X\nT.B = 5\nwhere U.W > 0\n  T.B = U.W\n  table Copy = with\n    [| T.X as X |]\n"
        "table Again = with\n  [| T.K as K |]\nwhere U.W > 0\n  Again.W = U.W[Again.K] default -1"
    )
    joined = case.lines.merge(case.units, how="left", left_on="K", right_on="Key")
    assert_close(result["T.A"], joined.W * joined.X)
    assert_close(result["T.B"], joined.W.where(joined.W > 0, 5))
    assert_close(result["Copy.X"], joined.X[joined.W > 0])
    assert_close(result["Again.W"], joined.W.where(joined.W > 0, -1))


@pytest.mark.parametrize(("seed", "size"), SIZES)
def test_a_cross_is_a_pivot_table(seed, size):
    case = Case(seed, size)
    result = case.run(
        "table V[v] = extend.range(4)\ntable C = cross(U, V)\nexpect T.v = T.Order + 1\n"
        "C.S = sum(T.X)\nU.Second = C.S[v: 2]\nV.S = sum(C.S * U.W)"
    )
    pivot = case.lines.groupby(["K", "Order"])["X"].sum().unstack().reindex(case.units.Key, columns=range(4)).fillna(0)
    assert_close(result["C.S"], pivot.to_numpy().ravel())
    assert_close(result["U.Second"], pivot[1])
    assert_close(result["V.S"], case.units.W.to_numpy() @ pivot.to_numpy())


@pytest.mark.parametrize("spread", [1, 1e-3, 1e9])
def test_many_distinct_keys(spread):
    keys = np.random.default_rng(0).integers(-3000, 3000, 5000) * spread
    source = "table G[g] = by T.K\nG.N = count(T.*)\nT.N = G.N[-T.K]"
    result, counts = envdiff.run(source, inputs={"T": {"K": keys}}), pd.Series(keys).value_counts()
    assert_close(result["G.N"], counts.sort_index())
    assert_close(result["T.N"], pd.Series(-keys).map(counts).fillna(0))


def test_the_calendar_over_four_centuries():
    days = pd.Series(np.arange("1800-01-01", "2200-01-01", dtype="M8[D]"))
    result = envdiff.run(
        "keep span date = [date(1800, 1, 1) .. date(2199, 12, 31)]\n"
        "Day.Code = 10000 * year(date) + 100 * monthNum(date) + weekNum(date)\n"
        "Day.Weekday = date - monday(date)\nDay.Length = monthEnd(date) - monthStart(date) + 1"
    )
    assert_close(result["Day.Code"], 10000 * days.dt.year + 100 * days.dt.month + days.dt.isocalendar().week)
    assert_close(result["Day.Weekday"], days.dt.day_of_week)
    assert_close(result["Day.Length"], days.dt.days_in_month)
