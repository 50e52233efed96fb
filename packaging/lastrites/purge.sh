# shellcheck shell=sh
# Disables the controller. Its data and its user are kept, because every node trusts its keys.

rm -f /etc/systemd/system/multi-user.target.wants/lastrites.service
