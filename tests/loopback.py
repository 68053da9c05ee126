"""Runs a program in a network namespace that has only `lo`."""

import subprocess
import sys
from functools import cache

import pytest

_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
assert [name for _, name in socket.if_nameindex()] == ["lo"]
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x1))
os.execvp(sys.argv[1], sys.argv[1:])
"""


@cache
def _namespace():
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, sys.executable, "-c", _LOOPBACK_UP]
        try:
            if not subprocess.run([*prefix, sys.executable, "-c", ""], capture_output=True).returncode:
                return prefix
        except FileNotFoundError:
            break
    return None


def on_loopback(*command):
    if _namespace() is None:
        pytest.skip("no network namespace can be made here, and this must not reach a real network")
    return subprocess.run([*_namespace(), *map(str, command)], capture_output=True, text=True, timeout=1800)


def torchrun(*arguments):
    launcher = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run"]
    done = on_loopback(*launcher, "--nproc-per-node", 2, "--master-addr", "127.0.0.1", *arguments)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stderr
