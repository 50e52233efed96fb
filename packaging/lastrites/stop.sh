# shellcheck shell=sh
# Stops the controller.

if [ -d /run/systemd/system ]; then
    "$INVOKE" stop lastrites.service || true
fi
