"""What a script's comments say that it gives."""

import json
import re

import numpy as np

CLAIM = re.compile(r"(?P<name>[\w.]+) = (?P<json>.+?)(?: ± (?P<tolerance>\S+))?")


def check_claims(source, result):
    """A claim is a comment `// gives NAME = JSON`, which may end in `± tolerance`.

    `fit.loss`, `fit.validation_loss` and `fit.METRIC` name the curves of the last block.
    """
    curves = {}
    for fit in result.fits[-1:]:
        curves = {"loss": fit.loss, "validation_loss": fit.validation_loss, **fit.metrics}
    for text in re.findall(r"// gives (.*)", source):
        claim = CLAIM.fullmatch(text.strip())
        assert claim, f"not of the form NAME = JSON: {text}"
        name = claim["name"]
        actual = np.asarray(curves[name.removeprefix("fit.")] if name.startswith("fit.") else result[name])
        expected = np.asarray(json.loads(claim["json"]))
        assert actual.shape == expected.shape, text
        if expected.dtype.kind in "if":
            np.testing.assert_allclose(actual, expected, 1e-12, float(claim["tolerance"] or 0), err_msg=text)
        else:
            assert actual.astype(expected.dtype.type).tolist() == expected.tolist(), text
