"""Text from outside that UTF-8 or XML cannot hold."""

import re

# JSON can escape half of a surrogate pair, and a file name's stray bytes are read as such halves.
_ILL_FORMED = re.compile("[\ud800-\udfff\ufffe\uffff]")


def well_formed(text: str) -> str:
    return text if text.isascii() else _ILL_FORMED.sub("\ufffd", text)


def is_well_formed(text: str) -> bool:
    return _ILL_FORMED.search(text) is None
