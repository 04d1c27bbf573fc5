"""A real RabbitMQ on loopback, apart from any other Erlang node on the machine."""

import contextlib
import os
import random
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from .tooling import ROOT
from .waiting import eventually

HOST = "127.0.0.1"
START_SECONDS = 120
SKIPPED_STATUS = 77
# Below the ephemeral ports, so that no outgoing connection takes one before the server has bound it.
PORTS = range(10_000, 20_000)


@dataclass
class RabbitMq:
    port: int

    def address_of(self, listener: str) -> tuple[str, int]:
        assert listener == "amqp"
        return HOST, self.port


@contextlib.contextmanager
def running_rabbitmq(folder: Path) -> Iterator[RabbitMq]:
    """One node without plugins, which keeps its files in `folder` and takes the login `guest`."""
    installed = _install()
    amqp, distribution, port_mapper = _free_ports(3)
    (folder / "plugins").write_text("[].\n")
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.default = {HOST}:{amqp}\ndistribution.listener.interface = {HOST}\n"
    )
    variables = {
        "HOME": str(folder),
        "PATH": f"{installed / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(port_mapper),
        # The script then becomes the server, so the child is the process to stop.
        "RUNNING_UNDER_SYSTEMD": "true",
        # With one scheduler, a busy machine cannot hold up a queue while the channels run on.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1",
        "RABBITMQ_NODENAME": "compared@localhost",
        "RABBITMQ_DIST_PORT": str(distribution),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "logs"),
    }
    output = folder / "output"
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(output.open("w"))

        def spawn(program: str) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(installed / program, cwd=folder, env=variables, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        # Left to itself, Erlang starts a port mapper that outlives it.
        spawn("bin/epmd")
        eventually(lambda: _is_listening(port_mapper), "Erlang's port mapper")
        server = spawn("lib/rabbitmq/sbin/rabbitmq-server")
        eventually(
            lambda: server.poll() is not None or "completed with" in output.read_text(), "RabbitMQ", START_SECONDS
        )
        assert server.poll() is None, f"RabbitMQ did not start:\n{output.read_text()}"
        yield RabbitMq(amqp)


def _install() -> Path:
    ended = subprocess.run(ROOT / "tests/install-rabbitmq", capture_output=True, text=True)
    if ended.returncode == SKIPPED_STATUS:
        pytest.skip(ended.stderr)
    assert ended.returncode == 0, ended.stderr
    return Path(ended.stdout.strip())


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _free_ports(count: int) -> list[int]:
    free: list[int] = []
    for port in random.SystemRandom().sample(PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            free.append(port)
    return free[:count]
