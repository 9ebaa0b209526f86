"""A deferred tool call as a question in the journal."""

from typing import Any, NamedTuple

from pydantic_ai import ToolApproved, ToolDenied

from resumable import Invalid
from resumable import _seam as seam

from ._values import readable

APPROVAL, RESULT, INTERRUPT = "approval", "result", "interrupt"


class Slot(NamedTuple):
    """One kind of question about one tool call."""

    session: seam.Session
    turn: int
    id: str
    kind: str

    @property
    def key(self) -> str:
        return f"{self.turn}/{self.id}/{self.kind}"

    async def ask(self, call: Any, metadata: Any = None) -> seam.Question:
        prompt = {"tool": call.tool_name, "args": readable(call.args_as_dict())}
        prompt |= {"metadata": readable(metadata)} if metadata else {}
        expected: Any = bool | dict[str, Any] if self.kind == APPROVAL else Any
        question = await self.session.ask(call.tool_name, self.key, prompt, answer=expected)
        await self.session.jot("asked", self.key, question.id)
        return question

    async def adopt(self, question: str) -> None:
        """An `@interrupt` has asked its own question. A tool may ask several in turn."""
        await self.session.jot("asked", self.key, question)
        await self.session.jot("asked", f"{self.key}/{question}", question)

    async def question(self, named: str | None = None) -> seam.Question | None:
        id = await self.session.recorded("asked", f"{self.key}/{named}" if named else self.key)
        return await seam.question(id) if id else None

    async def answer(self) -> seam.Question | None:
        question = await self.question()
        return question if question and question.state == "done" else None

    async def mark_resumed(self) -> None:
        await self.session.jot("resumed", self.key, True)

    async def is_resumed(self) -> bool:
        """Whether the app has been through this pause, and so expects it in a replay."""
        return bool(await self.session.recorded("resumed", self.key))


def as_answer(kind: str, given: Any) -> Any:
    """What the framework was given, as a person would write it."""
    if kind == APPROVAL and isinstance(given, ToolApproved):
        return True if given.override_args is None else {"override_args": given.override_args}
    if kind == APPROVAL and isinstance(given, ToolDenied):
        return False if given == ToolDenied() else {"denied": given.message}
    if kind == RESULT and isinstance(given, Exception):
        return {"raises": seam.encode_error(given)}
    return given if kind == INTERRUPT else readable(given)


async def as_given(kind: str, question: seam.Question) -> Any:
    value = question.value
    only = list(value) if isinstance(value, dict) else []
    if kind == RESULT:
        return seam.decode_error(value["raises"]) if only == ["raises"] else value
    if isinstance(value, bool):
        return value
    if only == ["override_args"] and isinstance(value["override_args"], dict):
        return ToolApproved(override_args=value["override_args"])
    if only == ["denied"] and isinstance(value["denied"], str):
        return ToolDenied(value["denied"])
    expected = 'true, false, {"denied": "why"} or {"override_args": {...}}'
    await seam.reopen(question.id, f"it must be {expected}")
    raise Invalid(f"The question {question.id} takes {expected}. Answer it again.", id=question.id)
