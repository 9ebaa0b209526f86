"""Who runs beside whom, and how much may go wrong. Faults within a scenario combine freely."""

from model import programs as p
from model.explorer import Scenario
from model.world import Faults


def scenario(*actors, recover=None, **faults):
    return Scenario(actors, p.recovery(recover or actors[0]), Faults(**faults))


def _effects(program):
    name, two, three = program.__name__, [program] * 2, [program] * 3
    return {
        f"{name}-crashes": scenario(*three, crashes=3),
        f"{name}-cut-off": scenario(*three, cut_offs=1),
        f"{name}-storage": scenario(*two, power_cuts=1, commit_errors=1, crashes=1),
        f"{name}-provider": scenario(*two, timeouts=1, refusals=1, power_cuts=1),
        f"{name}-damage": scenario(*two, damage=1, crashes=1),
        f"{name}-resolved": scenario(*two, p.resolver, crashes=1, power_cuts=1),
        f"{name}-resolved-late": scenario(*two, p.resolver, cut_offs=1),
        f"{name}-all": scenario(*two, **_ALL, timeouts=1, refusals=1),
    }


_ALL = {"crashes": 1, "power_cuts": 1, "commit_errors": 1, "cut_offs": 1}
_FORKED = p.signup_and_fork

QUICK = {
    **_effects(p.plain),
    **_effects(p.idempotent),
    **_effects(p.reconciled),
    "plain-three-all": scenario(*[p.plain] * 3, **_ALL, refusals=1),
    "idempotent-lapse": scenario(*[p.idempotent] * 2, crashes=2, timeouts=1, lapses=1),
    "choice-race": scenario(*[p.choice] * 3, crashes=2),
    "choice-all": scenario(*[p.choice] * 2, **_ALL),
    "loop-crashes": scenario(*[p.loop] * 3, crashes=1),
    "loop-all": scenario(*[p.loop] * 2, **_ALL),
    "loop-damage": scenario(*[p.loop] * 2, damage=1, crashes=1),
    "fallback-crashes": scenario(*[p.fallback] * 2, refusals=1, crashes=1, power_cuts=1),
    "fallback-cut-off": scenario(*[p.fallback] * 2, refusals=1, cut_offs=1),
    "fallback-all": scenario(*[p.fallback] * 2, **_ALL, refusals=1),
    "approval-answers": scenario(p.approval, p.yes, p.yes_again, p.no, p.nonsense, crashes=1),
    "approval-storage": scenario(p.approval, p.yes, p.no, power_cuts=1, commit_errors=1),
    "approval-expiry": scenario(p.approval, p.approval, p.yes, expiries=1, power_cuts=1),
    "approval-cut-off": scenario(p.approval, p.approval, p.yes, p.no, cut_offs=1),
    "signup-fork": scenario(p.signup, p.fork, recover=_FORKED, crashes=1, power_cuts=1),
    "signup-fork-twice": scenario(p.signup, p.fork, p.fork, recover=_FORKED),
    "checkout-crashes": scenario(p.checkout, p.checkout, p.yes, crashes=2, power_cuts=1),
}

DEEP = {
    **QUICK,
    "fallback-deep": scenario(*[p.fallback] * 3, refusals=1, crashes=1, power_cuts=1),
    "checkout-deep": scenario(p.checkout, p.checkout, p.yes, cut_offs=1, crashes=1),
    "idempotent-deep": scenario(*[p.idempotent] * 3, crashes=1, cut_offs=1),
    "reconciled-resolved-deep": scenario(*[p.reconciled] * 2, p.resolver, crashes=1, cut_offs=1),
    "reconciled-deep": scenario(*[p.reconciled] * 3, crashes=1, cut_offs=1),
    "approval-deep": scenario(p.approval, p.approval, p.yes, p.no, expiries=1, crashes=1),
}
