"""Plant a seeded sample of small faults in the engine and entries, and see which the tests catch.

    python scripts/mutate.py --sample 220 --seed 1 > first.txt
    python scripts/mutate.py --retry first.txt tests/engine/test_new.py

It works on a scratch copy of the tree, and needs `fork`. One pass notes which lines each test
reaches. Each mutant then gets a forked process, which swaps the code of one function and runs
tests that reach that line until one fails.
"""

import argparse
import ast
import gc
import os
import pickle
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).parents[1]
SOURCES = ("resumable/_engine", "resumable/_entries")
LEFT_OUT = "resumable/_engine/remote"  # only servers use it, and it has a search of its own
TESTS = (
    "tests/entries",
    "tests/engine",
    "tests/shared",
    "tests/cli",
    "tests/streams",
    "tests/integration",
    "tests/privacy/test_forget.py",
    "tests/privacy/test_rekey.py",
    "tests/privacy/test_masking.py",
    "tests/console/test_answers.py",
    "tests/console/test_operating.py",
    "tests/compatibility/test_identities.py",
)
SERVERS = {"postgres", "pgbouncer", "redis_server"}
SLOWEST_TEST = 0.5  # seconds, while it is traced
HANG = 5  # seconds in one test

FLIPS = [
    *((ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn)),
    *((ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.And, ast.Or), (ast.Add, ast.Sub)),
]
FLIPPED = dict(FLIPS) | {new: old for old, new in FLIPS}
SWAPPED = {
    "DONE": "FAILED",
    "FAILED": "DONE",
    "RUNNING": "WAITING",
    "WAITING": "RUNNING",
    "UNDOING": "UNDONE",
    "UNDONE": "UNDOING",
    "IN_DOUBT": "FAILED",
    "min": "max",
    "max": "min",
    "any": "all",
    "all": "any",
}


class Mutant(NamedTuple):
    path: str
    function: ast.FunctionDef
    line: int  # where its statement starts
    node: ast.AST
    replacement: ast.AST

    def __str__(self):
        old, new = (" ".join(ast.unparse(one).split())[:70] for one in self[-2:])
        return f"{self.path}:{self.node.lineno}:{self.node.col_offset} {old} => {new}"


def replacements(node):
    """The faulty versions of one node."""
    match node:
        case ast.Compare(ops=[op, *rest]):
            yield ast.Compare(node.left, [FLIPPED[type(op)](), *rest], node.comparators)
        case ast.BoolOp(op=op):
            yield ast.BoolOp(FLIPPED[type(op)](), node.values)
        case ast.BinOp(op=ast.Add() | ast.Sub() as op):
            yield ast.BinOp(node.left, FLIPPED[type(op)](), node.right)
        case ast.UnaryOp(op=ast.Not()):
            yield node.operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Name(id=name) if name in SWAPPED:
            yield ast.Name(SWAPPED[name], ast.Load())
        case ast.Attribute(attr="SYNCED" | "OUTCOME"):
            yield ast.Attribute(node.value, "ORDERED", ast.Load())
        case ast.Expr(value=ast.Call() | ast.Yield() | ast.YieldFrom()):
            yield ast.If(ast.Constant(False), [node], [])  # a generator must stay one
        case (
            ast.Raise() | ast.AugAssign() | ast.Assign(targets=[ast.Attribute() | ast.Subscript()])
        ):
            yield ast.Pass()


def mutants_in(path, function, node, line):
    line = node.lineno if isinstance(node, ast.stmt) else line
    for replacement in replacements(node):
        yield Mutant(path, function, line, node, replacement)
    if isinstance(node, ast.If | ast.IfExp):
        for value in (True, False):
            forced = ast.BoolOp(ast.Or() if value else ast.And(), [ast.Constant(value), node.test])
            yield Mutant(path, function, line, node.test, forced)
    if not isinstance(node, ast.Assert):
        for child in ast.iter_child_nodes(node):
            yield from mutants_in(path, function, child, line)


def all_mutants(trees):
    for path, tree in trees.items():
        methods = [one for cls in tree.body if isinstance(cls, ast.ClassDef) for one in cls.body]
        for function in (*tree.body, *methods):
            for statement in function.body if isinstance(function, ast.FunctionDef) else ():
                yield from mutants_in(path, function, statement, 0)


def plant(mutant, tree):
    class Replace(ast.NodeTransformer):
        def visit(self, node):
            if node is mutant.node:
                return ast.copy_location(mutant.replacement, node)
            return self.generic_visit(node)

    def codes(code):
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                yield from (inner, *codes(inner))

    function, file = mutant.function, str(Path(mutant.path).resolve())
    place = file, function.name, min(one.lineno for one in (function, *function.decorator_list))
    module = compile(ast.fix_missing_locations(Replace().visit(tree)), file, "exec")
    [code] = [code for code in codes(module) if place_of(code) == place]
    FUNCTIONS[place].__code__ = code


def place_of(code):
    return code.co_filename, code.co_name, code.co_firstlineno


FUNCTIONS = {}


