# shellcheck shell=sh
# Removes the token and the node's identity.

# If `lastrites-agent install` has run since the package was removed, keep that agent's files.
if ! grep -Eqs '^ExecStart=(/usr/local|/opt)/bin/lastrites-agent ' /etc/systemd/system/lastrites-agent.service; then
    rm -f /etc/systemd/system/multi-user.target.wants/lastrites-agent.service
    rm -f /etc/lastrites/token /etc/lastrites/agent.env
    # Either directory may be a mount point, which can only be emptied.
    rm -rf /var/lib/lastrites /run/lastrites || true
fi
