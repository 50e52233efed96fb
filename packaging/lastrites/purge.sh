# shellcheck shell=sh
# Disables the controller. Its data and the user who owns it stay: every node trusts the keys there.

rm -f /etc/systemd/system/multi-user.target.wants/lastrites.service
