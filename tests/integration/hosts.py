"""Machines on one switch, with no route outside. This needs root.

Each has its own network, name and home, and sees none of the tests' files. They share only the installed programs.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.servers import running, wait_for

NETWORK = "10.77.0"


class Host:
    def __init__(self, stack, name, number):
        self.stack, self.name, self.address = stack, name, f"{NETWORK}.{number}"
        holder = stack.enter_context(running("unshare", "--net", "--uts", "--mount", "sleep", "infinity"))
        self.pid = holder.pid
        wait_for(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")  # only then is it in its namespaces
        self.env = dict(os.environ)
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")

    def isolate(self, home, test_files):
        for folder in home, test_files:
            self.run("mount", "-t", "tmpfs", "tmpfs", folder)
        self.path(home, "ray_bootstrap_config.yaml").write_text("{}")
        self.env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR", "RAY_TMPDIR"], home)
        del self.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # with it, no machine could join

    def path(self, *parts):
        """One of its files, as this process reaches it."""
        return Path(f"/proc/{self.pid}/root{Path(*parts)}")

    def _inside(self, command, folder):
        return ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "env", "-C", folder, *map(str, command)]

    def run(self, *command, folder="/"):
        ended = subprocess.run(self._inside(command, folder), env=self.env, capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def start(self, *command, folder="/", **options):
        return self.stack.enter_context(running(*self._inside(command, folder), env=self.env, **options))


class Switch(Host):
    """It sees the tests' files, so that a server on it can have its data there."""

    def __init__(self, stack, test_files):
        super().__init__(stack, "switch", 1)
        self.test_files = test_files
        self.home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # short, for Ray's sockets
        self.hosts = []
        self.run("ip", "link", "add", "lan", "type", "bridge")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "lan")
        self.run("ip", "link", "set", "lan", "up")

    def add_host(self, name):
        host = Host(self.stack, name, 2 + len(self.hosts))
        host.isolate(self.home, self.test_files)
        self.hosts.append(host)
        self.run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", host.pid)
        self.run("ip", "link", "set", name, "master", "lan", "up")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def cut(self, name):
        self.run("ip", "link", "set", name, "down")


@contextmanager
def network(test_files):
    with ExitStack() as stack:
        yield Switch(stack, test_files)
