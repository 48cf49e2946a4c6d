"""The apostrophe that keeps a spreadsheet from running a CSV's text as a formula."""

import pyarrow.compute as pc

from envdiff.base.arrow import Arrow, joined
from envdiff.base.spelling import NUMBER, SPACES

# Text that already looks protected gets one more apostrophe, so that reading can always take one off.
_RISKY = rf"'*([{SPACES}]*[=+\-@]|[\t\r])"


def protected(texts: Arrow) -> Arrow:
    is_risky = pc.and_not(pc.match_substring_regex(texts, f"^{_RISKY}"), pc.match_substring_regex(texts, f"^{NUMBER}$"))
    return pc.if_else(is_risky, joined("'", texts), texts)


def unprotected(texts: Arrow) -> Arrow:
    return pc.replace_substring_regex(texts, f"^'({_RISKY})", r"\1")
