"""Makes a listening socket in this process's network namespace, for a process outside it to accept on."""

import socket


def send_listener(channel: socket.socket, port: int) -> None:
    """Answers with the socket, or with why there is none."""
    try:
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((b"127.0.0.1", port))  # as bytes, since a str would import a codec
            listener.listen(socket.SOMAXCONN)
            socket.send_fds(channel, [b"."], [listener.fileno()])
    except OSError as error:
        channel.send(str(error).encode())
