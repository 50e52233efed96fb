# shellcheck shell=sh
# Stops both units while their binary still exists. This is not a poweroff, so no teardown runs.

if [ -d /run/systemd/system ]; then
    "$INVOKE" stop lastrites-agent.service lastrites-shutdown.service || true
fi
