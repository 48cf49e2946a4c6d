"""Scripts that must give the same on a cluster as on one machine. Each follows `cluster_data.READ`."""

import random

POISSON = """
autodiff Sales {} with
  params Skus.Level auto
  params slope auto
  params lift auto
  export Sales.Mean = exp(Skus.Level + slope * log(Sales.Price) + lift * Sales.X)
  return -loglikelihood.poisson(Sales.Mean, Sales.Units)
"""
BY_SKU = """
autodiff Skus {} with
  params Skus.Level auto
  params slope auto
  export Sales.Fitted = Skus.Level + slope * Sales.X
  export Skus.Error = sum((Sales.Fitted - Sales.Y)^2)
  return Skus.Error
"""

SCRIPTS = {
    "aggregates": """
Skus.Total = sum(Sales.Units * Skus.Weight)
Skus.Mean = avg(Sales.Y) when (Sales.X > 1.5) default -1
Skus.Spread = stdev(1e6 + Sales.Y)
Skus.Shop = max(Sales.Shop)
Skus.Latest = last(Sales.Shop) sort Sales.Price
Skus.Best = argmax(Sales.Units, Sales.Date)
Skus.Shops = distinct(Sales.Shop)
Skus.Log = if Skus.Weight > 5 then sum(log(Sales.X)) else 0
Sales.Share = Sales.Price / sum(Sales.Price) by [Sales.Shop, Skus.Group]
Skus.Peers = count(Sales.*) by Sales.Shop at "east"
Sales.Centred = Sales.X - avg(Sales.X)
Week.Units = sum(Sales.Units)
show summary "All" with logSumExp(Sales.Y), any(Sales.X > 9), ratio(Sales.X > 0), stdevp(Sales.Centred)
""",
    "gathered aggregates": """
Skus.Median = median(log(Sales.X)) when (Sales.X > 0)
Sales.Running = cumsum(Sales.Units) by [Sales.Sku, Sales.Shop] scan Sales.Price
middle = percentile(Sales.Y; 0.3)
Skus.Stock = each Skus
  stock = 5
  Sales.Left = each Sales scan Sales.Price
    keep stock
    stock = max(0, stock + 1 - Sales.Units)
    return stock
  return sum(Sales.Left)
""",
    "tables and filters": """
table Shops[shop2] = by Sales.Shop
table Pairs = cross(Skus, Shops)
Pairs.Units = sum(Sales.Units)
table Powers[power] = extend.range(3)
table Terms = cross(Sales, Powers)
Sales.Sum = sum(Sales.X ^ Powers.N into Terms)
table Dear = where Sales.Price > 2.5
Dear.Weight = Skus.Weight[Sales.Sku] * Sales.Y
Shops.Dear = sum(Dear.Weight)
table Items = extend.range(Sales.Units)
items = sum(Items.N)
Sales.Noise = random.normal(0 into Sales, 1)
where Sales.X > 0
  Sales.Log = log(Sales.X)
  where Skus.Weight > 1.5
    Shops.Log = avg(Sales.Log)
    show table "Top" with Sales.Shop, Sales.Log order by Sales.Shop desc, Sales.Log limit 7
loop 2
  Sales.Y = Sales.Y - max(Sales.Y)
show table "Few" with Sales.Sku, Sales.Y limit 3
show assert "Positive" with Sales.Price > 0
keep where Sales.Units > 2
left = count(Sales.*)
""",
    "newton": POISSON.format("validation: 0.2") + "error = stderr(slope * avg(Sales.Price))\n",
    "robust errors, a penalty and a bound": """
Sales.Late = Sales.Date > date(2024, 2, 25)
autodiff Sales validation: Sales.Late with
  params Skus.Level auto
  params slope auto
  params lift in [0.5 ..] auto(1, 0)
  penalize 0.1 * sum(Skus.Level^2)
  gap = Skus.Level + slope * Sales.X + lift * (Sales.Price - 2) - Sales.Y
  return (gap^2, size: abs(gap))
Skus.Error = stderr(Skus.Level + slope) default 0
""",
    "clustered errors": POISSON.format("cluster: Sales.Shop") + "error = stderr(slope)\n",
    "separate problems": """
autodiff Sales with
  params Skus.Level auto(0, 0)
  params Skus.Slope auto(0, 0)
  return (Skus.Level + Skus.Slope * Sales.X - Sales.Y)^2
Skus.Error = stderr(Skus.Slope) default 0
""",
    "a kink": """
autodiff Sales with
  params level auto
  params slope auto
  return abs(level + slope * Sales.X - Sales.Y)
""",
    "a design that needs a shear": """
Sales.Time = 1.7e9 + 100 * Sales.X
autodiff Sales with
  params level auto
  params slope auto
  export Sales.Fitted = level + slope * Sales.Time
  return (Sales.Fitted - Sales.Y)^2
level = 0
""",
    "a runaway": """
autodiff Sales with
  params Skus.Level auto
  return -loglikelihood.poisson(exp(Skus.Level), if Skus.Group == "a" then 0 else Sales.Units)
Skus.Level = if Skus.Group == "a" then 0 else Skus.Level
""",
    "two large tables": """
read "sales/*.parquet" as Returns expect [sku] with
  Sku : text
  X : number
table Dear = where Sales.Price > 2
where Sales.X > -1
  autodiff Skus mode: "gradient" validation: 0.3 with
    params a auto
    params Skus.Level auto
    export Dear.Z = a + Skus.Level
    return (a * sum(Returns.X) + Skus.Level - avg(Sales.Y) + count(Dear.*))^2
""",
}


def random_script(seed):
    """A relational feature, a filter and a fit. The seed's last two bits choose the block's table and its method."""
    pick = random.Random(seed).choice
    aggregate = f"{pick(['avg', 'max', 'min', 'stdevp', 'logSumExp'])}({pick(['Sales.X', 'Sales.Price'])})"
    keys = pick(["Sales.Shop", "[Sales.Shop, Skus.Group]", "Sales.Date"])
    effect = pick(["Skus.Level", "Shops.Level", "Groups.Level"])
    mean = f"{effect} + slope * Sales.Feature"
    loss = pick([f"({mean} - Sales.Y)^2", f"-loglikelihood.poisson(exp({mean}), Sales.Units)"])
    table, loss = ("Skus", f"sum({loss})") if seed & 1 else ("Sales", loss)
    optimizer, split = "lbfgs" if seed & 2 else "newton", pick(["", "validation: 0.25", "train: Skus.Weight > 1.2"])
    return f"""
table Shops[shop2] = by Sales.Shop
table Groups[group2] = by Skus.Group
Sales.Feature = Sales.X * Skus.Weight - {aggregate} by {keys}
where {pick(["Sales.Price > 1.3", "Sales.Date > date(2024, 1, 9)", 'Sales.Shop != "east"', "Skus.Weight < 1.9"])}
  autodiff {table} optimizer: "{optimizer}" {split} with
    params {effect} auto
    params slope auto
    penalize 0.01 * sum({effect}^2)
    export Sales.Fitted = {mean}
    return {loss}
error = stderr(slope)
"""


SCRIPTS |= {f"random {seed}": random_script(seed) for seed in range(4)}
