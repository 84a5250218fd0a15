"""A loopback relay in front of a server, which does to the bytes what networks and proxies do."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._port = urlsplit(url).port
        # None, "reset" (each connection, once a request has come) or "drip" (replies, a few bytes at a time).
        self.fault = None
        self._links = set()
        self._stale = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    @property
    def connections(self):
        return len(self._links)

    def go_stale(self):
        """Each connection that is open now will close on its next request, as if it had just timed out."""
        self._stale |= self._links

    async def _link(self, from_client, to_client):
        self._links.add(link := asyncio.current_task())
        pumps, writers = [], [to_client]

        async def up(to_server):
            while (
                (data := await from_client.read(65536)) and self.fault != "reset" and link not in self._stale
            ):
                to_server.write(data)

        async def down(from_server):
            while data := await from_server.read(65536):
                size = max(len(data) // 7, 1) if self.fault == "drip" else len(data)
                for start in range(0, len(data), size):
                    to_client.write(data[start : start + size])
                    await asyncio.sleep(0.001 if self.fault == "drip" else 0)

        try:
            with suppress(asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
                writers.append(to_server)
                pumps = [asyncio.create_task(up(to_server)), asyncio.create_task(down(from_server))]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for writer in writers:
                writer.close()
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)
            self._links.discard(link)
