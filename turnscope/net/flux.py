"""Deepgram Flux's models. The pipeline and the probe choose among them alike."""

from turnscope.core.errors import InputError

FLUX_ENGLISH, FLUX_MULTILINGUAL = "flux-general-en", "flux-general-multi"


def flux_model(named: str | None, language: str) -> str:
    """The model for a language, as Flux takes no language of its own."""
    english = language.split("-")[0] == "en"
    if named == FLUX_ENGLISH and not english and language != "auto":
        raise InputError(f"{FLUX_ENGLISH} hears only English, and not {language}. Use {FLUX_MULTILINGUAL}.")
    return named or (FLUX_ENGLISH if english else FLUX_MULTILINGUAL)
