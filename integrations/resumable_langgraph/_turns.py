"""A call's entry in an enclosing run, which makes the call once-only."""

from resumable import _seam as seam


class Turn:
    """A call that paused goes on when it is made again after the answer, so it has several legs."""

    def __init__(self, session: seam.Session) -> None:
        self._session = session
        self.leg = 0
        self.line: str | None = None  # on which the last leg began
        self.checkpoint: str | None = None  # at which it ended

    @classmethod
    async def open(cls, key: str) -> "Turn":
        session = await seam.open_session("langgraph call", key, counted=True)
        assert session is not None
        return cls(session)

    async def load(self) -> None:
        recorded = self._session.recorded
        if not self._session.is_new:
            while await recorded("began", str(self.leg + 1)) is not None:
                self.leg += 1
            self.line = await recorded("began", str(self.leg))
            self.checkpoint = await recorded("ended", str(self.leg))

    def go_on(self) -> None:
        self.leg, self.line, self.checkpoint = self.leg + 1, None, None

    async def begin(self, line: str) -> None:
        await self._session.record("began", str(self.leg), line)

    async def end(self, checkpoint: str) -> None:
        await self._session.record("ended", str(self.leg), checkpoint)

    async def close(self, error: BaseException | None) -> None:
        left = isinstance(error, GeneratorExit)  # leaving a stream is no failure to replay
        await self._session.close(None if left else error, paused=left)
