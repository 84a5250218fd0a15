"""What each term on a page means, for a reader who has never seen Turnscope."""

import re

from markupsafe import Markup, escape

from turnscope.instrumentation.records.turn_record import STAGES

_STAGE_NAMES = {
    "vad": "Voice activity detection, which tells speech from silence.",
    "stt": "Speech to text.",
    "turn": "Turn taking: the agent waits in case the caller has only paused.",
    "app": "A hook, a processor, a hand-over or a blocked event loop, which the turn's notes name.",
    "llm": "The language model, which writes the reply.",
    "chunk": "This is the language model too, writing its first words.",
    "tts": "Text to speech.",
}
TERMS = {
    **{
        stage: f"{_STAGE_NAMES.get(stage, '')} The wait for {what}.".strip() for stage, what in STAGES.items()
    },
    "wait": "The time from the caller's last sound to the agent's answer, after any filler.",
    "first sound": "The time from the caller's last sound to the agent's first, which may be a filler.",
    "latency": "The time from the caller's last sound to the agent's answer: the wait.",
    "filler": "Words or a sound, such as 'one moment', that fill the wait and are not the answer.",
    "median": "The middle value: half were quicker, and half slower.",
    "p50": "The median: half were quicker, and half slower.",
    "p90": "The 90th percentile: one in 10 was slower than this.",
    "p95": "The 95th percentile: one in 20 was slower than this.",
    "p99": "The 99th percentile: one in 100 was slower than this.",
    "n": "How many samples the figure rests on.",
    "95%": "The range in brackets holds the true value, with 95% confidence.",
    "barge-in": "The caller speaks over the agent, which should then stop quickly.",
    "backchannel": "A short sound such as 'mm-hm'. The agent should carry on through it.",
    "cut-off": "The agent began to speak before the caller had finished. It is also called an early reply.",
    "early": "An early reply: the agent began to speak before the caller had finished.",
    "dead air": "A silence inside the agent's reply, while the caller was silent too.",
    "underrun": "The reply's audio ran out in mid-speech, because more was not ready.",
    "speculation": "Work on a reply before the turn is decided. It is dropped if the caller goes on.",
    "word error rate": "The share of the caller's words that the transcript got wrong.",
    "fallback": "A second service, which takes over when the first fails.",
    "budget": "A limit that was set on a figure. A run that goes over it fails.",
    "timed": "How many of the turns got an answer that could be timed.",
    "level": "One amount of load, such as five calls or requests at once.",
    "frontier": "The settings for which no other is both as quick and as seldom early.",
    "harness": "Turnscope's own processes, which play the callers and time the agent.",
    "endless": "A failure counts as a wait that never ends. This figure falls among the failures.",
    "trimmed mean": "The mean without the highest and the lowest tenth. It is not a difference of medians.",
    "saturated": "Turnscope's own machine could not keep up, so the figures say nothing sure of the agent.",
    "lag": "How late Turnscope sent the caller's audio. Over 10 ms puts the figures in doubt.",
    "age": "How old the audio was once it had been processed. Over 40 ms puts the figures in doubt.",
    "ttft": "Time to first token: from the request to the model's first output, reasoning included.",
    "tpot": "Time per output token, after the first.",
    "ttfb": "Time to first byte: from the request to the first audio, silent or not.",
    "first_text": "From the request to the first text that could be spoken.",
    "first_sentence": "From the request to the end of the first sentence.",
    "first_audible": "From the request to the first sample that can be heard.",
    "first_partial": "From the start of the speech to the first words of a transcript.",
    "final": "From the end of the speech to its final transcript.",
    "connect": "The time that it took to open a new connection.",
    "real_time_factor": "The time taken to make audio, over its length. Above 1, it cannot keep up.",
    "request id": "The name of this turn in logs and traces.",
}
# These are also plain words, so they are terms only where they stand alone.
_ALONE = {"turn", "app", "tool", "model", "silence", "other", "n", "wait", "final", "timed", "chunk"}
_IN_TEXT = "|".join(map(re.escape, sorted(TERMS.keys() - _ALONE, key=len, reverse=True)))
# The first part of a dotted name is no term, and a setting called latency_ms is not the latency.
_TERM = re.compile(
    rf"(?<![\w-])({_IN_TEXT}|final(?=_ms))(?:s|_ms)?(?![\w-]|\.\w)(?<!\.latency_ms)", re.IGNORECASE
)


def term_id(term: str) -> str:
    return "term-" + re.sub(r"\W", "-", term)


def explained(text: str) -> Markup:
    """`text`, with a button on each term. A button works by touch and by keyboard, as a tooltip does not."""
    if text in _ALONE:
        return _button(text, text)
    parts, position = [], 0
    for found in _TERM.finditer(text):
        parts += [escape(text[position : found.start()]), _button(found[0], found[1].lower())]
        position = found.end()
    return Markup().join([*parts, text[position:]])


def _button(label: str, term: str) -> Markup:
    return Markup('<button type="button" class="term" popovertarget="{}">{}</button>').format(
        term_id(term), label
    )
