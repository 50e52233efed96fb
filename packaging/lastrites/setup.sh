# shellcheck shell=sh
# Creates the controller's user, and restarts the controller if it is running. It does not start the
# controller, because many hosts need only the command line.

if ! getent passwd lastrites >/dev/null; then
    if getent group lastrites >/dev/null; then group=--gid=lastrites; else group=--user-group; fi
    useradd --system "$group" --comment 'lastrites controller' --shell /usr/sbin/nologin \
        --home-dir /var/lib/lastrites-controller --no-create-home lastrites
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    "$INVOKE" try-restart lastrites.service || true
fi
