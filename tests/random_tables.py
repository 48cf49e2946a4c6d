"""The tables of a random script, both as statements and as the naive evaluator's lines.

An arrow points upstream. Bulk and Picks are `where` tables. Any table but Day and Week may be empty.

    Picks -> ShopItems -> Shops, Items        Shops -> Regions
    Bulk  -> Sales     -> Shops, Day          Day   -> Week
             ShopDays  -> Shops, Day
             ItemDays  -> Items, Day
             Staff     -> Shops
"""

import math

from naive import Table

SHORT = [0, 1, 2, 2, 3, 3, 3, 4, 4, 5]
LONG = [7, 8, 9, 16, 17, 19] * 2 + [64, 65]  # vectors have 4 to 16 lanes
SUNDAY = "date(2025, 1, 5)"  # day 0, so that day 1 starts a week
# How a script writes the key of each table's line, as a number.
DIMENSIONS = {
    "Shops": "shop", "Regions": "region", "Items": "item", "Sales": "sale", "Staff": "worker", "Bulk": "bulk",
    "Picks": "pick", "Day": "Day.N", "Week": "Week.N",
}  # fmt: skip


def random_tables(rng, sizes):
    """The tables by name, and the statements that declare each, upstream first. Sizes not given are drawn."""
    tables, declarations = {}, {}

    def add(name, parents, lines, declaration, sides=None):
        upstream = frozenset(sides or [name]).union(*(tables[parent].upstream for parent in parents))
        tables[name], declarations[name] = Table(name, lines, sides or (name,), upstream), declaration
        return lines

    def numbered(name, parents, lines, declaration):
        return add(name, parents, [line | {name: n} for n, line in enumerate(lines, 1)], declaration)

    def cross(name, first, second):
        lines = [a | b for a in tables[first].lines for b in tables[second].lines]
        return add(name, (first, second), lines, f"table {name} = cross({first}, {second})", (first, second))

    size = {name: rng.choice(SHORT) for name in ("Shops", "Items", "Day")} | {"Sales": rng.randrange(10)}
    if not sizes and rng.random() < 0.4:
        sizes = {rng.choice(list(size)): rng.choice(LONG)}
    size |= sizes
    shops, items, days, sales = size["Shops"], size["Items"], size["Day"] or 9, size["Sales"] * bool(size["Shops"])
    a, b = rng.randrange(1, 6), rng.randrange(1, 6)

    add("Regions", [], [{"Regions": n} for n in sorted({(n + 1) % 2 for n in range(shops)})], "")
    text = f"table Shops[shop] = extend.range({shops})\ntable Regions[region] = by (shop mod 2)"
    shop_lines = numbered("Shops", ["Regions"], [{"Regions": (n + 1) % 2} for n in range(shops)], text)
    numbered("Week", [], [{}] * math.ceil(days / 7), "")
    text = f"keep span date = [{SUNDAY} + 1 .. {SUNDAY} + {days}]\nDay.N = date - {SUNDAY}"
    text += f"\nWeek.N = week - week({SUNDAY})"
    day_lines = numbered("Day", ["Week"], [{"Week": n // 7 + 1} for n in range(days)], text)
    numbered("Items", [], [{}] * items, f"table Items[item] = extend.range({items})")

    lines = [shop_lines[(n * a + n // 3) % shops] | day_lines[(n * b + n // 2) % days] for n in range(1, sales + 1)]
    text = f"table Sales[sale] = extend.range({sales})"
    text += f"\nexpect Sales.shop = 1 + (sale * {a} + floor(sale / 3)) mod {shops or 1}"
    text += f"\nexpect Sales.date = {SUNDAY} + 1 + (sale * {b} + floor(sale / 2)) mod {days}"
    lines = [line for line in numbered("Sales", ["Shops", "Day"], lines, text) if (line["Sales"] + a) % 3]
    numbered("Bulk", ["Sales"], lines, f"table Bulk[bulk] = where (sale + {a}) mod 3 > 0")
    lines = [line for line in shop_lines for _ in range((line["Shops"] * 3 + b) % 4)]
    numbered("Staff", ["Shops"], lines, f"table Staff[worker] = extend.range((shop * 3 + {b}) mod 4)")

    cross("ShopDays", "Shops", "Day")
    cross("ItemDays", "Items", "Day")
    lines = [line for line in cross("ShopItems", "Shops", "Items") if (line["Shops"] + line["Items"] + b) % 3]
    numbered("Picks", ["ShopItems"], lines, f"table Picks[pick] = where (shop + item + {b}) mod 3 > 0")
    return tables, declarations
