"""Where the journal is: URLs, the default place, and opening the backend that a URL names."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from .._errors import Invalid, Unavailable
from . import dialects, forking
from .store import Store

# One letter is a Windows drive. Only a driver's name, after a +, may hold an underscore.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+|[A-Za-z]+\+\w+):(.*)", re.DOTALL)
# libpq's "host=db user=app". Taken for a path, it would give each host a journal of its own.
_KEYWORDS = re.compile(r"(^|[ ;])(host|hostaddr|dbname|user|password|service) *=", re.IGNORECASE)
_FORMS = (
    "Use a path, sqlite:///relative.db, sqlite:////absolute.db, diskcache:///dir, "
    "postgresql://host/database, redis://host or memory://."
)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile")
_ROOT_MARKERS = (".resumable", ".git", ".hg", *_PROJECT_FILES)


def normalize(url: str | os.PathLike[str]) -> str:
    """Check a URL or path and return its canonical URL, with an absolute path. Opens nothing."""
    text = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(text, str):
        raise Invalid(f"A journal's location cannot be of type {type(text).__name__}. {_FORMS}")
    # Messages never quote the text: it may hold a password.
    if text != text.strip() or not text:
        raise Invalid(f"The journal's URL is empty, or starts or ends with a space. {_FORMS}")
    match = _URL.fullmatch(text) if isinstance(url, str) else None
    if match and (name := match[1].lower()) in _SCHEMES:
        return _SCHEMES[name].canonical(name, match[2])
    if match and (match[2].startswith("/") or name == "file"):
        raise Invalid(f"There is no journal backend for {name}: URLs. {_FORMS}")
    if "://" in text or (isinstance(url, str) and _KEYWORDS.search(text)):
        raise Invalid(f"The journal's URL is malformed. {_FORMS}")
    return f"sqlite:///{_absolute(text)}"


def default_url() -> str:
    """Return the URL of `.resumable/journal.db` in the project's root."""
    try:
        with forking.postponed():  # this imports sysconfig
            start = _script_folder() or os.getcwd()
    except OSError as error:
        raise _no_working_directory() from error
    return f"sqlite:///{os.path.join(_project_root(start), '.resumable', 'journal.db')}"


def open_store(url: str, *, create: bool = True, announce: bool = False) -> Store:
    """Open the journal. Without `create` it must exist; with `announce`, creating it is logged."""
    name, _, rest = normalize(url).partition("://")
    return _SCHEMES[name].open(rest, create, announce)


def _absolute(path: str) -> str:
    if path == ":memory:":
        raise Invalid("SQLite's :memory: cannot hold a journal. For tests, use memory://.")
    if "\0" in path:
        raise Invalid(f"The journal's path holds a NUL character. {_FORMS}")
    expanded = os.path.expanduser(path)
    if os.name == "nt" and re.match(r"/[A-Za-z]:", expanded):
        expanded = expanded[1:]
    try:
        absolute = os.path.abspath(expanded)
    except OSError as error:
        raise _no_working_directory() from error
    if "?" in absolute:
        raise Invalid("A journal's path takes no options and cannot hold '?'. Remove that part.")
    return absolute


def _no_working_directory() -> Unavailable:
    return Unavailable("The working directory is gone. Set RESUMABLE_URL to an absolute path.")


def _file_url(name: str, rest: str) -> str:
    if not rest.startswith("///") or not rest.strip("/"):
        raise Invalid(
            f"A {name} URL needs a path, after three slashes if it is relative ({name}:///journal) "
            f"or four if it is absolute ({name}:////var/lib/app/journal)."
        )
    return f"{name}:///{_absolute(rest[3:])}"


def _memory_url(name: str, rest: str) -> str:
    if rest != "//":
        raise Invalid("An in-memory journal has no name or options. Write just memory://.")
    return "memory://"


def _server_url(name: str, rest: str) -> str:
    with forking.postponed():
        from .address import Address
    Address(name, rest)
    return dialects.plain(name, rest)


@contextmanager
def _needing(package: str, extra: str) -> Iterator[None]:
    try:
        with forking.postponed():
            yield
    except ImportError as error:
        if error.name not in (package, None):  # psycopg names nothing when it lacks libpq
            raise
        raise Unavailable(
            f"This journal needs the {package} package. In resumable's source folder, "
            f'run: pip install ".[{extra}]"'
        ) from None


