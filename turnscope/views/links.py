"""Links from a result's page to its calls and turns."""

from pathlib import Path

from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.results.call_set import Call, CallSet
from turnscope.results.reader import Run
from turnscope.views.document import PageLink, page_address


class Links:
    def __init__(self, result: Run | CallSet) -> None:
        self._folder: Path = result.folder
        self._calls = {call.number: call for call in result.calls} if isinstance(result, CallSet) else {}
        self._records = {record.request_id: record for record in result.records}
        # The calls that were linked to, each of which needs a page.
        self.used: dict[int, Call] = {}

    def call(self, call: Call) -> PageLink:
        self.used[call.number] = call
        return PageLink(call.name, page_address(call.page, self._folder))

    def turn(self, record: TurnRecord) -> PageLink:
        if (call := self._calls.get(record.call or 0)) is None:
            return PageLink(f"Turn {record.turn}", f"#turn-{record.turn}")
        return PageLink(f"{call.name}, turn {record.turn}", f"{self.call(call).href}#turn-{record.turn}")

    def request(self, request_id: str) -> str:
        return self.turn(self._records[request_id]).href
