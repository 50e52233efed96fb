# shellcheck shell=sh
# Takes over from `lastrites-agent install`, enables the agent, and has it run the new binary.

units=/etc/systemd/system
# What that command wrote would hide the package's units and binary for ever.
old=$(sed -n -E 's,^ExecStart=((/usr/local|/opt)/bin/lastrites-agent) run .*,\1,p' \
    $units/lastrites-agent.service 2>/dev/null) || true
if [ -n "$old" ]; then
    link=$units/multi-user.target.wants/lastrites-agent.service
    if [ -L $link ]; then ln -sf /usr/lib/systemd/system/lastrites-agent.service $link; fi
    for folder in service.d mount.d lastrites-shutdown.service.d; do
        rm -f $units/$folder/lastrites-shutdown.conf
        rmdir $units/$folder 2>/dev/null || true
    done
    rm -f $units/lastrites-shutdown.service $units/lastrites-agent.service
    rm -f "$old" || true
fi

# This needs no running systemd, so it works in an image's chroot. It fails if the unit is masked.
if [ "$FIRST" = yes ]; then
    systemctl --quiet enable lastrites-agent.service || true
fi

# Steps outlive this restart. lastrites-shutdown.service is left alone: its work is in its stop.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if systemctl --quiet is-enabled lastrites-agent.service || systemctl --quiet is-active lastrites-agent.service; then
        "$INVOKE" restart lastrites-agent.service || true
    fi
fi
