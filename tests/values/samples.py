"""Classes and values that the value tests share."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Plan(str, enum.Enum):  # noqa: UP042 - the mixin is what prints differently by version
    FREE = "free"
    PRO = "pro"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True, slots=True)
class Order:
    id: str
    total: Decimal = Decimal(0)
    tags: tuple[str, ...] = ()


@dataclass
class Taxed:
    net: int
    rate: InitVar[int]
    gross: int = field(init=False)

    def __post_init__(self, rate):
        self.net *= 100
        self.gross = self.net + rate
        self.label = f"{self.gross} gross"

    @cached_property
    def connection(self):
        return object()


@attrs.frozen(cache_hash=True)
class Account:
    _number: int = attrs.field(converter=lambda n: n + 1)
    notes: tuple = attrs.Factory(tuple)


class Customer(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="fullName")
    vip: bool = False
    _visits: int = pydantic.PrivateAttr(default=0)

    @pydantic.field_validator("name")
    @classmethod
    def address(cls, name):
        return f"Dr {name}"


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Ids(pydantic.RootModel[list[int]]):
    pass


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr


class Hook(pydantic.BaseModel):
    url: pydantic.HttpUrl
    at: datetime


@pydantic.dataclasses.dataclass
class Line:
    sku: str
    count: int = pydantic.Field(default=1, gt=0)


def visited():
    customer = Customer(fullName="Ada", tier=(1, 2))
    customer._visits = 3
    return customer


VALUES = {
    "none": None,
    "true": True,
    "one": 1,
    "one float": 1.0,
    "one text": "1",
    "huge": -(7**800),
    "negative zero": -0.0,
    "nan": float("nan"),
    "infinity": float("-inf"),
    "text": 'é\0\n\x85\u2028"\\😀',
    "surrogates": "\ud83d" + "\ude00\\u0041",
    "bytes": b"\0\xff",
    "bytearray": bytearray(b"a"),
    "complex": 1 - 2j,
    "list": [1, [2.5, None]],
    "tuple": (1, (2,)),
    "set": {"b", "a", 1},
    "frozenset": frozenset({(1, 2)}),
    "dict": {"b": 1, "a": {}},
    "odd keys": {"z": 0, 1: 1, (2,): 2, None: 3, "\udc80": 4},
    "like a tag": {"$": "tuple", "v": [1]},
    "ordered": OrderedDict(b=1, a=2),
    "defaultdict": defaultdict(list, a=[1]),
    "counter": Counter("aab"),
    "deque": deque([1], 3),
    "decimal": Decimal("19.90"),
    "fraction": Fraction(1, 3),
    "uuid": UUID(int=5),
    "path": Path("a/b"),
    "posix path": PurePosixPath("/a"),
    "windows path": PureWindowsPath("C:/a"),
    "date": date(2024, 2, 29),
    "time": time(1, 2, 3, 4, PARIS),
    "naive": datetime(2024, 1, 2, 3, 4),
    "utc": datetime(2024, 1, 2, 3, 4, tzinfo=UTC),
    "named offset": datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=-5), "EST")),
    "fold": datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    "timedelta": timedelta(days=-1, microseconds=10),
    "enum": Color.RED,
    "str enum": Plan.PRO,
    "flags": Access.READ | Access.WRITE,
    "no flags": Access(0),
    "namedtuple": Point(1),
    "dataclass": Order("o1", Decimal("5.00")),
    "post init": Taxed(1, 20),
    "attrs": Account(1),
    "model": visited(),
    "generic": Page[Order](items=[Order("o1")]),
    "root": Ids([1]),
    "secret": Login(user="ada", password="hunter2"),
    "parsed": Hook(url="https://example.com/a", at="2024-01-02T03:04:05+01:00"),
    "pydantic dataclass": Line("a"),
}
