"""A Realtime session's items. No I/O."""

from turnscope.server.protocol import CodedError, Json, new_id

_MAX_ID = 32


class Conversation:
    def __init__(self) -> None:
        self.items: list[Json] = []
        self.audio_ms: dict[str, float] = {}

    def add(self, item: Json, after: str | None = None) -> str | None:
        """Gives the ID of the item before it."""
        item.setdefault("id", new_id("item"))
        item.setdefault("status", "completed")
        item["object"] = "realtime.item"
        if len(item["id"]) > _MAX_ID:
            raise CodedError("string_above_max_length", f"item.id is over {_MAX_ID} characters.")
        if any(one["id"] == item["id"] for one in self.items):
            raise CodedError("item_create_duplicate_item_id", f"An item with the ID {item['id']} exists.")
        calls = [one.get("call_id") for one in self.items if one["type"] == "function_call"]
        if item["type"] == "function_call_output" and item["call_id"] not in calls:
            raise CodedError("invalid_tool_call_id", "Tool call ID not found in conversation.")
        if after is None:
            place = len(self.items)
        else:
            place = 0 if after == "root" else self.items.index(self.find(after)) + 1
        self.items.insert(place, item)
        return self.items[place - 1]["id"] if place else None

    def find(self, item_id: str) -> Json:
        for item in self.items:
            if item["id"] == item_id:
                return item
        raise CodedError("item_not_found", f"Item {item_id} does not exist.")

    def delete(self, item_id: str) -> None:
        self.items.remove(self.find(item_id))

    def truncate(self, item_id: str, end_ms: int) -> None:
        """The model is left with the share of the words that was heard."""
        item, length_ms = self.find(item_id), self.audio_ms.get(item_id)
        if length_ms is None:
            raise CodedError("unsupported_content_type", "Only the model's audio can be truncated.")
        if end_ms > length_ms + 1:
            raise CodedError("invalid_value", f"Audio content of {length_ms:.0f} ms is already shorter.")
        words = (part := item["content"][0])["transcript"].split()
        part["transcript"] = " ".join(words[: round(len(words) * end_ms / max(length_ms, 1))])
        self.audio_ms[item_id] = end_ms
