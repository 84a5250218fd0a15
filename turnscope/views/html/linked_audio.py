"""A page's audio that is played from where the recording lies, and not from a copy."""

from pathlib import Path

from turnscope.results.recordings import OUTLINE, Outline
from turnscope.views.html.page_audio import PageAudio


class LinkedAudio(PageAudio):
    def __init__(self, outline: Outline) -> None:
        super().__init__(embed=False)
        self._outline = outline

    @classmethod
    def stored_in(cls, folder: Path) -> "LinkedAudio | None":
        try:
            return cls(Outline.model_validate_json((folder / OUTLINE).read_bytes()))
        except (OSError, ValueError):
            return None

    @property
    def length_ms(self) -> float:
        return self._outline.length_ms

    def outline(self) -> tuple[str, int]:
        return self._outline.peaks, self._outline.peak_ms

    def data_url(self) -> str:
        return self._outline.url
