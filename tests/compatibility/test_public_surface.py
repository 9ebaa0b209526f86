"""Programs depend on every line of public.txt. Lines may be added, but none changed or removed."""

import dataclasses
import importlib.util
import inspect
import pkgutil
from pathlib import Path

import click
from installed import package_of

import resumable
from resumable._cli import main
from resumable._integration.patching import integrations

HERE = Path(__file__).parent
# `from resumable import *` must not hide a program's own `sleep` or `cancel`.
NOT_IN_ALL = (
    *("areceive", "arecover", "asleep", "cancel", "changed", "emit", "forget"),
    *("instrument", "notifier", "receive", "redo", "runs", "sleep"),
)


def parameters(name, function):
    """One line for each, so that a new option is a new line."""
    yield f"{'async ' * inspect.iscoroutinefunction(function)}{name}()"
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        place = "" if one.kind >= one.KEYWORD_ONLY else f" at {position}"
        default = "" if one.default is one.empty else f" = {one.default!r}"
        default = " = (none given)" if type(one.default) is object else default
        yield f"{name}: {one.name}{default}, {one.kind.description}{place}"


def described(name, thing):
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
    elif not inspect.isclass(thing):
        yield name
    else:
        bases = [base for base in thing.__mro__[1:] if "._" not in base.__module__]
        yield f"class {name}({bases[0].__name__})"
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
            return
        for member, value in inspect.getmembers(thing, inspect.isfunction):
            is_public = member == "__init__" or not member.startswith("_")
            if is_public and value.__module__.startswith("resumable"):
                yield from parameters(f"{name}.{member}", value)


def commands():
    for name, command in sorted(main.commands.items()):
        if not command.params:
            yield f"$ resumable {name}"
        for one in command.params:
            words = " ".join(one.opts) if isinstance(one, click.Option) else one.name.upper()
            yield f"$ resumable {name} {words}{' (required)' * one.required}"


def modules():
    yield from ("resumable", "resumable.testing")
    if all(map(importlib.util.find_spec, ("itsdangerous", "jinja2", "starlette"))):
        yield "resumable.console"
    yield from sorted({package_of(one) for one in integrations().values() if one.installed()})


def surface():
    for module in map(importlib.import_module, modules()):
        for name in sorted(
            [*getattr(module, "__all__", ()), *(NOT_IN_ALL * (module is resumable))]
        ):
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from commands()


def test_the_public_names_and_signatures_are_those_listed():
    present = ("$", *(f"{module}." for module in modules()))
    listed = (HERE / "public.txt").read_text().splitlines()
    if "resumable.console." not in present:
        listed = [line for line in listed if not line.startswith("resumable.console.")]
    listed = [
        line
        for line in listed
        if line.removeprefix("async ").removeprefix("class ").startswith(present)
    ]
    assert list(surface()) == listed


def test_everything_else_is_private():
    names = {name for name in vars(resumable) if name[0].isalpha()}
    assert names - set(resumable.__all__) <= {"console", "testing", *NOT_IN_ALL}
    for package in ("resumable", *map(package_of, integrations().values())):
        found = pkgutil.iter_modules(importlib.import_module(package).__path__)
        public = [module.name for module in found if not module.name.startswith("_")]
        assert public == (["console", "testing"] if package == "resumable" else [])
