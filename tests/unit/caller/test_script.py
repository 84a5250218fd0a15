"""What a script counts as its inputs."""

from pathlib import Path

from tests.support.running import (
    QUESTION,
)
from turnscope.caller.agents import gather_inputs, scripted
from turnscope.config.loading import load_settings


def test_an_edited_scenario_or_label_file_is_another_input(tmp_path):
    def hashes(after_ms, end_s):
        (tmp_path / "a.flac").write_bytes(QUESTION.audio.read_bytes())
        (tmp_path / "a.txt").write_text(f"0.25\t{end_s}\n")
        turn = '[[turn]]\naudio = "a.flac"\n'
        (tmp_path / "scenario.toml").write_text(f"{turn}{turn}barge_in_after_ms = {after_ms}\n")
        with scripted(gather_inputs([tmp_path]), load_settings("sim"), print) as script:
            return {(Path(one["path"]).name, one["sha256"]) for one in script.inputs}

    first = hashes(800, 1.5)
    assert [name for name, _ in hashes(900, 1.5) - first] == ["scenario.toml"]
    assert [name for name, _ in hashes(800, 1.6) - first] == ["a.txt"]
