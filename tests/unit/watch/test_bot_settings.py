"""What a run records of a watched bot's settings and code."""

import subprocess
from types import SimpleNamespace

from turnscope.watch.bot_revision import revision_of
from turnscope.watch.recorder import BotDescription
from turnscope.watch.taps.bot_settings import SOURCE, livekit_settings, pipecat_settings
from turnscope.watch.taps.events import SettingsSeen


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def recorded(source):
    revision_of.cache_clear()
    bot = BotDescription({})
    bot.describe(SettingsSeen(0, {SOURCE: str(source), "user_speech_timeout": 0.6}))
    return bot.settings["bot"]


def test_each_edit_of_the_bot_is_told_apart_and_no_path_is_kept(tmp_path):
    bot, helper = tmp_path / "bot.py", tmp_path / "helper.py"
    for file in (bot, helper):
        file.write_text("one")
    assert recorded(bot).keys() == {"user_speech_timeout", "file_digest"}
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(tmp_path, *step)
    # Neither a run's folder nor a file that was saved unchanged is an edit.
    (tmp_path / "run.json").write_text("{}")
    helper.write_text("one")
    clean = recorded(bot)
    assert (clean["commit"], clean["uncommitted_changes"]) == (git(tmp_path, "rev-parse", "HEAD")[:12], False)
    edits = []
    for text in ("two", "three"):
        helper.write_text(text)
        edits.append(recorded(tmp_path)["uncommitted_changes"])
    assert (all(edits), edits[0] != edits[1]) == (True, True)


def test_a_machine_with_no_git_still_records_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert recorded(tmp_path / "gone.py") == {"user_speech_timeout": 0.6}


def test_what_cannot_be_read_is_left_out_and_the_rest_is_kept():
    class Broken(SimpleNamespace):
        @property
        def vad(self):
            raise RuntimeError

        _vad_controller = vad

    activity = Broken(endpointing_opts={"min_delay": 0.5, "max_delay": float("inf")})
    assert livekit_settings(activity).keys() == {"endpointing.min_delay", SOURCE}
    turns = SimpleNamespace(_user_turn_stop_timeout=5.0)
    assert pipecat_settings(Broken(_user_turn_controller=turns)) == {"user_turn_stop_timeout": 5.0}
