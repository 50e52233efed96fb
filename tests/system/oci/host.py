"""Simulates the instance: runs an agent with a new disk at each boot. The join token is in the environment."""

import subprocess
import threading
from pathlib import Path

# The agent reads its cloud from /run, so it gets a private /run.
BOOT = """
mount --no-mtab --types tmpfs tmpfs /run
mkdir /run/cloud-init
echo oracle >/run/cloud-init/cloud-id
exec "$0" "$@"
"""


class Host:
    def __init__(self, agent: str, instance_id: str) -> None:
        self.command = [agent, "run", "--name=web", f"--instance-id={instance_id}"]
        self.disks = 0
        self.agent: subprocess.Popen[bytes] | None = None

    def boot(self, after: float) -> None:
        threading.Timer(after, self.start_agent).start()

    def start_agent(self) -> None:
        self.disks += 1
        unshare = ["unshare", "--mount", "--propagation=private", "sh", "-ec", BOOT]
        self.agent = subprocess.Popen([*unshare, *self.command, f"--state-dir={Path.cwd()}/disk-{self.disks}"])

    def power_off(self) -> None:
        if self.agent:
            self.agent.kill()
            self.agent.wait()
