"""The way out of a private run, whose files a test never sees: datagrams to a socket that has no file.

A program calls `tell`, in the form of its language, and the test reads the `side_channel` fixture."""

from __future__ import annotations

import queue
import shlex
import socket
import sys
import threading

VARIABLE = "SIDE_CHANNEL"
LONGEST_MESSAGE = 1 << 16

# No form keeps its socket open, since a Python process that holds one is not forked.
TELL_IN_C = """
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
static inline void tell(const char *format, ...) {
    char text[1024];
    va_list values;
    va_start(values, format);
    int length = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    struct sockaddr_un to = {AF_UNIX, ""};
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1;
    size += snprintf(to.sun_path + 1, sizeof to.sun_path - 1, "%s", getenv("SIDE_CHANNEL"));
    int channel = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (length >= (int)sizeof text || sendto(channel, text, length, 0, (struct sockaddr *)&to, size) < 0)
        abort();
    close(channel);
}
"""
TELL_IN_PYTHON = """
import os, socket
def tell(*words):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(" ".join(map(str, words)).encode(), b"\\0" + os.environb[b"SIDE_CHANNEL"])
"""
_SCRIPT = TELL_IN_PYTHON + "import sys; tell(*sys.argv[1:])"
TELL_IN_SHELL = f'tell() {{ {shlex.join([sys.executable, "-ISc", _SCRIPT])} "$@"; }}; '


class SideChannel:
    """A thread empties the socket, since a sender blocks once a few datagrams are waiting."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("")  # Linux chooses a free abstract name.
        self.name = self._socket.getsockname()[1:].decode()
        self._messages: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._is_open = True
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        while self._is_open:
            data, sender = self._socket.recvfrom(LONGEST_MESSAGE)
            self._messages.put(None if sender == self._socket.getsockname() else data.decode())

    def _mark_the_end(self) -> None:
        self._socket.sendto(b"", self._socket.getsockname())

    def take(self) -> list[str]:
        """Gives all that was told since the last call, in order."""
        self._mark_the_end()
        return list(iter(self._messages.get, None))

    def wait(self, seconds: float = 60) -> str | None:
        """Gives the next message, and raises `queue.Empty` if none comes."""
        return self._messages.get(timeout=seconds)

    def close(self) -> None:
        self._is_open = False
        self._mark_the_end()
        self._reader.join()
        self._socket.close()
