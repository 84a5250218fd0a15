import asyncio
import threading

import pytest

from turnscope.pipeline.model_scheduler import CancelToken, ModelScheduler, PreemptedError, Priority


@pytest.fixture
def scheduler():
    yield (scheduler := ModelScheduler())
    scheduler.close()


async def test_the_most_urgent_work_goes_first(scheduler):
    order = []
    wanted = [Priority.PARTIAL, Priority.TOKEN, Priority.SPEECH, Priority.TRANSCRIPT]
    await asyncio.gather(*(scheduler.run(lambda one=one: order.append(one), one) for one in wanted))
    assert order == wanted[::-1]


async def test_a_partial_gives_way_to_the_final(scheduler):
    cancel, began, told = CancelToken(), threading.Event(), threading.Event()
    cancel.on_set(told.set)

    def partial():
        began.set()
        told.wait(30)
        cancel.check()

    running = asyncio.create_task(scheduler.run(partial, Priority.PARTIAL, cancel))
    await asyncio.to_thread(began.wait)
    assert await scheduler.run(lambda: "final", Priority.TRANSCRIPT) == "final"
    with pytest.raises(PreemptedError):
        await running


async def test_work_cancelled_while_it_waits_never_runs(scheduler):
    gate, ran = threading.Event(), []
    first = asyncio.create_task(scheduler.run(gate.wait, Priority.SPEECH))
    second = asyncio.create_task(scheduler.run(lambda: ran.append("second"), Priority.TOKEN))
    await asyncio.sleep(0.01)
    second.cancel()
    gate.set()
    await first
    await scheduler.run(lambda: ran.append("third"), Priority.TOKEN)
    assert ran == ["third"]
