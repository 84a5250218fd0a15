"""Times for words. No provider gives them, so each word gets its share of the whole by its length."""

from turnscope.server.protocol import Json


def timed_words(text: str, start_s: float, end_s: float) -> list[Json]:
    words, timed = text.split(), []
    each_s = (end_s - start_s) / max(sum(map(len, words)), 1)
    for word in words:
        timed.append(
            {"word": word, "start": round(start_s, 3), "end": round(start_s + len(word) * each_s, 3)}
        )
        start_s += len(word) * each_s
    return timed
