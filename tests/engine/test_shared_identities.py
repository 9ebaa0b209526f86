"""Two actions that share one identity are never mixed up in silence."""

import dataclasses
import sys
import types

import pytest

import resumable
from resumable import Invalid, Mismatch
from resumable._api.declare import decorator


def shops(**options):
    class Shop:
        def __init__(self, name):
            self.name = name

        @resumable.effect(**{"key": "{order}", **options})
        def charge(self, order):
            return f"{self.name} charged {order}"

    return Shop("north"), Shop("south")


class TestReceivers:
    @pytest.mark.parametrize("key", ["{order}", lambda self, order: order])
    def test_another_objects_result_warns_once(self, key, warnings):
        north, south = shops(key=key)
        north.charge(7), north.charge(7), north.charge(8), south.charge(9)
        assert warnings() == []
        assert south.charge(7) == "north charged 7"
        south.charge(8)
        assert ['ignore="self"' in text for text in warnings()] == [True]

    @pytest.mark.parametrize("key", ["{self.name}:{order}", lambda self, order: (self.name, order)])
    def test_a_key_that_uses_self_keeps_them_apart(self, key, strict):
        north, south = shops(key=key)
        assert (north.charge(7), south.charge(7)) == ("north charged 7", "south charged 7")
        assert type(north)("north").charge(7) == "north charged 7"

    def test_ignoring_self_says_that_they_are_interchangeable(self, strict):
        north, south = shops(ignore="self")
        assert north.charge(7) == south.charge(7)

    def test_equal_objects_are_one(self, warnings):
        @dataclasses.dataclass
        class Shop:
            name: str

            @resumable.effect(key="{order}")
            def charge(self, order):
                return order

        one, same = Shop("north"), Shop("north")
        assert one.charge(7) == same.charge(7)
        assert warnings() == []

    def test_strict_mode_refuses_the_first_call(self, strict):
        with pytest.raises(Invalid, match="does not use self"):
            shops()[0].charge(7)
        assert resumable.pending() == []


def test_strict_mode_refuses_to_leave_out_an_argument(strict, fired):
    def pay(order, client):
        fired.append(order)

    with pytest.raises(Invalid, match="ignore='client'"):
        resumable.effect(key="{order}")(pay)(7, object())
    resumable.effect(key="{order}", ignore="client")(pay)(7, object())
    assert fired == [7]


def test_closures_from_one_factory_warn_if_they_hold_other_values(warnings):
    def make(action):
        @resumable.effect(key="{order}")
        def call(order):
            return f"{action} {order}"

        return call

    make("cancel")(7), make("cancel")(7)
    assert warnings() == []
    make("refund")(7)
    assert ["same factory" in text for text in warnings()] == [True]


@pytest.mark.parametrize("holder", ["closure", "object"])
def test_an_unkeyed_effect_of_another_tenant_is_not_replayed_in_silence(holder, fired, strict):
    class Shop:
        def __init__(self, tenant):
            self.tenant_id = tenant

        @resumable.effect
        def invoice(self, month):
            fired.append(self.tenant_id)

    def make(tenant):
        def invoice(month):
            fired.append(tenant)

        return resumable.effect(invoice) if holder == "closure" else Shop(tenant).invoice

    with resumable.run("r"):
        make("ann")("May")
    with pytest.raises(Mismatch, match="tenant"), resumable.run("r"):
        make("bob")("May")
    with resumable.run("r"):
        make("ann")("May"), make("bob")("May")
    assert fired == ["ann", "bob"]


class TestModules:
    @pytest.fixture
    def service(self, monkeypatch, fired):
        def load(name, options=""):
            module = types.ModuleType(name)
            monkeypatch.setitem(sys.modules, name, module)
            resumable._runtime.journal.current().names.clear()  # as in another process
            source = f"@effect(key='{{order}}'{options})\ndef mail(order): fired.append(__name__)"
            vars(module).update(effect=resumable.effect, fired=fired)
            exec(source, vars(module))
            return module

        return load

    def test_a_namesake_warns(self, service, warnings):
        service("billing").mail(7)
        service("billing").mail(7)
        assert warnings() == []
        service("shipping").mail(7)
        assert ["in billing" in text and "in shipping" in text for text in warnings()] == [True]

    def test_strict_mode_raises_unless_the_name_is_given(self, service, strict, fired):
        service("billing").mail(7)
        with pytest.raises(Mismatch):
            service("shipping").mail(7)
        service("moved", ", name='mail'").mail(7)
        service("shipping", ", name='shipping.mail'").mail(7)
        assert fired == ["billing", "shipping"]


@pytest.mark.parametrize("key", ["{order}", None])
class TestToolsFromOneFactory:
    @pytest.fixture
    def make(self, key, fired, monkeypatch):
        class Tool:
            def __init__(self, name):
                def call(order):
                    fired.append(name)

                self.name, self.call = name, call

        def adapted(tool, decorate):
            return decorate(tool.call, tool=tool.name)

        monkeypatch.setitem(decorator.__globals__, "_adapted", adapted)

        def make(name, *, as_released=False):
            return resumable.effect(key=key)(Tool(name).call if as_released else Tool(name))

        return make

    def test_each_is_an_action_of_its_own(self, make, fired, strict):
        for _ in range(2):
            with resumable.run("r"):
                make("cancel")(7), make("refund")(7)
        assert fired == ["cancel", "refund"]

    def test_a_record_under_their_old_name_is_served_aloud(self, make, fired, warnings):
        with resumable.run("r"):
            make("cancel", as_released=True)(7)
        with resumable.run("r"):
            make("cancel")(7), make("cancel")(8)
        assert fired == ["cancel", "cancel"]
        assert ["once shared" in text for text in warnings()] == [True]

    def test_strict_mode_refuses_a_record_under_their_old_name(self, make, fired, strict):
        with resumable.run("r"):
            make("cancel", as_released=True)(7)
        with pytest.raises(Mismatch, match="once shared"), resumable.run("r"):
            make("refund")(7)
        assert fired == ["cancel"]
