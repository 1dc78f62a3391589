"""What a worker process does: make the calls that it is sent, until its parent is gone."""

import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import IO, Any, NoReturn

import cloudpickle

from . import warming
from .jobs import Failure


def send(stream: IO[bytes], message: bytes) -> None:
    pickle.dump(message, stream)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """The next message, or None once the other side is gone."""
    with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        return bytes(pickle.load(stream))
    return None


def serve(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    """Answer each list of calls with a message a call, up to the first failure, then with what it had to load."""
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    known = warming.Loaded.now()
    try:
        while True:
            request = inbox.get()
            try:
                for call in pickle.loads(request):
                    _reply(replies, call())
            except BaseException as error:
                _reply(replies, Failure.of(error))
            loaded = warming.Loaded.now()
            _reply(replies, loaded - known)
            known = loaded
    finally:
        os._exit(1)


def _reply(replies: IO[bytes], result: Any) -> None:
    sys.stdout.flush()  # the worker may be killed as soon as it has answered
    sys.stderr.flush()
    send(replies, cloudpickle.dumps(result))


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    # On a thread of its own, so that the parent's death is noticed in the middle of a call.
    while (request := receive(requests)) is not None:
        inbox.put(request)
    os._exit(0)


def main() -> None:
    """Serve over the standard streams, and keep whatever the calls print or read away from them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    serve(requests, replies)
