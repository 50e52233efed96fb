#!/bin/sh
# Chef from cloud-init: runs Chef for the first time, and installs a timer for later runs.

set -eu
PATH=$PATH:/opt/bin

cat >/etc/systemd/system/run-chef.service <<'END'
[Unit]
Description=Run Chef with the node's run list
Wants=network-online.target
After=network-online.target
[Service]
Type=oneshot
ExecStart=/usr/local/sbin/run-chef
END
cat >/etc/systemd/system/run-chef.timer <<'END'
[Timer]
OnActiveSec=30min
OnUnitInactiveSec=30min
RandomizedDelaySec=5min
[Install]
WantedBy=timers.target
END
# Enable the timer before the first run, so that a failed first run is retried.
systemctl enable --now --no-block run-chef.timer

# If the controller is unreachable at boot, the agent is installed later.
until command -v lastrites-agent >/dev/null; do sleep 5; done
/usr/local/sbin/run-chef
