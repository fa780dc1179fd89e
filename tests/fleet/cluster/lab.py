"""Hosts in namespaces of their own, on a switch with no way out.

Each has its own network, processes, name, /tmp, /run and home. `ray stop` kills by name, so the
process namespace is what keeps it from every other Ray on this machine.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[3]
SWITCH = "10.77.0.1"
ADDRESSES = {"head": "10.77.0.2", "worker": "10.77.0.3", "laptop": "10.77.0.4"}
HOME = "/tmp/home"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PROGRAMS = ("sshd", "ssh", "ssh-keygen", "rsync", "ip", "unshare", "nsenter", "ps", "python3")
UNSHARE = "unshare --net --mount --uts --pid --fork --kill-child --mount-proc"
PATIENCE_S = 300

SSHD_CONFIG = """\
HostKey /tmp/key
AuthorizedKeysFile /tmp/key.pub
PidFile none
StrictModes no
UsePAM no
"""


def obstacle():
    """Why the lab cannot be built here, if it cannot."""
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"needs {', '.join(absent)}"
    trial = f"{UNSHARE} sh -c 'ip link add type veth && ip link add type bridge'"
    if subprocess.run(trial, shell=True, capture_output=True, env={"PATH": SYSTEM_PATH}).returncode:
        return "cannot make network namespaces"
    return None


def until(condition, explain):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.25)


class Host:
    """Its first process reads a pipe from this one, so all of it ends when the tests do."""

    def __init__(self, name, folder):
        self.name, self.address, self.tmp = name, ADDRESSES.get(name, SWITCH), folder / name
        self.home, self.folder = self.tmp / "home", "."  # commands run in `folder`, under home
        self.home.mkdir(parents=True)
        self.variables = {"HOME": HOME, "PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
        self.variables |= {k: v for k, v in os.environ.items() if k.startswith("OPENBLAS_")}
        etc = {
            "passwd": f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:99:99::/run/sshd:/bin/false\n",
            "hosts": "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()),
            "resolv.conf": f"nameserver {SWITCH}\n",
        }
        steps = ["set -e", f"echo {name} > /proc/sys/kernel/hostname", "ip link set lo up"]
        for file, text in etc.items():
            (self.tmp / file).write_text(text)
            steps.append(shlex.join(["mount", "--bind", str(self.tmp / file), f"/etc/{file}"]))
        for python in sorted({Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}):
            view = python  # read-only, and still in sight once /tmp is replaced
            if python.is_relative_to("/tmp"):
                (view := self.tmp / python.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
            steps.append(shlex.join(["mount", "--bind", "-o", "ro", str(python), str(view)]))
        steps += [f"mount --rbind {shlex.quote(str(self.tmp))} /tmp", "mount -t tmpfs run /run"]
        steps += ["mkdir /run/sshd", "echo ready", "cat", "exit"]
        self._holder = subprocess.Popen(
            [*UNSHARE.split(), "bash", "-c", "\n".join(steps)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.variables,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def close(self):
        self._holder.communicate()

    def start(self, command, **streams):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]
        script = f"cd; [ ! -e .bashrc ] || . ./.bashrc; cd {self.folder}; {command}"
        return subprocess.Popen(
            [*enter, "bash", "-c", script],
            stdin=subprocess.DEVNULL,
            text=True,
            env=self.variables,
            **streams,
        )

    def run(self, command, status=0):
        process = self.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, errors = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == status, out + errors
        return subprocess.CompletedProcess(command, status, out, errors)

    def ip(self, commands):
        """From outside its process namespace, where the other hosts' ids can be seen."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "ip", "-batch", "-"]
        subprocess.run(enter, input="\n".join(commands), text=True, check=True, env=self.variables)

    def processes(self):
        """The command lines of all but the host's own processes."""
        lines = self.run("exec ps -eo args=").stdout.splitlines()
        own = ("bash -c set -e", "cat", "ps ", "sshd: /")
        return [line for line in lines if not line.startswith(own)]

    def counter(self, protocol, name):
        lines = Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith(f"{protocol}:"))
        return int(values[names.index(name)])

    def lend_libraries(self, venv):
        """A virtual environment with the tests' libraries and no fleetsearch: there is no index."""
        self.run(f"{shlex.quote(sys.executable)} -m venv --without-pip ~/{venv}")
        (packages,) = (self.home / venv).glob("lib/*/site-packages")
        (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
        ray = self.home / venv / "bin/ray"
        ray.write_text(f"#!{HOME}/{venv}/bin/python\nfrom ray.scripts.scripts import main\nmain()")
        ray.chmod(0o755)

    def export(self, **variables):
        with (self.home / ".bashrc").open("a") as file:
            file.writelines(f"export {name}={shlex.quote(v)}\n" for name, v in variables.items())


class Lab(ExitStack):
    def build(self, folder):
        key = folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        self.switch = self._host("switch", folder)
        # Ray finds its own address by looking up the route to 8.8.8.8, which is the switch here.
        own = [f"address add {SWITCH}/24 dev lan", "address add 8.8.8.8/32 dev lo"]
        self.switch.ip(["link add lan type bridge", "link set lan up", *own])
        self.hosts = self.head, self.worker, self.laptop = [
            self._host(name, folder) for name in ADDRESSES
        ]
        for host in self.hosts:
            cable = f"link add to-{host.name} type veth peer name eth0 netns {host.pid}"
            self.switch.ip([cable, f"link set to-{host.name} up master lan"])
            address = f"address add {host.address}/24 dev eth0"
            host.ip([address, "link set eth0 up", f"route add 8.8.8.8/32 via {SWITCH}"])
            for file in key, key.with_suffix(".pub"):
                shutil.copy(file, host.tmp)
            (host.tmp / "sshd_config").write_text(SSHD_CONFIG)
            if host is not self.laptop:
                host.run("$(command -v sshd) -f /tmp/sshd_config")
        return self

    def _host(self, name, folder):
        host = Host(name, folder)
        self.callback(host.close)
        return host

    def unplug(self, host):
        """Its packets vanish, and nobody is told."""
        self.switch.ip([f"link set to-{host.name} nomaster"])

    def plug(self, host):
        self.switch.ip([f"link set to-{host.name} master lan"])
