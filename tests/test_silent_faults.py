"""No silent wrong value: whole kinds of mistakes, on columns and on tapes, and the accuracy of sums."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import envdiff

ENGINES = ("python", "native")
SHOPS = """table Shops[shop] = extend.range(2)
table Cities[city] = by (shop > 0)
table Sales = extend.range(2 into Shops)
table Staff = extend.range(3 into Shops)
table Returns = with
  [| as Shop, as Units |]
  [| 1, 5 |]
  [| 2, 70 |]
"""


def refusal(source, **options):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        envdiff.run(source, **options)
    return caught.value


def block(table, *lines):
    body = "".join(f"  {line}\n" for line in lines)
    return f'{SHOPS}autodiff {table} mode: "gradient" with\n  params a auto(1, 0)\n  params Cities.W auto(1, 0)\n{body}'


@pytest.mark.parametrize("form", ["T.Y = {}", "T.Y = each T\n  return {}"])
@pytest.mark.parametrize(
    "value",
    [
        "log(T.N - 2.5) > 0",
        "log(T.N - 2.5) != 0",
        "f(log(T.N - 2.5))",
        "(if log(T.N - 2.5) < 0 then 1 else 2)^0",
        "T.N > 0 and 1 + log(T.N - 2.5) <= 0",
        "count(log(U.N - 2.5) > 0)",
        "avg(U.N) when (log(U.N - 2.5) > 9)",
        "all(log(U.N - 2.5) > 0)",
        "U.N[log(T.N - 2.5)] default 0",
        "sum(U.N) by U.N at log(T.N - 2.5)",
    ],
)
def test_what_is_undefined_is_blamed_on_its_operation(form, value):
    head = "table T = extend.range(3)\ntable U = extend.range(3)\ndef pure f(x: number) with\n  return x > 0\n"
    assert refusal(head + form.format(value)).span.text in ("log(T.N - 2.5)", "log(U.N - 2.5)")


@pytest.mark.parametrize("lines", [512, 513])
@pytest.mark.parametrize("key", ["(1 / (T.N - 2))", "((T.N - 2) / (T.N - 2))"])
@pytest.mark.parametrize(
    "statement",
    [
        "T.Y = count(T.*) by {}",
        "T.Y = count(T.*) by T.N at {}",
        "T.Y = rank() scan {}",
        "T.Y = T.N[{}]",
        "y = first(T.N) sort {}",
        "y = distinct({})",
        "table G = by {}",
        'show table "" with T.N order by {}',
        "T.Y = each T scan {}\n  return 1",
        "T.Y = each T\n  return T.N[{}]",
    ],
)
def test_a_key_must_be_finite(lines, key, statement):
    assert "line 2 of `T`" in refusal(f"table T = extend.range({lines})\n" + statement.format(key)).message


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("use", ["(if U.K > 5 then a else 2 * a)", "a * U.K^0"])
def test_a_fault_in_a_kept_column_reaches_a_later_turn(engine, use):
    source = f"""table T = extend.range(3)
