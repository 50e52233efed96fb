#!/bin/sh
# The user-data that `lastrites cloud-init` prints. It must stay under 4 KB, so comments, blank lines
# and indentation are dropped from it, and each line that is a @NAME@ alone is replaced.

set -eu
umask 077
fail() { echo "lastrites: $*" >&2; exit 1; }
[ -d /run/systemd/system ] || fail "this host is not running systemd"
unit=lastrites-install.service
dir=/var/lib/lastrites-install

# An earlier run may still be trying, on this host or on the one whose disk this is a copy of.
systemctl stop $unit 2>/dev/null || :
mkdir -p $dir/certs
cd $dir

# Here-documents keep secrets out of every process's arguments, and out of `sh -x`.
cat >token <<'END'
@TOKEN@
END
cat >certs/ca.pem <<'END'
@CA@
END
cat >addresses <<'END'
@ADDRESSES@
END
cat >proxy <<'END'
@PROXY@
END
# The unit will not have this environment.
env | grep -i '^[a-z]*_proxy=' >>proxy || :
# Written out, since $0 is no file when this script is piped to a shell.
cat >join.sh <<'END'
@JOIN@
END

status=0
timeout 60 sh join.sh 3 </dev/null || status=$?
# It removes itself when it succeeds, which may be just after its time is up.
[ -e join.sh ] || exit 0

# Nothing waits for a service of the default type, so this holds up no boot.
cat >/etc/systemd/system/$unit <<END
[Unit]
Description=Install the lastrites agent
After=network.target cloud-config.target
[Service]
ExecStart=/bin/sh $dir/join.sh 15
Restart=on-failure
RestartSec=120
[Install]
WantedBy=multi-user.target
END
chmod 644 /etc/systemd/system/$unit
systemctl -q enable $unit
# cloud-init will not run this script again, so the unit must outlast a power cut.
sync
# cloud-final is itself a job of the boot, and must not wait for another.
systemctl start --no-block $unit
later="the agent is not installed yet: $unit keeps trying"
# A controller that is away is no fault of this boot. Anything else should show in `cloud-init status`.
[ $status = 124 ] || fail "$later"
echo "lastrites: $later"
