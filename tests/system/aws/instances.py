"""Simulates an instance: runs an agent with the join token from the user data. The user data itself is never run."""

import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

# The agent reads its cloud, instance id and boot id from files, so each agent gets a private copy of them.
BOOT = """
mount --no-mtab --types tmpfs tmpfs /run
mkdir /run/cloud-init
echo aws >/run/cloud-init/cloud-id
echo "$0" >/run/cloud-init/.instance-id
echo "$1" >/run/boot_id
mount --no-mtab --bind /run/boot_id /proc/sys/kernel/random/boot_id
shift
exec "$@"
"""

SYSTEMCTL = """#!/bin/sh
case $1 in
list-jobs) echo '1 poweroff.target start waiting' ;;
kill) kill {agent} ;;
esac
"""


class Instance:
    """The instance's directory acts as its disk, and persists across a stop."""

    def __init__(self, instance_id: str, user_data: str) -> None:
        self.id = instance_id
        self.token = re.findall(r"lrt1_[\w.-]+", user_data)[0]
        self.directory = Path(instance_id).absolute()
        self.directory.mkdir()
        self.command = [str(shutil.which("lastrites-agent")), f"--state-dir={self.directory}/state"]
        self.agent: subprocess.Popen[bytes] | None = None

    def enter(self, state: str) -> None:
        if state == "running":
            self.agent = self.agent or self.boot()
        elif self.agent:
            if state == "stopped":
                self.power_off(self.agent.pid)
            self.agent.kill()
            self.agent.wait()
            self.agent = None

    def boot(self) -> subprocess.Popen[bytes]:
        unshare = ["unshare", "--mount", "--propagation=private", "sh", "-ec", BOOT, self.id, str(uuid.uuid4())]
        # A name that Terraform cannot print by chance.
        run = [*self.command, "run", f"--name=host-{self.id[2:10]}"]
        return subprocess.Popen(unshare + run, env=os.environ | {"LASTRITES_TOKEN": self.token})

    def power_off(self, agent: int) -> None:
        """Runs the stop command of lastrites-shutdown.service, with a fake `systemctl` on PATH."""
        systemctl = self.directory / "systemctl"
        systemctl.write_text(SYSTEMCTL.format(agent=agent))
        systemctl.chmod(0o755)
        on_instance = ["nsenter", "--mount", f"--target={agent}", "env", f"PATH={self.directory}"]
        subprocess.run([*on_instance, *self.command, "shutdown"], check=False)
