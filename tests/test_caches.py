"""Caches end with the run, or with their model."""

import gc
import weakref

from pytest_perfguard import caches


class Model:
    pass


def test_the_outermost_lifetime_empties_every_cache(monkeypatch):
    monkeypatch.setattr(caches, "_open_lifetimes", 0)  # as if this were no pytest run
    monkeypatch.setattr(caches, "_clearers", [])
    make, exports, model = caches.cached()(Model), caches.PerModel(Model), Model()
    with caches.lifetime():
        first = make(), exports.entry(model, "state")
        with caches.lifetime():
            pass
        assert (make(), exports.entry(model, "state")) == first
    assert make() is not first[0]
    assert exports.entry(model, "state") is not first[1]


def test_an_entry_goes_when_its_model_changes_or_is_collected():
    exports, model = caches.PerModel(Model), Model()
    stale, current = (weakref.ref(exports.entry(model, state)) for state in ("before", "after"))
    assert (stale(), current()) == (None, exports.entry(model, "after"))
    del model
    gc.collect()
    assert current() is None
