"""A handoff to a person is a question, and the next input is its one answer."""

from typing import Any

from autogen_agentchat.base import Response
from autogen_agentchat.messages import HandoffMessage, TextMessage

from resumable import AlreadyAnswered, Expired
from resumable import _seam as seam

from ._seals import Position
from ._values import said

_SPENT = "autogen answer"


async def ask(session: seam.Session, turn: str, runner: Any, last: Any) -> str:
    """The id of the question that a turn ended on, if it did."""
    message: Any
    if isinstance(last, Response):
        message = last.chat_message
        waits = isinstance(message, HandoffMessage) and message.target == "user"
    else:
        message = last.messages[-1] if last and last.messages else None
        waits = (
            isinstance(message, HandoffMessage) and message.target not in runner._participant_names
        )
    if not waits:
        return ""
    prompt = message.model_dump(include={"source", "target", "content"})
    return (await session.ask("handoff", turn, prompt, answer=str)).id


async def is_open(position: Position) -> bool:
    return (await seam.question(position.question)).state == "waiting"


async def answer_given(id: str) -> list[Any] | None:
    """An answer from `resumable.answer`, as the message that hands back."""
    question = await seam.question(id)
    if question.state != "done":
        return None
    source, target = question.prompt["target"], question.prompt["source"]
    return [HandoffMessage(source=source, target=target, content=question.value)]


async def claim(position: Position, messages: list[Any]) -> tuple[str, bool]:
    """Spend an answer. Gives the address of what follows it, and whether it is new."""
    question = await seam.question(position.question)
    text = "\n".join(message.to_text() for message in messages)
    try:
        is_first = await seam.answer(question.id, text)
    except (AlreadyAnswered, Expired) as refusal:
        if not seam.is_forking():
            raise _refused(question) if isinstance(refusal, AlreadyAnswered) else refusal from None
        is_first = False
    # The same words can come with another target, other images or an edited state.
    first, *others = messages
    asker = question.prompt["source"]
    is_plain = isinstance(first, TextMessage | HandoffMessage) and not others
    form = getattr(first, "target", asker) if is_plain else said(messages)
    address = seam.fingerprint([question.id, position.turn, text, form])
    if is_first or (spent := await seam.note(_SPENT, question.id)) is None:
        if (await seam.question(question.id)).value == text:
            await seam.put_note(_SPENT, question.id, address)
    elif spent != address and not seam.is_forking():
        raise _refused(question)
    return address, is_first


async def give_back(id: str, why: str) -> None:
    """Unspend an answer that AutoGen has refused."""
    await seam.put_note(_SPENT, id, None)
    await seam.reopen(id, why)


def _refused(question: seam.Question) -> AlreadyAnswered:
    return AlreadyAnswered(
        f"This handoff was already answered {question.value!r:.200}. To follow another answer, "
        "target or state as well, run it inside `with resumable.forking():`.",
        id=question.id,
    )
