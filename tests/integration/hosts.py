"""Machines on one switch, with no route outside. Each has its own network, name, home and /tmp. This needs root."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.servers import running, wait_for

NETWORK = "10.77.0"
HOME = "/tmp/home"


class Host:
    def __init__(self, stack, name, number, has_own_tmp=True):
        self.stack, self.name, self.address = stack, name, f"{NETWORK}.{number}"
        holder = stack.enter_context(running("unshare", "--net", "--uts", "--mount", "sleep", "infinity"))
        self.pid = holder.pid
        wait_for(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")  # only then is it in its namespaces
        self.env = dict(os.environ)
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")
        if has_own_tmp:
            self.run("mount", "-t", "tmpfs", "tmpfs", "/tmp")
            self.path(HOME).mkdir()
            self.path(HOME, "ray_bootstrap_config.yaml").write_text("{}")
            self.env |= {"HOME": HOME, "XDG_CACHE_HOME": f"{HOME}/.cache", "TMPDIR": "/tmp"}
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
    """It keeps this machine's /tmp, so that a server on it can have its data there."""

    def __init__(self, stack):
        super().__init__(stack, "switch", 1, has_own_tmp=False)
        self.hosts = []
        self.run("ip", "link", "add", "lan", "type", "bridge")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "lan")
        self.run("ip", "link", "set", "lan", "up")

    def add_host(self, name):
        host = Host(self.stack, name, 2 + len(self.hosts))
        self.hosts.append(host)
        self.run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", host.pid)
        self.run("ip", "link", "set", name, "master", "lan", "up")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def cut(self, name):
        self.run("ip", "link", "set", name, "down")


@contextmanager
def network():
    with ExitStack() as stack:
        yield Switch(stack)
