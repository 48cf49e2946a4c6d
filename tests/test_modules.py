"""`import`, and what a module may hold."""

import pytest

import envdiff

LIBRARY = """
import "../units" as U
const secret = 3
export const rate = secret * U.dozen
export def autodiff pure scaled(x: number) with
  return x * secret
export table Sizes[size] = with
  [| as Size, as Litres |]
  [| "S", 1 |]
  [| "L", 5 |]
export table enum Colour = "red", "blue"
"""


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "project"
    (folder / "lib").mkdir(parents=True)
    (folder / "lib" / "shop.nvn").write_text(LIBRARY)
    (folder / "units.nvn").write_text("export const dozen = 12\nconst secret = 100")
    (tmp_path / "outside.nvn").write_text("export const x = 1")

    def run(script, module="", **settings):
        (folder / "other.nvn").write_text(module)
        (folder / "main.nvn").write_text(script)
        return envdiff.run_file(folder / "main.nvn", **settings)

    return run


def test_each_module_has_its_own_names(run):
    result = run("""
secret = 7
import "lib/shop" as Shop
import "units.nvn" with dozen
def pure both(x: number) with
  return Shop.scaled(x) + Shop.rate + dozen
y = both(secret)
litres = Shop.Sizes.Litres["L"] + sum(Shop.Sizes.Litres) + count(Shop.Colour.*)
""")
    assert (result["y"], result["secret"], result["litres"]) == (7 * 3 + 36 + 12, 7, 5 + 6 + 2)
    assert dict(result)["Shop.rate"] == 36
    assert result["Shop.Sizes.Litres"].tolist() == [1, 5]


def test_a_modules_table_has_its_dimension(run):
    script = 'import "lib/shop" with\n  Sizes\nexpect T.size = T.S\nT.Litres = Sizes.Litres'
    assert run(script, inputs={"T": {"S": ["L", "S"]}})["T.Litres"].tolist() == [5, 1]


def test_a_module_may_be_in_the_data_folder(run, tmp_path):
    assert run('import "../outside" with x', data=tmp_path)["x"] == 1
    assert envdiff.run('import "outside" with x', data=tmp_path)["x"] == 1


def test_a_session_may_import_again(run, tmp_path):
    session = envdiff.Session(data=tmp_path / "project")
    session.run('import "lib/shop" as Shop')
    assert session.run('import "lib/shop" as Shop\nx = Shop.rate + sum(Shop.Sizes.Litres)')["x"] == 42


@pytest.mark.parametrize(
    "script, module, file, message",
    [
        ('import "../outside" as O', "", "main", "outside the script's folder"),
        ('import "unit" as U', "", "main", "not found.*`units.nvn`"),
        ('import "units" with secret', "", "main", "does not export `secret`. Put `export`"),
        ('import "units" as U\nx = U.dozens', "", "main", "Did you mean `dozen`"),
        ('dozen = 1\nimport "units" with dozen', "", "main", "already defined"),
        ('import "units" with dozen\ndozen = 1', "", "main", "is a `const`"),
        ('import "units" as U\ntable U = extend.range(1)', "", "main", "already names a module"),
        ('loop 2\n  import "units" as U', "", "main", "cannot be inside"),
        ('import "other" as O', 'import "other" as O', "other", "cycle"),
        ('import "other" as O', 'show scalar "x" with 1', "other", "holds only constants"),
        ('const a = 1\nimport "other" as O', "export const b = a", "other", "no variable `a`"),
    ],
)
def test_mistakes(run, script, module, file, message):
    with pytest.raises(envdiff.EnvdiffError, match=message) as caught:
        run(script, module)
    assert caught.value.file.endswith(f"{file}.nvn")
