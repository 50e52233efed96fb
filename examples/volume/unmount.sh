#!/bin/sh
# A runbook of one step: unmounts the folder that the var `mount` names.
set -eu
# Or its absence would pass for "nothing is mounted".
command -v findmnt >/dev/null || { echo "findmnt is missing" >&2; exit 1; }

mount=${LASTRITES_VAR_MOUNT:?the var mount is not set}

# A step that failed runs again from its top, so finding the work done is a success.
if ! findmnt --mountpoint "$mount" >/dev/null; then
    echo "nothing is mounted on $mount"
    exit 0
fi

# Never --lazy, which would let the volume be detached with writes still to come.
umount "$mount"
echo "unmounted $mount"
