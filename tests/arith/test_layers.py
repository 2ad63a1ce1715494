from tirc.arith import Facts, Linear
from tirc.arith.layers import SMALL, extended
from tirc.arith.linear import Test as Inequality
from tirc.ir import INT32, Buffer, Const, Load, Var


def test_every_version_keeps_its_own_entries_in_order():
    versions, plain = [{}], [{}]
    for n in range(5 * SMALL):
        key = n // 2 if n % 7 == 0 else n  # some keys come again
        versions.append(extended(versions[-1], key, n))
        plain.append({**plain[-1], key: n})
    assert [list(it.items()) for it in versions] == [list(it.items()) for it in plain]


def test_versions_share_their_entries():
    versions = [{}]
    for n in range(4096):
        versions.append(extended(versions[-1], n, n))
    layers = {id(layer): len(layer) for it in versions for layer in getattr(it, "maps", [it])}
    assert sum(layers.values()) < 4096 * 12


def test_what_is_learnt_after_a_fact_about_memory_outlasts_it():
    i, j = Var("i", INT32), Var("j", INT32)
    facts = Facts().declare(i, Linear(0), Linear(99))
    loaded = facts.value(Load(Buffer("A", INT32, (Const(1, INT32),)), (Const(0, INT32),)))
    facts = facts.given(Inequality(loaded - 5)).given(Inequality(Linear.of(i) - 10))
    facts = facts.declare(j, Linear(1), Linear(3))
    assert facts.lower(loaded) == 5
    facts = facts.forget_memory()
    assert facts.lower(loaded) == INT32.limits[0]
    assert facts.bounds(Linear.of(i) + Linear.of(j)) == (11, 102)
    assert (facts.guards, facts.doubts) == ((Inequality(Linear.of(i) - 10),), 1)
