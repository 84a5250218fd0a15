import asyncio
import threading

import pytest

from turnscope.pipeline.model_scheduler import Lane, PreemptedError, Priority, Stop


@pytest.fixture
def lane():
    yield (lane := Lane())
    lane.close()


async def test_the_most_urgent_work_goes_first(lane):
    order = []
    wanted = [Priority.PARTIAL, Priority.TOKEN, Priority.SPEECH, Priority.TRANSCRIPT]
    await asyncio.gather(*(lane.run(lambda one=one: order.append(one), one) for one in wanted))
    assert order == wanted[::-1]


async def test_a_partial_gives_way_to_the_final(lane):
    stop, began, told = Stop(), threading.Event(), threading.Event()
    stop.on_set(told.set)

    def partial():
        began.set()
        told.wait(30)
        stop.check()

    running = asyncio.create_task(lane.run(partial, Priority.PARTIAL, stop))
    await asyncio.to_thread(began.wait)
    assert await lane.run(lambda: "final", Priority.TRANSCRIPT) == "final"
    with pytest.raises(PreemptedError):
        await running


async def test_work_cancelled_while_it_waits_never_runs(lane):
    gate, ran = threading.Event(), []
    first = asyncio.create_task(lane.run(gate.wait, Priority.SPEECH))
    second = asyncio.create_task(lane.run(lambda: ran.append("second"), Priority.TOKEN))
    await asyncio.sleep(0.01)
    second.cancel()
    gate.set()
    await first
    await lane.run(lambda: ran.append("third"), Priority.TOKEN)
    assert ran == ["third"]