def in_child(work):
    """What `work` returns in a forked process, or None if it hangs or dies."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            with open(writer, "wb") as pipe:
                pickle.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else None


def passes(test):
    return all(report.passed for report in runtestprotocol(test, log=False))


def is_in_process(test):
    given = getattr(test, "callspec", None)
    backends = {given.params.get(name) for name in ("journal", "durable_journal")} if given else ()
    return {*backends} <= {"memory", None} and SERVERS.isdisjoint(test.fixturenames)


def trace(tests, files):
    """For each line, the seconds and index of each fast, passing test that reaches it."""
    reaching, lines = defaultdict(list), set()

    def on_line(frame, event, arg):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame, event, arg):
        return on_line if frame.f_code.co_filename in files else None

    def on_audit(event, args):
        if event in ("subprocess.Popen", "os.fork"):
            pytest.skip("another process would not have the mutant")

    sys.addaudithook(on_audit)
    threading.settrace(on_call)
    signal.signal(signal.SIGALRM, lambda *_: pytest.skip("too slow"))
    for number, test in enumerate(tests):
        lines.clear()
        started, waited = time.process_time(), time.monotonic()
        signal.alarm(HANG)
        sys.settrace(on_call)
        is_passing = passes(test)
        sys.settrace(None)
        signal.alarm(0)
        seconds, waited = time.process_time() - started, time.monotonic() - waited
        if is_passing and seconds < SLOWEST_TEST and waited < HANG / 2:
            for line in list(lines):
                reaching[line].append((seconds, number))
    return dict(reaching)


def most_telling(mutant, reaching):
    """The tests that reach a mutant: first one for each way through its function, then its file."""
    file, function = os.path.abspath(mutant.path), mutant.function
    own_lines = range(mutant.node.lineno, mutant.line - 1, -1)
    found = sorted(next(filter(None, (reaching.get((file, line)) for line in own_lines)), ()))
    ways = defaultdict(list)
    for (other, line), tests in reaching.items():
        for test in tests if other == file else ():
            ways[test].append(line)
    seen, rank = set(), {}
    for test in found:
        inside = [line for line in ways[test] if function.lineno <= line <= function.end_lineno]
        both = ("function", *inside), ("file", *ways[test])
        rank[test] = [way in seen for way in both]
        seen.update(both)
    return [number for _, number in sorted(found, key=rank.get)]


class Campaign:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, options, report):
        self.options, self.report = options, report
        paths = sorted(str(path) for folder in SOURCES for path in Path(folder).rglob("*.py"))
        paths = [path for path in paths if not path.startswith(LEFT_OUT)]
        self.trees = {path: ast.parse(Path(path).read_text()) for path in paths}

    def sample(self):
        mutants = list(all_mutants(self.trees))
        if self.options.retry:
            lines = [line.partition(" ") for line in self.options.retry.read().splitlines()]
            left = {name for verdict, _, name in lines if verdict in ("survived", "unreached")}
            return [mutant for mutant in mutants if str(mutant) in left]
        self.report(f"# {len(mutants)} possible mutants, seed {self.options.seed}")
        random.Random(self.options.seed).shuffle(mutants)
        return mutants[: self.options.sample]

    def pytest_runtestloop(self, session):
        for path in self.trees:
            __import__(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
        gc.unfreeze()  # tests/conftest.py has frozen the heap, which hides it from `get_objects`
        functions = [one for one in gc.get_objects() if type(one) is FunctionType]
        FUNCTIONS.update((place_of(function.__code__), function) for function in functions)
        gc.freeze()  # or each child would copy the heap by collecting it
        tests = list(filter(is_in_process, session.items))
        reaching = in_child(lambda: trace(tests, {os.path.abspath(path) for path in self.trees}))
        self.report(f"# {len({one for found in reaching.values() for one in found})} tests")
        tally = Counter()
        for mutant in self.sample():
            chosen = most_telling(mutant, reaching)[: self.options.most_tests]
            verdict = self.judge(mutant, [tests[number] for number in chosen])
            tally[verdict] += 1
            self.report(f"{verdict} {mutant}")
        self.report(f"# {dict(tally)} of {tally.total()}, in {sum(os.times()[:4]):.0f} s of CPU")
        return True

    def judge(self, mutant, tests):
        def run():
            try:
                plant(mutant, self.trees[mutant.path])
            except Exception:
                return "unplantable"
            for test in tests:
                signal.alarm(HANG)
                if not passes(test):
                    return "caught"
            return "survived"

        return (in_child(run) or "hung") if tests else "unreached"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tests", nargs="*", default=TESTS)
    parser.add_argument("--sample", type=int, default=220, help="how many mutants to try")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most-tests", type=int, default=30, help="to run against each mutant")
    parser.add_argument("--retry", type=open, help="try only the survivors in an earlier output")
    options = parser.parse_args()
    output = os.fdopen(os.dup(1), "w", buffering=1)  # pytest captures the original
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("resumable", "tests", "docs"):
            shutil.copytree(ROOT / name, Path(scratch, name))
        shutil.copy(ROOT / "pyproject.toml", scratch)
        os.chdir(scratch)
        sys.path.insert(0, os.getcwd())
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        arguments = ["-qq", "--tb=no", "--assert=plain", "--disable-warnings", "--basetemp=tmp"]
        campaign = Campaign(options, lambda line: print(line, file=output))
        return pytest.main([*arguments, *options.tests], plugins=[campaign])


if __name__ == "__main__":
    sys.exit(main())
