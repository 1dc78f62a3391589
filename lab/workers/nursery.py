"""A process that loads the libraries once and forks a fresh worker on request, in milliseconds.

multiprocessing's own fork server imports the user's main module again, and is shared by the whole program.
"""

import gc
import os
import signal
import socket
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from .child import serve


def main() -> None:
    parent = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        while True:
            request, argument = parent.recv()
            if request == "load":
                argument.load()
                gc.freeze()  # or each worker's collector would copy every page that it shares
            elif request == "fork":
                channel = recv_handle(parent)
                if (pid := os.fork()) == 0:
                    parent.close()
                    _become_worker(channel)
                os.close(channel)
                parent.send(pid)
            else:
                os.kill(argument, signal.SIGKILL)
                parent.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
    finally:
        # However the parent ended, this ends the group: every worker, even one stuck in C, and whatever they started.
        os.killpg(0, signal.SIGKILL)


def _become_worker(channel: int) -> NoReturn:
    try:
        os.set_inheritable(channel, False)
        connection = socket.socket(fileno=channel)
        serve(connection.makefile("rb"), connection.makefile("wb"))
    finally:
        os._exit(1)