table U = extend.range(2)
U.K = 0
autodiff Scalar mode: "gradient" with
  params a auto
  T.Y = each T scan auto
    keep U.K
    y = sum({use})
    U.K = U.N[T.N + 1] default fail
    return y
  return sum(T.Y)"""
    assert "the key is missing" in refusal(source, engine=engine).message


@pytest.mark.parametrize(
    "lines",
    [
        ["u = exp(a * shop)", "return u / sum(u)"],
        ["return a * shop + sum(Cities.W^2)"],
        ["return sum(a^2)"],
        ["return max(a * shop)"],
        ["return logSumExp(a * shop)"],
        ["total = sum(a * shop)", "return sqrt(total)"],
        ["return a * sum(shop)"],
        ["return shop * sum(a * shop)"],
        ["return if shop > 1 then sum(a * shop) else 0"],
        ["x = 0", "loop 2", "  x = x * x + sum(a * shop)", "return x"],
        ["Sales.X = sum(a * shop)", "return sum(Sales.X)"],
    ],
)
def test_a_block_cannot_aggregate_one_value(lines):
    message = refusal(block("Shops", *lines)).message
    assert "`autodiff Choices`" in message and "`penalize`" in message


@pytest.mark.parametrize("loss", ["sum(a * shop) into Cities", "sum(a * Sales.N) into Cities"])
def test_one_shop_is_not_its_city(loss):
    assert "`autodiff Cities`" in refusal(block("Shops", f"return {loss}")).message


@pytest.mark.parametrize(
    ("table", "loss", "gradient"),
    [
        ("Shops", "sum(a * sum(Sales.N))", 6),
        ("Sales", "sum(a * Staff.N * Sales.N) into Shops", 36),
        ("Shops", "sum(a * Returns.Units) when (Returns.Shop == shop)", 75),
        ("Shops", "sum(a * Returns.Units) into Scalar", 150),
    ],
)
def test_aggregates_that_say_what_they_mean(table, loss, gradient):
    assert envdiff.run(block(table, f"return {loss}"))["a"] == gradient


@pytest.mark.parametrize(
    "source",
    [
        SHOPS + "Shops.X = 1 + sum(Returns.Units)",
        SHOPS + "Cities.X = count(Returns.*)",
        SHOPS + 'show table "" with shop, max(Returns.Units)',
        SHOPS + 'show table "" with sum(Returns.Units) group by shop',
        SHOPS + "Shops.X = each Shops\n  return sum(Returns.Units)",
        block("Shops", "return a * sum(Returns.Units)"),
    ],
)
def test_a_forgotten_link_shows_its_expect(source):
    assert "`expect Returns.shop = Returns.Shop`" in refusal(source).message


def test_siblings_are_told_to_aggregate_and_not_to_cross():
    message = refusal(SHOPS + "Sales.X = Sales.N * Staff.N").message
    assert "into Shops" in message and "cross" not in message


@pytest.mark.parametrize("use", ["  return SD.W[shop: 3, date: -1]", "  return 0\nSD.X = SD.W[shop: 3, date: -1]"])
def test_a_lag_does_not_excuse_another_unknown_key(use):
    source = f"""keep span date = [date(2025, 1, 1) .. date(2025, 1, 2)]
table Shops[shop] = extend.range(2)
table SD = cross(Shops, Day)
autodiff SD epochs: 1 with
  params SD.W auto
{use}"""
    assert refusal(source).span.text == "SD.W[shop: 3, date: -1]"


@pytest.mark.parametrize("form", ["Shops.Y = {}", "Shops.Y = each Shops\n  return {}"])
@pytest.mark.parametrize("call", ["sum(Sales.N)", "max(Sales.N)", "all(Sales.N > 0)", "count(Sales.*)"])
def test_default_fail_refuses_only_an_empty_group(form, call):
    source = SHOPS + form.format(call + " when (Sales.N > {}) default fail")
    assert envdiff.run(source.format(1))["Shops.Y"].all()
    assert "line 2 of `Shops`" in refusal(source.format("shop")).message


def test_sums_by_group_are_accurate_at_each_groups_own_scale():
    groups = np.arange(150_000) % 3
    values = np.array([1e9, 1.0, 1e-9])[groups] * 1.1
    source = "table G = by T.K\nG.S = sum(T.X)"
    sums = envdiff.run(source, inputs={"T": {"K": groups, "X": values}})["G.S"]
    np.testing.assert_allclose(sums, [math.fsum(values[groups == group]) for group in range(3)], rtol=3e-16)


@pytest.mark.parametrize("values", [[0, -40], [800, 799, 800, -800], [-900, -901], [3], np.sin(np.arange(500))])
@pytest.mark.parametrize("engine", ENGINES)
def test_log_sum_exp(values, engine):
    source = """table One = extend.range(1)
plain = logSumExp(T.X)
T.Running = logSumExp(T.X) scan auto
One.Taped = each One
  return logSumExp(T.X)
T.Y = T.X
autodiff Scalar mode: "gradient" with
  params T.X
  params T.Y
  T.SoFar = logSumExp(T.Y) scan auto
  return logSumExp(T.X) + sum(T.SoFar)"""
    values = np.array(values, float)
    result = envdiff.run(source, inputs={"T": {"X": values}}, engine=engine)
    heads = [values[: end + 1] for end in range(len(values))]
    np.testing.assert_allclose([result["plain"], *result["One.Taped"]], logsumexp(values), rtol=1e-14)
    np.testing.assert_allclose(result["T.Running"], [logsumexp(head) for head in heads], rtol=1e-14)
    np.testing.assert_allclose(result["T.X"], softmax(values), rtol=1e-13)
    shares = sum(np.pad(softmax(head), (0, len(values) - len(head))) for head in heads)
    np.testing.assert_allclose(result["T.Y"], shares, rtol=1e-12)
