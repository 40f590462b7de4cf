"""The one protocol between Accel's processes: msgpack maps over a unix socket."""

import select
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgpack

from accel.base.errors import AccelError, unpacked

if TYPE_CHECKING:
    from socket import socket

Message = dict[str, Any]
Report = Callable[[Message], None]


class Hangup(Exception):
    """The other end closed the channel or died."""


class Channel:
    def __init__(self, connection: "socket") -> None:
        self.socket = connection
        # File names that are not UTF-8 reach Python as lone surrogates.
        self._unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=0, read_size=1 << 14)
        self._sending = threading.Lock()
        self._calling = threading.Lock()

    def send(self, message: Message) -> None:
        packed = msgpack.packb(message, unicode_errors="surrogatepass")
        try:
            with self._sending:
                self.socket.sendall(packed)
        except OSError:
            raise Hangup from None

    def receive(self) -> Message:
        while (message := self.buffered()) is None:
            self.fill()
        return message

    def buffered(self) -> Message | None:
        """The next message, if all of it has already been read from the socket."""
        return next(self._unpacker, None)

    def fill(self) -> None:
        """Wait for more bytes."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            raise Hangup
        self._unpacker.feed(data)

    def wait(self, seconds: float) -> bool:
        """Whether there are bytes to read, or the other end has gone, within that time."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def hung_up(self) -> bool:
        """Whether the other end has gone. Never waits; what it sent before is kept for `receive`."""
        try:
            while self.wait(0):
                self.fill()
        except Hangup:
            return True
        return False

    def call(self, request: Message, report: Report | None = None) -> Any:
        """Ask, pass interim messages to `report`, and return the answer or raise the other end's error."""
        with self._calling:
            self.send(request)
            while True:
                message = self.receive()
                if "answer" in message:
                    return message["answer"]
                if "error" in message:
                    raise unpacked(message)
                if report:
                    report(message)

    def answer(self, compute: Callable[[], Any]) -> None:
        """The other half of `call`."""
        try:
            self.send({"answer": compute()})
        except AccelError as error:
            self.send(error.packed())

    def close(self) -> None:
        self.socket.close()
