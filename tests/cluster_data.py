"""Random relational data in uneven Parquet parts, and a comparison of two results."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PART_LINES = 200
READ = """
read "skus.parquet" as Skus[sku] with
  Sku : text
  Group : text
  Weight : number
read "sales" as Sales expect [sku, date] with
  Sku : text
  Date : date
  Shop : text
  Price : number
  X : number
  Units : number
  Y : number
"""


def write_data(folder, seed=0, sizes=(150, 0, 390, 7, 180)):
    """Each part has its own order of texts, and only some of them. The last product never sells."""
    random, count = np.random.default_rng(seed), sum(sizes)
    names = np.array([f"sku {number}" for number in random.permutation(13)])
    skus = {"Sku": names, "Group": random.choice(["a", "b", "c"], 13), "Weight": random.uniform(1, 2, 13)}
    pq.write_table(pa.table(skus), folder / "skus.parquet")
    sku = np.minimum(random.integers(0, 6, count) + np.arange(count) * 7 // count, 11)
    price, x = random.uniform(1, 3, count), random.normal(size=count)
    sales = pa.table(
        {
            "Sku": names[sku],
            "Date": np.datetime64("2024-01-01") + np.sort(random.integers(0, 60, count)),
            "Shop": random.choice(["north", "south", "east", "west", "café"], count),
            "Price": price,
            "X": x,
            "Units": random.poisson(np.exp(1 + sku / 10 - 0.7 * np.log(price) + 0.2 * x)),
            "Y": sku + 2 * x + random.normal(size=count),
        }
    )
    (folder / "sales").mkdir()
    for number, (first, size) in enumerate(zip(np.cumsum([0, *sizes]), sizes, strict=False)):
        pq.write_table(sales.slice(first, size), folder / "sales" / f"{number}.parquet", row_group_size=130)
    return sales


def assert_close(found, expected, tolerance=1e-8):
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)


def assert_same_results(found, expected, tolerance=1e-8):
    assert set(found) == set(expected)
    for name in expected:
        try:
            assert_close(found[name], expected[name], tolerance)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    for tile, other in zip(found.tiles, expected.tiles, strict=True):
        assert [item.label for item in tile.items] == [item.label for item in other.items]
        for item, same in zip(tile.items, other.items, strict=True):
            assert_close(item.to_numpy(), same.to_numpy(), tolerance)
    for fit, other in zip(found.fits, expected.fits, strict=True):
        for field in ("method", "training_lines", "validation_lines", "converged", "untouched", "on_bound", "warnings"):
            assert getattr(fit, field) == getattr(other, field), field
        curves = [(each.loss, each.validation_loss, *each.metrics.values()) for each in (fit, other)]
        for curve, same in zip(*curves, strict=True):
            assert_close(curve[-1:], same[-1:], tolerance)
        for name, estimate in other.estimates.items():
            assert_close(np.array(fit.estimates[name], float), np.array(estimate, float), tolerance)