def _open_sqlite(path: str, create: bool, announce: bool) -> Store:
    with forking.postponed():
        from .sqlite.store import SQLiteStore
    return SQLiteStore(path[1:], create=create, announce=announce)


def _open_diskcache(path: str, create: bool, announce: bool) -> Store:
    with _needing("diskcache", "diskcache"):
        from .diskcache import DiskcacheStore
    return DiskcacheStore(path[1:], create=create, announce=announce)


def _open_postgres(rest: str, create: bool, announce: bool) -> Store:
    with _needing("psycopg", "postgres"):
        from .address import Address
        from .postgres.link import PostgresLink
        from .remote.fleet import FleetStore
    return FleetStore(Address("postgresql", f"//{rest}"), PostgresLink, create=create)


def _open_redis(scheme: str, rest: str, create: bool, announce: bool) -> Store:
    with _needing("redis", "redis"):
        from .address import Address
        from .redis import RedisLink
        from .remote.fleet import FleetStore
    return FleetStore(Address(scheme, f"//{rest}"), RedisLink, create=create)


def _open_memory(path: str, create: bool, announce: bool) -> Store:
    with forking.postponed():
        from .memory import MemoryStore
    if not create:
        raise Unavailable(
            "A memory:// journal exists only inside the process that made it. Name a stored one "
            "with --url or RESUMABLE_URL."
        )
    return MemoryStore()


class _Scheme(NamedTuple):
    canonical: Callable[[str, str], str]  # the URL, from the name and what follows ":"
    open: Callable[[str, bool, bool], Store]


_SERVERS: dict[str, Callable[[str, bool, bool], Store]] = {
    **dict.fromkeys(("postgresql", "postgres"), _open_postgres),
    **{name: partial(_open_redis, name) for name in ("redis", "rediss", "unix")},
}
_SCHEMES = {
    "sqlite": _Scheme(_file_url, _open_sqlite),
    "diskcache": _Scheme(_file_url, _open_diskcache),
    "memory": _Scheme(_memory_url, _open_memory),
    **{name: _Scheme(_server_url, _SERVERS[plain]) for name, plain in dialects.SCHEMES.items()},
}


def _script_folder() -> str | None:
    """Return the folder of the main script, if that is the user's own and not a tool's."""
    # While multiprocessing's spawn imports the parent's script, it goes by the second name.
    for name in ("__main__", "__mp_main__"):
        main = sys.modules.get(name)
        # Python deletes __file__ when the script ends, while threads and exit handlers run on.
        loader = getattr(main, "__loader__", None)
        if script := getattr(main, "__file__", None) or getattr(loader, "path", None):
            break
    else:
        return None
    module = getattr(getattr(main, "__spec__", None), "name", None)
    if script.startswith("<") or module == "resumable.__main__":
        return None
    folder = os.path.dirname(os.path.realpath(script))
    if not os.path.isdir(folder):  # a zip application
        folder = os.path.dirname(folder)
    return None if _is_installed(folder) else folder


def _is_installed(folder: str) -> bool:
    import site
    import sysconfig

    if {"site-packages", "dist-packages"} & set(folder.split(os.sep)):
        return True
    if (folder + os.sep).startswith(os.path.realpath(sysconfig.get_path("stdlib")) + os.sep):
        return True
    parent, name = os.path.split(folder)
    if name.endswith(".exe"):  # a console script on Windows is a zip inside its launcher
        return _is_installed(parent)
    prefixes = (sys.prefix, sys.base_prefix, site.getuserbase(), "/usr", "/usr/local")
    return name in ("bin", "Scripts") and (
        os.path.exists(os.path.join(parent, "pyvenv.cfg"))
        or parent in map(os.path.realpath, prefixes)
    )


def _project_root(start: str) -> str:
    folders = [start]
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    home = os.path.realpath(os.path.expanduser("~"))
    for folder in folders:
        if _is_shared(folder):
            break
        # A journal or repository in these two belongs to some other script, or to dotfiles.
        markers = _PROJECT_FILES if folder in (home, folders[-1]) else _ROOT_MARKERS
        if any(os.path.exists(os.path.join(folder, marker)) for marker in markers):
            return folder
    return start


def _is_shared(folder: str) -> bool:
    """Whether it is like /tmp, where anyone could have left a journal."""
    try:
        return os.stat(folder).st_mode & 0o1002 == 0o1002
    except OSError:
        return False
