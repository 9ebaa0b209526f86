"""A chat's journal holds each message a few times, however many turns follow it."""

from integrations.growth import TEXT, copies

from .apps import clerk, say, sync


@sync
async def test_later_turns_store_no_earlier_message_again():
    agent = clerk()
    await say(agent, f"<first> {TEXT}", "0")
    before = copies("<first>")
    for turn in range(1, 4):
        await say(agent, TEXT, str(turn))
    assert copies("<first>") == before > 0
