#!/bin/sh
# The template of the user data that `lastrites cloud-init` prints. The result must stay under 4 KB, so rendering
# removes comments, blank lines and indentation. Each line that is only a @NAME@ is replaced.

set -eu
umask 077
fail() { echo "lastrites: $*" >&2; exit 1; }
[ -d /run/systemd/system ] || fail "this host is not running systemd"
unit=lastrites-install.service
dir=/var/lib/lastrites-install

# An earlier install may still be retrying, from this host or from the host whose disk was copied.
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
# Save the proxy variables, because the systemd unit does not inherit this environment.
env | grep -i '^[a-z]*_proxy=' >>proxy || :
# The join script is written to a file, because $0 is not a file when this script is piped to a shell.
cat >join.sh <<'END'
@JOIN@
END

status=0
timeout 60 sh join.sh 3 </dev/null || status=$?
# join.sh removes itself on success, which may happen just after its timeout.
[ -e join.sh ] || exit 0

# systemd does not wait for a service of the default type, so this unit does not delay the boot.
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
# cloud-init will not run this script again, so the unit must survive a power failure.
sync
# cloud-final is itself a boot job, and must not wait for another job.
systemctl start --no-block $unit
later="the agent is not installed yet: $unit keeps trying"
# An unreachable controller is not a failure of this boot. Any other error should show in `cloud-init status`.
[ $status = 124 ] || fail "$later"
echo "lastrites: $later"
