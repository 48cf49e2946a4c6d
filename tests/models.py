"""Random small schemas, and random losses over them that use every way to reach a parameter."""

import numpy as np

SCHEMA = """
table Stores[store] = by Sales.Store
table Items[item] = by Sales.Item
table Regions[region] = by store mod 2
table K[k] = extend.range({width})
table SK = cross(Stores, K)
table KI = cross(K, Items)
table SI = cross(Stores, Items)
Stores.Count = (store * 3 + {width}) mod 4
table Staff = extend.range(Stores.Count)
Sales.Name = "n\\{{item mod 3}}"
SI.Q = sum(Sales.Q)
SK.Z = cos(store + 2 * k)
K.Z = sin(3 * k)
Staff.Z = Staff.N / 3
"""
# Each parameter, with a formula for its start that gives no two entries the same value.
PARAMETERS = {
    "a": "0.7",
    "b": "-0.4",
    "Stores.P": "sin(store + 1)",
    "Items.P": "cos(item * 1.3)",
    "Regions.P": "0.3 + region",
    "K.P": "0.9 * cos(k * 2.1)",
    "SK.P": "sin(store * 1.7 + k)",
    "KI.P": "cos(item * 0.6 - k * 1.1)",
    "Sales.P": "0.5 * Sales.X",
    "Staff.P": "sin(Staff.N + store * 0.37)",
}
FILTERS = ["", "", "", "keep where Sales.X > -0.5", "keep where k != 2", "keep where SK.Z > -0.5"]

# For each observation table: what is one number there, and what is a vector over each inner table.
_LOOKUPS = ["Items.P[item + 1] default 0", "Stores.P[0] default 0", "K.P[2] default 0.25"]
LEAVES = {
    "Sales": {
        "": ["Stores.P", "Items.P", "Regions.P", "Sales.P", "Sales.X", "SI.Q", "SK.P[k: item] default 0", *_LOOKUPS,
             '(if contains(Sales.Name, "1") then a else b)', "Stores.P[item] default 0", "K.P[round(3 * a)] default 0"],
        "K": ["K.P", "SK.P", "KI.P", "K.Z", "SK.Z", "K.P[k - 1] default 0", "SK.P[store: item] default 0"],
        "Staff": ["Staff.P", "Staff.Z"],
    },
    "Stores": {
        "": ["Stores.P", "Regions.P", "Stores.P[store + 1] default 0"],
        "K": ["K.P", "SK.P", "K.Z", "SK.Z", "SK.P[k: k + store] default 0"],
        "Items": ["Items.P", "SI.Q", "KI.P[k: 1] default 0"],
        "Sales": ["Sales.P", "Sales.X", "Items.P", "SI.Q", "Stores.P[item] default 0"],
        "Staff": ["Staff.P", "Staff.Z"],
        "KI": ["KI.P", "K.P", "Items.P", "SK.P"],
    },
    "SK": {"": ["SK.P", "K.P", "Stores.P", "SK.Z"], "Items": ["KI.P", "SI.Q", "Items.P"]},
    "Scalar": {
        "": ["Stores.P[1] default 0"], "K": ["K.P", "K.Z"], "SK": ["SK.P", "K.P", "Regions.P"],
        "Sales": ["Sales.X", "Items.P"],
    },
}  # fmt: skip
_KEYS = {
    "K": "k mod 2",
    "Items": "item mod 2",
    "Sales": "Sales.Name",
    "Staff": "Staff.N mod 2",
    "KI": "item",
    "SK": "k",
}
_ORDERS = {"K": "-k", "Items": "-item", "Sales": "Sales.X", "Staff": "-Staff.N", "KI": "k", "SK": "SK.Z"}
_UPSTREAM = {("Stores", "Sales"): ["Items"], ("Stores", "KI"): ["K", "Items"], ("Scalar", "SK"): ["K"]}
SMOOTH = ["sin({})", "tanh({})", "exp(tanh({}))", "log(1 + ({})^2)", "softplus({})", "sqrt(2 + sin({}))", "-({})"]
FRAGILE = ["log({})", "sqrt({})", "1 / (round({}))", "exp(400 * ({}))", "max(0, log({}))", "1 / (1 + exp(900 * ({})))"]


