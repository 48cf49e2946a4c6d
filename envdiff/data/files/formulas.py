"""The apostrophe that keeps a spreadsheet from running a CSV's text as a formula."""

import re

# Text that already looks protected gets one more apostrophe, so that reading can always take one off.
_RISKY = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def protected(text: str) -> str:
    return f"'{text}" if _RISKY.match(text) else text


def unprotected(text: str) -> str:
    return text[1:] if text.startswith("'") and _RISKY.match(text) else text
