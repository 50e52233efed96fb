# shellcheck shell=sh
# Replaces the files of `lastrites-agent install`, enables the agent, and restarts it.

units=/etc/systemd/system
# The units and the binary from `lastrites-agent install` would override those of the package.
old=$(sed -n -E 's,^ExecStart=((/usr/local|/opt)/bin/lastrites-agent) run .*,\1,p' \
    $units/lastrites-agent.service 2>/dev/null) || true
if [ -n "$old" ]; then
    link=$units/multi-user.target.wants/lastrites-agent.service
    if [ -L $link ]; then ln -sf /usr/lib/systemd/system/lastrites-agent.service $link; fi
    for dir in service.d mount.d lastrites-shutdown.service.d; do
        rm -f $units/$dir/lastrites-shutdown.conf
        rmdir $units/$dir 2>/dev/null || true
    done
    rm -f $units/lastrites-shutdown.service $units/lastrites-agent.service
    rm -f "$old" || true
fi

# This needs no running systemd, so it works in an image's chroot. It fails if the unit is masked.
if [ "$FIRST" = yes ]; then
    systemctl --quiet enable lastrites-agent.service || true
fi

# Running steps survive this restart. lastrites-shutdown.service is not restarted, because it does
# its work when it stops.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if systemctl --quiet is-enabled lastrites-agent.service || systemctl --quiet is-active lastrites-agent.service; then
        "$INVOKE" restart lastrites-agent.service || true
    fi
fi
