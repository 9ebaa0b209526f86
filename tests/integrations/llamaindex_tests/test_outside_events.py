"""An event from outside that is taken for a repeat is never dropped in silence."""

import asyncio

import pytest
from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

import resumable

from .apps import Done, Job, act, acts, within


class Desks(Workflow):
    @step
    async def begin(self, ev: StartEvent) -> Job | Done | None:
        return None

    @step
    async def pay(self, ctx: Context, ev: Job) -> None:
        ctx.write_event_to_stream(Job(by=act("pay")))

    @step
    async def mail(self, ctx: Context, ev: Job) -> None:
        ctx.write_event_to_stream(Job(by=act("mail")))

    @step
    async def end(self, ev: Done) -> StopEvent:
        return StopEvent()


def serve(*steps, ends=True):
    """Send one job to each step, and wait until all have been done."""

    async def main():
        handler = Desks().run()
        for name in steps:
            handler.ctx.send_event(Job(order=7), step=name)
        done = set()
        async for event in handler.stream_events(expose_internal=True):
            done |= {event.name} if getattr(event, "output_event_name", None) else set()
            if done >= {*steps}:
                break
        if ends:
            handler.ctx.send_event(Done())
            await handler
        else:
            await handler.cancel_run()

    within("a", main)


def test_an_equal_event_for_another_step_is_no_repeat(warnings):
    serve("pay", ends=False)
    serve("mail")
    assert acts() == ["pay", "mail"] and warnings() == []


def test_an_equal_event_for_the_same_step_is_dropped_once(warnings):
    serve("pay", ends=False)
    serve("mail", "pay")
    assert acts() == ["pay", "mail"] and ["was dropped" in one for one in warnings()] == [True]


def test_a_new_event_for_a_finished_workflow_is_reported(warnings):
    async def retry():
        handler = Desks().run()
        handler.ctx.send_event(Job(order=8), step="pay")
        await handler

    serve("pay")
    within("a", retry)
    assert acts() == ["pay"] and ["has finished" in one for one in warnings()] == [True]


@pytest.mark.parametrize("second", [1, 2])
def test_an_early_event_is_held_unless_it_repeats_one(second, warnings):
    between, sent = asyncio.Event(), asyncio.Event()

    class Twice(Workflow):
        @step
        async def wait(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await ctx.wait_for_event(Job, Done(), waiter_id="first")
            between.set()
            await sent.wait()
            return StopEvent((await ctx.wait_for_event(Job, waiter_id="second")).n)

    async def main():
        handler = Twice().run()
        async for event in handler.stream_events(expose_internal=True):
            if isinstance(event, Done):
                handler.ctx.send_event(Job(n=1))
                await between.wait()
                handler.ctx.send_event(Job(n=second))
                handler.ctx.send_event(Job(n=3))
                sent.set()
        return await handler

    assert within("a", main) == (3 if second == 1 else 2)
    assert any("equal one" in one for one in warnings()) == (second == 1)


def test_an_event_that_repeats_an_answer_is_reported_if_a_wait_wanted_it(warnings):
    class Asks(Workflow):
        @step
        async def wait(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await ctx.wait_for_event(Job, InputRequiredEvent(), waiter_id="first")
            await ctx.wait_for_event(Job, Done(), waiter_id="second")
            return StopEvent(act("second"))

    async def main():
        handler = Asks().run()
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent | Done):
                handler.ctx.send_event(Job(n=1))
            if isinstance(event, Done):
                with pytest.raises(resumable.AlreadyAnswered):
                    handler.ctx.send_event(Job(n=2))
                await handler.cancel_run()

    within("a", main)
    assert acts() == [] and ["repeats the answer" in one for one in warnings()] == [True]


def test_an_equal_event_releases_a_wait_that_is_still_being_recorded(warnings):
    class Pager(Workflow):
        @step
        async def show(self, ctx: Context, ev: StartEvent) -> StopEvent:
            for page in range(4):
                ctx.write_event_to_stream(Job(page=page))
                await ctx.wait_for_event(Done, waiter_id=f"page {page}")
            return StopEvent("read")

    async def main():
        handler, seen = Pager(timeout=30).run(), set()
        async for event in handler.stream_events():
            if isinstance(event, Job) and event.page not in seen:
                seen.add(event.page)
                handler.ctx.send_event(Done())
        return await handler

    assert within("a", main) == "read" and warnings() == []


def test_an_answer_that_a_step_took_is_not_called_unused_by_rollback(warnings):
    class Asks(Workflow):
        @step
        async def ask(self, ev: StartEvent) -> InputRequiredEvent:
            return InputRequiredEvent()

        @step
        async def take(self, ev: HumanResponseEvent) -> StopEvent:
            return StopEvent(ev.response)

    async def main():
        handler = Asks().run()
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                handler.ctx.send_event(HumanResponseEvent(response="yes"))
        return await handler

    assert within("a", main) == "yes"
    resumable.rollback("a")
    questions = [one.state for one in resumable.history("a") if one.kind == "question"]
    assert (questions, warnings()) == (["done"], [])
