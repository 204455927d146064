"""The rules for keeping arrays alive, with events that the test controls."""

import weakref

from nearside import _events


class FakeEvent:
    over = False

    def is_over(self):
        return self.over

    def wait(self):
        self.over = True


class Kept:
    pass


def held_until(*events):
    kept = Kept()
    _events.hold(events, kept)
    return weakref.ref(kept)


def test_an_object_is_held_until_all_its_events():
    first, second = FakeEvent(), FakeEvent()
    alive = held_until(first, second)
    first.over = True
    _events.release_all()
    assert alive() is not None
    _events.release_all(wait=True)
    assert alive() is None


def test_a_stalled_stream_does_not_hold_the_others():
    _events.release_all(wait=True)
    stalled, running = FakeEvent(), FakeEvent()
    first, second = held_until(stalled), held_until(running)
    running.over = True
    _events.release()
    _events.release()
    assert (first() is not None, second() is None) == (True, True)
    _events.release_all(wait=True)
