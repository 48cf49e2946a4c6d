"""NIST's 27 nonlinear regressions, each from both of its starts, against the certified answers.

`python -m benchmarks.nist FOLDER` takes a folder of the `.dat` files of the Statistical Reference Datasets.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import envdiff

DIGITS = 4  # the usual mark for a pass
_MOST_DIGITS = 11  # that NIST certifies


class Regression(NamedTuple):
    response: str
    model: str
    starts: np.ndarray  # two rows
    certified: np.ndarray
    data: dict[str, np.ndarray]

    @staticmethod
    def read(path: Path) -> "Regression":
        text = path.read_text("ascii")
        [(response, model)] = re.findall(r"^\s+(y|log\[y\])\s+=(.+?)\+\s+e\s*$", text, re.MULTILINE | re.DOTALL)
        values = np.loadtxt(re.findall(r"^\s+b\d+ =(.+)", text, re.MULTILINE))
        header, *lines = text.rpartition("Data:")[2].splitlines()
        data = dict(zip(header.split(), np.loadtxt(lines).T, strict=True))
        return Regression(_translated(response), _translated(model), values[:, :2].T, values[:, 2], data)

    def script(self, start: np.ndarray, options: str) -> str:
        parameters = "".join(f"  params b{n} auto({value:.12f}, 0)\n" for n, value in enumerate(start, 1))
        return f"autodiff T {options} with\n{parameters}  return ({self.response} - ({self.model}))^2"


def _translated(formula: str) -> str:
    for old, new in {"[": "(", "]": ")", "**": "^", "-.5": "-0.5", "arctan": "atan", "pi": repr(np.pi)}.items():
        formula = formula.replace(old, new)
    return re.sub(r"\b([xy]\d?)\b", r"T.\1", " ".join(formula.split()))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optimizer", choices=["newton", "lbfgs"])
    arguments = parser.parse_args()
    options, passes = f'optimizer: "{arguments.optimizer}"' if arguments.optimizer else "", []
    for path in sorted(arguments.folder.glob("*.dat")):
        regression = Regression.read(path)
        for number, start in enumerate(regression.starts, 1):
            result = envdiff.run(regression.script(start, options), inputs={"T": regression.data})
            fit, found = result.fits[0], np.array([result[f"b{n + 1}"] for n in range(len(start))])
            digits = -np.log10(max(np.abs(found / regression.certified - 1).max(), 10.0**-_MOST_DIGITS))
            passes.append(digits >= DIGITS and bool(fit.converged))
            remarks = " ".join(["FAILED"] * (not passes[-1]) + [finding.kind for finding in fit.findings])
            print(f"{path.stem:9} start {number} {digits:5.1f} digits {fit.epochs:5} iterations  {remarks}".rstrip())
    print(f"{sum(passes)} of {len(passes)} converged to {DIGITS} digits")
    return not (passes and all(passes))


if __name__ == "__main__":
    sys.exit(main())
