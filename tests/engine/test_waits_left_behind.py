"""A run can finish while one of its tasks is still on the way to a wait."""

import asyncio

import pytest

import resumable
from resumable import Paused, history, pending
from resumable._engine import suspend

DAY = 86_400


@resumable.interrupt(answer=bool)
async def approve():
    return "Approve?"


WAITS = {
    "question": approve,
    "timer": lambda: resumable.asleep(DAY),
    "event": lambda: resumable.areceive("parcel"),
}


async def start(wait, *, is_cancelled=False):
    """A task that has begun its call, and has had no reply from the journal yet."""
    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    if is_cancelled:
        task.cancel()
    return task


async def end(task):
    await asyncio.gather(task, return_exceptions=True)


def open_waits():
    return [entry.kind for entry in history("w") if entry.state == "waiting"]


@pytest.fixture(params=[True, False], ids=["cancelled", "left"])
def is_cancelled(request):
    return request.param


def test_a_question_is_gone_by_the_time_the_run_returns(is_cancelled, monkeypatch):
    monkeypatch.setattr(suspend, "_ASKING_WAIT", 60)

    async def main():
        async with resumable.run("w"):
            task = await start(approve, is_cancelled=is_cancelled)
        listed = pending()
        await end(task)
        return listed

    assert asyncio.run(main()) == []


@pytest.mark.parametrize("kind", WAITS)
@pytest.mark.parametrize("inside", ["a sync block", "a choice"])
def test_no_wait_stays_open(kind, inside, is_cancelled):
    tasks = []

    async def body():
        tasks.append(await start(WAITS[kind], is_cancelled=is_cancelled))

    async def main():
        with resumable.run("w"):
            if inside == "a choice":
                await resumable.fork_point(body)()
                await end(*tasks)
            else:
                await body()
        await end(*tasks)

    asyncio.run(main())
    assert (pending(), open_waits()) == ([], [])


@pytest.mark.parametrize("decorate", [resumable.fork_point, resumable.effect(asks_first=True)])
def test_a_cancelled_call_takes_its_question_with_it(decorate):
    async def main():
        has_asked = asyncio.Event()

        @decorate
        async def decide():
            try:
                return await approve()
            except BaseException:
                has_asked.set()
                await asyncio.Event().wait()

        async with resumable.run("w"):
            task = asyncio.create_task(decide())
            await has_asked.wait()
            assert len(pending()) == 1
            task.cancel()
            await end(task)

    asyncio.run(main())
    assert [entry for entry in pending() if entry.kind == "question"] == []


def test_so_does_one_that_is_cancelled_as_the_run_ends():
    @resumable.fork_point
    async def decide():
        return await approve()

    @resumable.fork_point
    async def think(about):
        await asyncio.Event().wait()

    async def main():
        async with resumable.run("w"):
            first, *rest = map(asyncio.create_task, (think(1), think(2), decide()))
            while "waiting" not in [one.state for one in history("w") if one.kind == "choice"]:
                await asyncio.sleep(0.01)
            first.cancel()
            await end(first)
            for task in rest:
                task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    asyncio.run(main())
    assert pending() == []


def test_a_question_in_a_keyed_call_stays_for_the_other_runs():
    @resumable.fork_point(key="plan", ignore=["gate"])
    async def plan(gate=None):
        for _ in range(2 if gate else 0):
            await gate.wait()
        return await approve()

    async def main():
        for id in "ab":
            with pytest.raises(Paused):
                async with resumable.run(id):
                    await plan()
        [question], gate = pending(), asyncio.Barrier(2)
        async with resumable.run("a"):
            task = asyncio.create_task(plan(gate))
            await gate.wait()
        await gate.wait()
        await end(task)
        resumable.answer(question.id, True)
        async with resumable.run("b"):
            return await plan()

    assert asyncio.run(main()) is True


@pytest.mark.parametrize("kind", ["effect", "workflow"])
def test_a_result_is_kept_if_its_caller_is_cancelled_just_then(kind, name, fired):
    decorate = {
        "effect": resumable.effect(key="w", asks_first=True),
        "workflow": resumable.workflow(id="inner", name=name),
    }[kind]

    @decorate
    async def pay():
        await start(approve, is_cancelled=True)
        fired.append("paid")
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        return "receipt"

    async def order():
        async with resumable.run("w"):
            return await pay()

    async def main():
        await end(asyncio.create_task(order()))
        return await order()

    assert (asyncio.run(main()), fired, pending()) == ("receipt", ["paid"], [])


@pytest.mark.parametrize("stop", [resumable.cancel, resumable.rollback])
def test_stopping_a_run_says_that_its_answer_is_lost(stop, strict, warnings):
    async def ask():
        async with resumable.run("w"):
            await approve()

    with pytest.raises(Paused) as paused:
        asyncio.run(ask())
    resumable.answer(paused.value.questions[0].id, True)
    stop("w")
    assert [entry.state for entry in history("w")] == ["failed"]
    assert ["never used" in warning for warning in warnings()] == [True]


class TestASlowPrompt:
    @pytest.fixture
    def slow(self, monkeypatch):
        """A question that an earlier execution has asked, and whose prompt now waits for `gate`."""
        monkeypatch.setattr(suspend, "_ASKING_WAIT", 0.01)

        @resumable.interrupt(answer=bool, ignore=["gate"])
        async def slow(gate=None):
            if gate:
                await gate.wait()
                await gate.wait()
            return "Approve?"

        return slow

    async def ask(self, slow):
        with pytest.raises(Paused):
            async with resumable.run("w"):
                await slow()

    async def finish_without(self, slow):
        gate = asyncio.Barrier(2)
        async with resumable.run("w"):
            task = asyncio.create_task(slow(gate))
            await gate.wait()
        return task, gate

    def test_it_is_withdrawn_once_it_is_ready(self, slow):
        async def main():
            await self.ask(slow)
            task, gate = await self.finish_without(slow)
            await gate.wait()
            await end(task)

        asyncio.run(main())
        assert pending() == []

    def test_it_stays_open_for_an_execution_that_has_asked_again(self, slow):
        async def main():
            await self.ask(slow)
            task, gate = await self.finish_without(slow)
            await self.ask(slow)
            await gate.wait()
            await end(task)

        asyncio.run(main())
        assert [question.name for question in pending()] == [history("w")[0].name]


def test_a_cancelled_question_does_not_pause_the_run(send_async, fired):
    async def main():
        async with resumable.run("w"):
            await end(await start(approve, is_cancelled=True))
            await send_async("went on")

    asyncio.run(main())
    assert (fired, pending()) == (["went on"], [])


def test_a_short_timer_goes_on_after_its_run(fired):
    async def later():
        await resumable.asleep(0.05)
        fired.append("woke")

    async def main():
        async with resumable.run("w"):
            task = asyncio.create_task(later())
            while not history("w"):
                await asyncio.sleep(0.001)
        await task

    asyncio.run(main())
    assert fired == ["woke"]
