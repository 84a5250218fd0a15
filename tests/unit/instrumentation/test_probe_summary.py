"""A probe's figures and ranking."""

from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.stats.probe_summary import summarize_probe
from turnscope.probes.llm import first_sentence_ms


def test_the_first_sentence_ends_at_its_own_last_token():
    tokens = list(enumerate(["It", " is", " 3", ".", "5", " m", ".", " Next", "."]))
    assert (first_sentence_ms(tokens), first_sentence_ms(tokens[:2]), first_sentence_ms([])) == (6, 1, None)


def ranked(**times):
    records = [
        RequestRecord(
            concurrency=1,
            request=n,
            request_id="",
            target=name,
            prompt="p",
            ok=ms is not None,
            start_ms=n,
            elapsed_ms=1,
            first_text_ms=ms,
        )
        for name, own in times.items()
        for n, ms in enumerate(own)
    ]
    summary = summarize_probe("llm", records, {"1 at once": 2})
    assert summary.warnings == []
    return [(place.target, place.verdict) for place in summary.ranking]


def test_a_ranking_claims_only_what_is_clear():
    usual = [100, 130, 90, 120, 110, 95, 125, 105]
    assert ranked(a=[ms + 80 for ms in usual], b=usual) == [("b", "fastest"), ("a", "slower")]
    assert {verdict for _, verdict in ranked(a=usual, b=usual[::-1])} == {"no clear difference"}
    assert ranked(a=[10, 10, *[None] * 6], b=usual) == [("b", "fastest"), ("a", "fails more")]
