"""Who runs next. Sessions take turns, and a handler lends its slot to the work that it waits for."""

from collections import OrderedDict, deque
from collections.abc import Callable


class Ticket:
    """One request's place in the queue, and then in a slot."""

    __slots__ = ("awaited", "borrower", "granted", "lender", "on_granted", "session")

    def __init__(self, session: int, on_granted: Callable[[], object]) -> None:
        self.session = session
        self.on_granted = on_granted
        self.granted = False
        self.lender: Ticket | None = None
        self.borrower: Ticket | None = None
        self.awaited: deque[Ticket] | None = None


def _nobody() -> None:
    pass


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queues: OrderedDict[int, OrderedDict[Ticket, None]] = OrderedDict()  # The session at the front goes next.
        self.queued = 0
        self.paused = False

    def has_room(self, waiter: Ticket | None) -> bool:
        """Whether a new ticket, which *waiter* waits for, would be granted at once."""
        return self._free > 0 or (waiter is not None and waiter.granted and waiter.borrower is None)

    def enter(self, ticket: Ticket, *, force: bool = False) -> None:
        if self._free > 0 or force:
            self._free -= 1
            ticket.granted = True
        else:
            self._queues.setdefault(ticket.session, OrderedDict())[ticket] = None
            self.queued += 1

    def wait_for(self, waiter: Ticket, ticket: Ticket) -> None:
        """Let *ticket* run in the slot of *waiter*, one such at a time. Without this a full bus would deadlock."""
        if waiter.granted and not ticket.granted:
            waiter.awaited = waiter.awaited or deque()
            waiter.awaited.append(ticket)
            self._lend(waiter)

    def leave(self, ticket: Ticket) -> None:
        ticket.on_granted = _nobody  # It refers back to its holder, who would otherwise wait for the garbage collector.
        if self._unqueue(ticket) or not ticket.granted:
            return
        lender, borrower = ticket.lender, ticket.borrower
        ticket.granted, ticket.lender, ticket.borrower, ticket.awaited = False, None, None, None
        if borrower:  # It keeps the slot.
            borrower.lender = lender
        if lender:
            lender.borrower = borrower
            self._lend(lender)
        elif not borrower:
            self._free += 1
            self._serve(ticket.session)

    def _serve(self, last_session: int) -> None:
        if self._free > 0 and self._queues and not self.paused:
            if last_session in self._queues:  # It has just had a turn.
                self._queues.move_to_end(last_session)
            session = next(iter(self._queues))
            self._queues.move_to_end(session)
            self._free -= 1
            self._grant(next(iter(self._queues[session])))

    def _lend(self, lender: Ticket) -> None:
        while lender.awaited and not lender.borrower and not self.paused:
            ticket = lender.awaited.popleft()
            if ticket in self._queues.get(ticket.session, ()):
                lender.borrower, ticket.lender = ticket, lender
                self._grant(ticket)

    def _grant(self, ticket: Ticket) -> None:
        self._unqueue(ticket)
        ticket.granted = True
        ticket.on_granted()

    def _unqueue(self, ticket: Ticket) -> bool:
        queue = self._queues.get(ticket.session)
        if not queue or ticket not in queue:
            return False
        del queue[ticket]
        self.queued -= 1
        if not queue:
            del self._queues[ticket.session]
        return True