class Model:
    """`script(options)` is a whole script."""

    def __init__(self, seed, functions=SMOOTH, draws=False):
        self.rng = rng = np.random.default_rng(seed)
        lines = int(rng.integers(3, 24))
        self.sales = {
            "Store": rng.integers(0, 5, lines),
            "Item": rng.integers(0, 7, lines),
            "Q": rng.uniform(0, 1, lines),
            "X": np.append(rng.normal(size=lines - 1), 1.0),
        }
        self.functions, self.draws = functions, draws
        self.schema = SCHEMA.format(width=self.pick([1, 3, 4, 9]))
        self.filter, self.table = self.pick(FILTERS), self.pick(["Sales", "Sales", "Stores", "Stores", "SK", "Scalar"])
        if self.table == "SK" and "SK" in self.filter:
            self.filter = ""
        self.leaves = {table: list(leaves) for table, leaves in LEAVES[self.table].items()}
        self.leaves[""] += ["a", "b", "0.5"]
        self.body = []
        for _ in range(rng.integers(1, 4)):
            self.statement()
        self.loss = f"{self.expression('', 2)} + {self.leaves[''][-1]}"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def expression(self, table, depth):
        if depth == 0:
            return f"({self.pick(self.leaves[table if self.rng.random() < 0.75 else ''])})"
        x, y = self.expression(table, depth - 1), self.expression(table, depth - 1)
        forms = [f"({x} + {y})", f"({x} * {y})", f"({x} - {y})", f"({self.pick(self.functions).format(x)})"]
        forms += [f"(if {x} > 0.123 then {y} else {x} * 2)", f"({x} * {y})"]
        return self.pick(forms + [f"random.normal({x}, 0.1)"] * self.draws)

    def vector(self, table):
        return f"({self.expression(table, 1)} into {table})"

    def statement(self):
        name, table = f"v{len(self.body)}", self.pick([table for table in self.leaves if table])
        value = self.vector(table)
        aggregator = self.pick(["sum", "sum", "avg", "min", "max", "product"])
        when = self.pick(["", "", f" when ({self.vector(table)} > 0.123)"])
        kind = self.pick(["whole", "whole", "by", "at", "scan", "each", "each", "upstream", "kept vector"])
        if kind == "by":
            self.column(table, name, f"{aggregator}({value}){when} by ({_KEYS[table]})")
        elif kind == "scan":
            self.column(table, name, f"{aggregator}({value}){when} scan ({_ORDERS[table]})")
        elif kind == "upstream" and (self.table, table) in _UPSTREAM:
            self.column(self.pick(_UPSTREAM[self.table, table]), name, f"{aggregator}({value}){when} default a")
        elif kind == "each":
            inner = [each for each in self.leaves if each and each != table and table in ("K", "Items")]
            nested = (
                f" + tanh(sum({self.vector(self.pick(inner))} * s{name}))" if inner and self.rng.random() < 0.5 else ""
            )
            self.body.append(f"s{name} = {self.expression('', 1)}")
            self.column(
                table,
                name,
                f"each {table} scan {self.pick(['auto', _ORDERS[table]])}\n"
                f"    keep s{name}\n    gap = {value} - s{name}\n"
                f"    s{name} = tanh(s{name} + a * gap){nested}\n    return gap * b",
            )
            self.leaves[""].insert(0, f"s{name}")
        elif kind == "kept vector" and table in ("Items", "Staff") and "K" in self.leaves:
            self.body.append(f"K.h{name} = {self.vector('K')}")
            self.column(
                table,
                name,
                f"each {table} scan auto\n    keep K.h{name}\n"
                f"    K.h{name} = tanh(K.h{name}[k + 1] * a + K.P * {value})\n    return sum(K.h{name})",
            )
            self.leaves["K"].append(f"K.h{name}")
        else:
            key = '"n1"' if table == "Sales" else "1"
            self.body.append(
                f"{name} = {aggregator}({value}){when}" + f" by ({_KEYS[table]}) at {key}" * (kind == "at")
            )
            self.leaves[""].append(name)

    def column(self, table, name, value):
        self.body += [f"{table}.{name} = {value}", f"t{name} = sum(sin({table}.{name}))"]
        self.leaves[table].append(f"{table}.{name}")
        self.leaves[""].append(f"t{name}")

    def script(self, options):
        starts = "".join(f"{name} = {start}\n" for name, start in PARAMETERS.items())
        lines = [*(f"params {name}" for name in PARAMETERS), *self.body, f"return ({self.loss}; extra: a * b)"]
        block = "".join(f"  {line}\n" for line in lines)
        return f"{self.schema}{starts}{self.filter}\nautodiff {self.table} {options} with\n{block}"

    def inputs(self):
        return {"Sales": self.sales}
