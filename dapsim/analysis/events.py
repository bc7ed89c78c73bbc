"""What microcode does that takes energy: its uses of the store, the links and the highways."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from dapsim.micro.isa import LINKS, Action, Call, Routine, Source


class Events(NamedTuple):
    """Counts for the whole array, whose PEs all obey each instruction."""

    store_accesses: int = 0  # bit planes read or written
    link_steps: int = 0  # bit planes moved to a neighbouring PE
    highway_uses: int = 0  # lines of bits passed between the PEs and the control unit

    def times(self, count: int) -> Events:
        return Events(self[0] * count, self[1] * count, self[2] * count)

    def plus(self, other: Events) -> Events:
        return Events(self[0] + other[0], self[1] + other[1], self[2] + other[2])


NO_EVENTS = Events()

_WRITES = {Action.STORE, Action.STORE_ACTIVE, Action.PUT, Action.STORE_SR}
_HIGHWAYS = {Action.GATHER, Action.FETCH, Action.PUT, Action.READ}
_SPREADS = {Source.EVERY_ROW, Source.EVERY_COL}

_counted: WeakKeyDictionary[Routine, Events] = WeakKeyDictionary()


def events_of(routine: Routine) -> Events:
    """Those of one run of a routine, with the routines that it calls."""
    if (known := _counted.get(routine)) is not None:
        return known
    called, store, links, highways, stored = NO_EVENTS, 0, 0, 0, Source.STORE
    for item in routine.code:
        if isinstance(item, Call):
            called = called.plus(events_of(item.routine).times(item.times))
            continue
        action, source = item.action, item.x.source
        accesses = (source is stored) + (action in _WRITES)
        wide = item.wide
        store += accesses * (wide.bits if wide and (wide.x_step or wide.to_step) else 1)
        links += action in LINKS or action is Action.CARRY
        highways += (source in _SPREADS) + (action in _HIGHWAYS)
    _counted[routine] = total = called.plus(Events(store, links, highways))
    return total
