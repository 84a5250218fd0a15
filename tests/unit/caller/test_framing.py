"""Twilio's framing."""

import base64
import json

import numpy as np

from turnscope.caller.codecs import to_ulaw
from turnscope.caller.connections.framing import Twilio


def test_what_was_cleared_leaves_no_click_in_the_next_reply():
    def media(value):
        payload = base64.b64encode(to_ulaw(np.full(160, value, np.int16))).decode()
        return json.dumps({"event": "media", "media": {"payload": payload}})

    framing = Twilio({})
    framing.read(media(9000))
    framing.read('{"event": "clear"}')
    assert not framing.read(media(0)).any()
