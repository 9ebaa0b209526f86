"""Sequential code is checked for drift whatever runs it, and concurrent calls keep any order."""

import asyncio
import contextlib
import contextvars
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import resumable
from resumable import Mismatch
from resumable._api import declare
from resumable._engine.replay import drift

pytestmark = pytest.mark.parametrize("journal", ["memory"], indirect=True)


def in_context(function, *args):
    return contextvars.copy_context().run, function, *args


async def on_own_default_pool(send, text):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
    await asyncio.to_thread(send, text)


async def on_own_pool(send, text):
    with ThreadPoolExecutor(2) as pool:
        await asyncio.get_running_loop().run_in_executor(pool, *in_context(send, text))


async def with_a_timeout(send, text):
    await asyncio.wait_for(asyncio.to_thread(send, text), 60)


async def on_anyio(send, text):
    await anyio.to_thread.run_sync(send, text)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("opened", ["inside", "outside"])
@pytest.mark.parametrize("call", [on_own_default_pool, on_own_pool, with_a_timeout, on_anyio])
def test_a_thread_that_a_task_awaits(call, opened, loop, send, fired):
    async def main(text):
        async with resumable.run("r") if opened == "inside" else contextlib.nullcontext():
            await call(send, text)

    def program(text):
        with resumable.run("r") if opened == "outside" else contextlib.nullcontext():
            pytest.importorskip(loop).run(main(text))

    program("100")
    with pytest.raises(Mismatch):
        program("101")
    program("100")
    assert fired == ["100"]


def test_a_thread_that_a_thread_waits_for(send, fired):
    def program(text):
        with resumable.run("r"), ThreadPoolExecutor(2) as pool:
            pool.submit(*in_context(send, text)).result()

    program("100")
    with pytest.raises(Mismatch):
        program("101")
    with pytest.raises(Mismatch), resumable.run("r"):
        send("102")
    assert fired == ["100"]


def through_a_pool(send, texts):
    with resumable.run("r"), ThreadPoolExecutor(1) as pool:
        for future in [pool.submit(*in_context(send, text)) for text in texts]:
            future.result()


def submitted_slowly(send, texts):
    with resumable.run("r"), ThreadPoolExecutor(2) as pool:
        futures = [(pool.submit(*in_context(send, text)), time.sleep(0.05)) for text in texts]
        for future, _ in futures:
            future.result()


def through_an_executor(send, texts):
    async def main():
        async with resumable.run("r"):
            loop = asyncio.get_running_loop()
            with ThreadPoolExecutor(1) as pool:
                for one in [loop.run_in_executor(pool, *in_context(send, t)) for t in texts]:
                    await one

    asyncio.run(main())


def behind_a_semaphore(send, texts):
    async def main():
        turn = asyncio.Semaphore(1)

        async def one(text):
            async with turn:
                await asyncio.to_thread(send, text)

        async with resumable.run("r"):
            await asyncio.gather(*map(one, texts))

    asyncio.run(main())


def in_raw_threads(send, texts):
    with resumable.run("r"):
        calls = [in_context(send, text) for text in texts]
        for run, *args in calls:
            thread = threading.Thread(target=run, args=args)
            thread.start()
            thread.join()


CONCURRENT = [
    through_a_pool,
    submitted_slowly,
    through_an_executor,
    behind_a_semaphore,
    in_raw_threads,
]


@pytest.mark.parametrize("program", CONCURRENT)
def test_a_new_concurrent_call_may_come_before_recorded_ones(program, send, fired):
    program(send, ["b", "c"])
    program(send, ["a", "c", "b"])
    assert sorted(fired) == ["a", "b", "c"]


def test_strict_mode_refuses_one_beside_calls_of_its_name_that_never_come(
    send, fired, strict, monkeypatch
):
    monkeypatch.setattr(drift, "_HANDOVER_WAIT", 0.1)
    behind_a_semaphore(send, ["a", "b"])
    with pytest.raises(Mismatch, match="key"):
        behind_a_semaphore(send, ["A", "b"])
    behind_a_semaphore(send, ["b", "a", "c"])
    assert fired == ["a", "b", "c"]


class TestRenamedUnderConcurrency:
    @pytest.fixture
    def deploy(self, monkeypatch, fired):
        def deploy(name, module="shop"):
            monkeypatch.setattr(declare, "_names", set())
            monkeypatch.delitem(sys.modules, "shop", raising=False)
            monkeypatch.setitem(sys.modules, module, code := types.ModuleType(module))
            vars(code).update(effect=resumable.effect, fired=fired)
            exec(f"@effect\ndef {name}(text): fired.append(text)", vars(code))
            return getattr(code, name)

        return deploy

    def test_it_is_drift_if_its_module_is_imported(self, deploy, fired):
        behind_a_semaphore(deploy("mail"), ["a", "b"])
        with pytest.raises(Mismatch, match="name='mail'"):
            behind_a_semaphore(deploy("send_mail"), ["a", "b"])
        assert fired == ["a", "b"]

    def test_a_module_that_is_imported_later_is_no_evidence(self, deploy, fired):
        behind_a_semaphore(deploy("mail"), ["a", "b"])
        behind_a_semaphore(deploy("text", module="sms"), ["c", "d"])
        assert fired == ["a", "b", "c", "d"]

    def test_a_local_function_only_warns(self, deploy, send, fired, warnings):
        behind_a_semaphore(send, ["a", "b"])
        behind_a_semaphore(deploy("text"), ["c", "d"])
        assert fired == ["a", "b", "c", "d"]
        assert any("name='send'" in text for text in warnings())

    def test_strict_mode_refuses_a_local_function_too(self, deploy, send, fired, strict):
        behind_a_semaphore(send, ["a", "b"])
        with pytest.raises(Mismatch, match="name='send'"):
            behind_a_semaphore(deploy("text"), ["c", "d"])
        assert fired == ["a", "b"]
