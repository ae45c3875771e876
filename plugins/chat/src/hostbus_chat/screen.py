"""The bottom of the terminal: the reply's open line, progress bars, the input field and a hint."""

import asyncio
import time
from collections.abc import Callable

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import AnyContainer, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.widgets import SearchToolbar, TextArea

from hostbus import Deny
from hostbus.strict_json import well_formed
from hostbus_approvals import Answer, Question, read_answer
from hostbus_terminal import printable

from .transcript import Transcript

QUIET_SECONDS = 0.75


class Screen:
    """Lines that are entered go to `typed`. An answer to a question has a field of its own, so a draft is none."""

    def __init__(self, transcript: Transcript, history: History, on_interrupt: Callable[[], object]) -> None:
        self.typed: asyncio.Queue[str] = asyncio.Queue()
        self.is_working = False
        self._transcript = transcript
        self._on_interrupt = on_interrupt
        self._one_question = asyncio.Lock()
        self._asked: tuple[Question, asyncio.Future[Answer]] | None = None
        self._last_key = 0.0
        search = SearchToolbar()
        self._message = TextArea(prompt="> ", history=history, search_field=search, dont_extend_height=True)
        self._reply = TextArea(prompt=lambda: self._asked[0].prompt if self._asked else "", dont_extend_height=True)
        is_asking = Condition(lambda: self._asked is not None)
        rows: list[AnyContainer] = [
            _text_row(self._open_line, wrap=True),
            _text_row(lambda: transcript.bars() if self.is_working else ""),
            ConditionalContainer(self._message, ~is_asking),
            ConditionalContainer(self._reply, is_asking),
            search,
            _text_row(self._hint, style="fg:ansibrightblack"),
        ]
        self.app: Application[None] = Application(
            Layout(HSplit(rows), self._message),
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=0.03,
            refresh_interval=1,
        )
        self.app.key_processor.before_key_press += self._note_key

    def _open_line(self) -> str:
        """As much of its end as fills half of the screen."""
        rows, columns = self.app.output.get_size()
        return printable(self._transcript.open_line[-(rows * columns // 2) :]).expandtabs()

    def _hint(self) -> str:
        if self._one_question.locked():
            return "Ctrl-C cancels" if self._asked else "A call needs approval. You are asked once you stop typing"
        if self.is_working:
            return "Working. What you send reaches the model with its next request; Ctrl-C cancels"
        return "Enter sends, Alt-Enter adds a line, Ctrl-D leaves"

    def _note_key(self, _: object) -> None:
        self._last_key = time.monotonic()

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        is_empty = Condition(lambda: not self.app.current_buffer.text)
        keys.add("enter", filter=has_focus(self._message))(lambda event: self._send(event.current_buffer))
        keys.add("enter", filter=has_focus(self._reply))(lambda event: self._answer(event.current_buffer))
        keys.add("escape", "enter", filter=has_focus(self._message))(
            lambda event: event.current_buffer.insert_text("\n")
        )
        keys.add("c-d", filter=is_empty)(lambda event: event.app.exit())

        @keys.add("c-c", filter=has_focus(self._message) | has_focus(self._reply))
        def _(event: KeyPressEvent) -> None:
            if self.is_working:
                self._on_interrupt()
            else:
                event.current_buffer.reset()
                self._answer(self._reply.buffer)  # Empty, which refuses what a background job asks.

        return keys

    def _send(self, buffer: Buffer) -> None:
        if text := well_formed(buffer.text.strip()):
            self._transcript.add("> " + text.replace("\n", "\n  "))
            self.typed.put_nowait(text)
            buffer.document = Document(text)
        buffer.reset(append_to_history=bool(text))

    def _answer(self, buffer: Buffer) -> None:
        if self._asked and not self._asked[1].done() and (answer := read_answer(buffer.text)):
            self._transcript.add(self._asked[0].prompt + ("n" if isinstance(answer, Deny) else "y"))
            self._asked[1].set_result(answer)
        buffer.reset()

    async def ask(self, question: Question) -> Answer:
        async with self._one_question:
            # Until the keys rest they belong to the draft, or the end of "okay" and Enter would allow the call.
            while (left := self._last_key + QUIET_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
            self._transcript.add(question.text)
            await self._transcript.print_news()
            self._asked = question, asyncio.get_running_loop().create_future()
            self._focus(self._reply)
            try:
                return await self._asked[1]
            finally:
                self._asked = None
                self._reply.buffer.reset()
                self._focus(self._message)

    def _focus(self, field: TextArea) -> None:
        self.app.layout.focus(field)
        self.app.invalidate()


def _text_row(text: Callable[[], str], *, wrap: bool = False, style: str = "") -> ConditionalContainer:
    window = Window(FormattedTextControl(text), wrap_lines=wrap, dont_extend_height=True, style=style)
    return ConditionalContainer(window, Condition(lambda: bool(text())))
