import ast
import re
import subprocess
import sys

import pytest

import resumable


@pytest.mark.parametrize("url", [None, "", "no-such-backend://journal"])
def test_two_charges_then_one_whatever_journal_the_user_has(run_example, url):
    done = run_example("checkout.py", **({} if url is None else {"RESUMABLE_URL": url}))
    assert (done.returncode, done.stderr) == (0, "")
    without, rest = done.stdout.split("With the decorators")
    protected, timeline = rest.split("$ resumable show checkout-1001")
    assert (without.count("provider: took"), protected.count("provider: took")) == (2, 1)
    assert "counts 2 charges." in without
    assert "counts 1 charge." in protected
    assert "is killed" in without
    assert "is killed" in protected
    assert len(set(re.findall(r"\$\d+\.\d\d", protected))) == 1  # it took what was approved
    assert re.search("choose_shipping.*approve.*charge.*mail_receipt", timeline, re.DOTALL)
    assert "reconciled" in timeline


def test_it_fails_if_the_app_charges_twice(run_example, copied):
    app = copied / "checkout_app.py"
    app.write_text(app.read_text().replace("reconcile=find_charge", "idempotent=True"))
    done = run_example("checkout.py")  # this provider has no idempotency keys
    assert done.returncode == 1
    assert "not (2, 1) then (2, 1)" in done.stderr


def test_it_needs_only_the_standard_library(copied):
    for name in ("checkout.py", "checkout_app.py"):
        for node in ast.walk(ast.parse((copied / name).read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name).partition(".")[0]
                assert module in {*sys.stdlib_module_names, "resumable"}


def test_the_app_runs_alone_against_the_served_provider(copied, monkeypatch):
    def app(order):
        command = [sys.executable, copied / "checkout_app.py", order]
        return subprocess.check_output(command, text=True)

    command = [sys.executable, copied / "checkout.py", "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider:
        try:
            url = re.search(r"PROVIDER_URL=(\S+)", provider.stdout.readline())[1]
            monkeypatch.setenv("PROVIDER_URL", url)
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            for order, approved, ending in [
                ("1", True, "Paid"),
                ("2", False, "Cancelled"),
                ("3", True, "Paid"),
            ]:
                resumable.answer(re.search(r"resumable answer (\w+)", app(order))[1], approved)
                assert app(order).startswith(ending)
            assert app("1").startswith("Paid")
        finally:
            provider.kill()
        assert provider.stdout.read().count("provider: took") == 2
