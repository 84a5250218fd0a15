"""A chat server with known timings. It reports when it really sent each first token."""

import asyncio
import json
import time

from aiohttp import web

FIRST_S, EACH_S, TOKENS = 0.2, 0.02, 20


def event(**fields: object) -> bytes:
    head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "known"}
    return f"data: {json.dumps(head | fields)}\n\n".encode()


async def main() -> None:
    sent_ms: list[float] = []
    in_flight = most = 0

    async def chat(request: web.Request) -> web.StreamResponse:
        nonlocal in_flight, most
        await request.read()
        start, in_flight = time.perf_counter(), in_flight + 1
        most = max(most, in_flight)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}]))
        for index in range(TOKENS):
            await asyncio.sleep(start + FIRST_S + index * EACH_S - time.perf_counter())
            if index == 0:
                sent_ms.append((time.perf_counter() - start) * 1000)
            await response.write(event(choices=[{"index": 0, "delta": {"content": " word"}}]))
        usage = {"prompt_tokens": 10, "completion_tokens": TOKENS, "total_tokens": 10 + TOKENS}
        ending = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]) + event(
            choices=[], usage=usage
        )
        await response.write_eof(ending + b"data: [DONE]\n\n")
        in_flight -= 1
        return response

    async def truth(request: web.Request) -> web.Response:
        nonlocal sent_ms, most
        told, sent_ms, most = {"sent_ms": sent_ms, "most_in_flight": most}, [], 0
        return web.json_response(told)

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": "known"}]})

    app = web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", chat), web.get("/truth", truth), web.get("/v1/models", models)]
    )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
