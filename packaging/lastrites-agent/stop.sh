# shellcheck shell=sh
# Stops both units while their binary is still there. This is no poweroff, so nothing is torn down.

if [ -d /run/systemd/system ]; then
    "$INVOKE" stop lastrites-agent.service lastrites-shutdown.service || true
fi
