# shellcheck shell=sh
# Makes the controller's user, and has a running controller run the new binary. It starts none,
# since many hosts want only the command line.

if ! getent passwd lastrites >/dev/null; then
    if getent group lastrites >/dev/null; then group=--gid=lastrites; else group=--user-group; fi
    useradd --system "$group" --comment 'lastrites controller' --shell /usr/sbin/nologin \
        --home-dir /var/lib/lastrites-controller --no-create-home lastrites
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    "$INVOKE" try-restart lastrites.service || true
fi
