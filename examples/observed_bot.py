"""The bot in twilio_bot.py, with Turnscope's observer added to each call's worker.

python examples/observed_bot.py
turnscope call ws://127.0.0.1:7860/ws
turnscope report runs/call-1
"""

from twilio_bot import make_app, serve

import turnscope


def log_turn(record: turnscope.TurnRecord) -> None:
    print(f"Turn {record.turn}: {record.answer_ms} ms {record.stages}", flush=True)


if __name__ == "__main__":
    serve(make_app(lambda: [turnscope.Observer("runs", on_turn=log_turn)]))
