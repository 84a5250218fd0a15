"""Pasting advice into an example bot, where each part's comment says that it goes."""

import re
import textwrap


def parts_of(code):
    """Each comment, with the lines under it."""
    return [(one[1], one[2].strip()) for one in re.finditer(r"^# (.*):\n((?:(?!# ).*\n?)*)", code, re.M)]


def pasted(source, code):
    for place, lines in parts_of(code):
        old, new = _edit(place, lines)
        source, count = re.subn(old, lambda found, new=new: new.replace("@@", found[0]), source, count=1)
        assert count, place
        if agent := re.search(r"use (\w+) wherever the bot uses Agent", place):
            source = source.replace("Agent(instructions", f"{agent[1]}(instructions")
    return source


def _edit(place, lines):
    """What to find, and what to put there. `@@` stands for what was found."""
    body = textwrap.indent(lines, "    ").lstrip()
    edits = {
        "At the top of the file": (r"API = \{", f"{lines}\n\n@@"),
        "just before the TTS service": (r"OpenAITTSService\(\*\*API\),", f"{lines} @@"),
        "just after the TTS service": (r"OpenAITTSService\(\*\*API\),", f"@@ {lines}"),
        "Just before session.start": (r"await session\.start", f"{body}\n    @@"),
        "in place of its result_callback": (r"await params\.result_callback.*", body),
        "in place of its return": (r'return "There is.*', body),
    }
    if known := next((edit for words, edit in edits.items() if words in place), None):
        return known
    owner = re.match(r"In (\w+)\(", place)[1]
    return rf"{owner}\(", f"@@{lines} "
