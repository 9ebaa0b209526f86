"""Round trips to PostgreSQL's primary, on psycopg's libpq layer, where a wait has a deadline."""

import selectors
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from ..._engine.remote.requests import Dropped
from ..address import Address
from ..remote.link import REPLICA

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_LONGEST_WAIT = 0.01  # seconds between reads
# The server's function that warns of a cancelled wait. The warning's text may be translated.
_STANDBY_WAIT = "SyncRepWaitForLSN"


class Failed(Exception):
    """The server answered a statement with an error."""

    def __init__(self, result: pq.abc.PGresult) -> None:
        words = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        super().__init__(words.decode(errors="replace"))
        self.sqlstate = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()


class Connection:
    """Requests are sent by the methods of `pq`, through `exchange`."""

    def __init__(self, address: Address, timeout: float) -> None:
        self._driver = _connect(address, timeout)
        self.pq = self._driver.pgconn
        self._readable = _watching(self.pq.socket, selectors.EVENT_READ)
        sources: list[str | None] = []
        self._driver.add_notice_handler(lambda notice: sources.append(notice.source_function))
        self._notice_sources = sources

    def exchange(
        self, timeout: float, send: Callable[..., None], *request: object
    ) -> list[list[Any]]:
        """One round trip. Gives the rows, or raises Dropped or Failed."""
        self._notice_sources.clear()
        try:
            send(*request)
            results = self._results(timeout)
        except (psycopg.Error, OSError) as error:
            raise Dropped(str(error)) from None
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise Failed(result)
        if _STANDBY_WAIT in self._notice_sources:
            # A repeat rewrites its receipt or lease, so it waits for the standby again.
            raise Dropped("the wait for a synchronous standby was cancelled")
        result, columns = results[0], range(results[0].nfields)
        return [[result.get_value(row, at) for at in columns] for row in range(result.ntuples)]

    def close(self) -> None:
        self._driver.close()

    def _results(self, timeout: float) -> list[pq.abc.PGresult]:
        """Wait until the server is ready again: only then has the statement committed."""
        results: list[pq.abc.PGresult] = []
        deadline = time.monotonic() + timeout

        def receive(socket: selectors.BaseSelector) -> None:
            # Read even if the socket is silent: libpq 18.0, for one, can leave the end of a reply
            # in the TLS library's buffer, where no poll sees it.
            if not socket.select(_LONGEST_WAIT) and time.monotonic() > deadline:
                raise Dropped(f"no answer came in {timeout:.0f} seconds")
            self.pq.consume_input()

        while self.pq.flush():
            with _watching(self.pq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE) as both:
                receive(both)
        while True:
            while self.pq.is_busy():
                receive(self._readable)
            if (result := self.pq.get_result()) is None:
                return results
            results.append(result)


def _connect(address: Address, timeout: float) -> psycopg.Connection[Any]:
    options: dict[str, Any] = {
        "connect_timeout": max(round(timeout), 2),
        "fallback_application_name": "resumable",
    }
    try:
        options |= conninfo_to_dict(address.for_driver)
        # Pass over standbys, whatever the app prefers for its own reads. If there are only
        # standbys, one may be about to be promoted, so that counts as a lost request.
        if options.get("target_session_attrs") != "read-write":
            options["target_session_attrs"] = "primary"
        return psycopg.connect(**options)
    except (psycopg.ProgrammingError, UnicodeError) as error:
        reason = str(error)
    except psycopg.Error as error:
        raise Dropped(str(error).replace("server is in hot standby mode", REPLICA)) from None
    raise address.rejected(reason)  # out here, so that no driver's error is chained to it


def _watching(socket: int, events: int) -> selectors.BaseSelector:
    selector = _Selector()
    selector.register(socket, events)
    return selector
