#!/bin/sh
# `lastrites adopt` runs this script on a host. The shell reads it from stdin, after a line that sets:
#   $1  how many seconds to wait for each command
#   $2  the name to join with, which may be empty
#   $3  the instance id to join with, which may be empty
#   $4  the release keys, which may be empty
#
# The script reports what it finds, and then reads commands from the same stdin. The two sides strictly take
# turns, so a program that reads ahead cannot consume input that is meant for another. If a first install has
# not joined when stdin ends, it is undone. The other side is provisioning/src/adopt/remote_script.rs.

unit=lastrites-agent.service
state=/var/lib/lastrites
token_file=/etc/lastrites/token
settings_file=/etc/lastrites/agent.env

# Prints exactly one line, even if the arguments contain newlines.
say() { printf 'lastrites-adopt: %s\n' "$(printf %s "$*" | tr '\n' ' ')"; }
fault() { say fault "$@"; finish; }

become_root() {
    [ "$(id -u)" = 0 ] && return
    command -v sudo >/dev/null || fault no-sudo "$(id -un)"
    why=$(sudo -n sh -c : 2>&1 </dev/null) || fault sudo "$why"
    # The "ready" line makes the other side send this script again, to the root shell.
    exec sudo -n sh -c 'echo; echo lastrites-adopt: ready; exec sh'
}

# Another adoption may be running on this machine under another address. Locking a directory leaves no file
# behind.
take_turn() {
    exec 9</run
    flock -n 9 && return
    say busy
    flock -w "$limit" 9 || fault busy
}

status() {
    if [ ! -d $state ]; then
        echo '{}'
    elif [ -x "$agent" ]; then
        "$agent" status --json 2>/dev/null
    else
        cat $state/status.json 2>/dev/null || echo '{}'
    fi
}

# Chooses the agent's final directory for the download, because /tmp, /run and /var may all be noexec. Sets $bin
# to that directory, and $base to the part of its path that already exists.
find_room() {
    for bin in /usr/local/bin /opt/bin; do
        base=$bin
        while [ ! -d "$base" ]; do base=$(dirname "$base"); done
        [ -w "$base" ] && return
    done
    fault read-only "/usr/local/bin and /opt/bin"
}

look() {
    [ -d /var/lib/lastrites-install ] && fault pending
    if [ -x /usr/bin/lastrites-agent ] && { [ -e /usr/lib/systemd/system/$unit ] || [ -e /lib/systemd/system/$unit ]; }; then
        agent=/usr/bin/lastrites-agent
        say packaged
    else
        agent=$(sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' /etc/systemd/system/$unit 2>/dev/null)
        [ -x "$agent" ] && say digest "$(digest "$agent")"
        find_room
    fi
    [ -w /etc ] || fault read-only /etc
    if [ -e $token_file ] || [ -e /etc/systemd/system/$unit ] || [ -n "$(ls -A $state 2>/dev/null)" ]; then
        earlier=yes
    fi
    say arch "$(uname -m)"
    found=$(status)
    # An agent that is too damaged to report its status can still be replaced.
    say status "${found:-$(cat $state/status.json 2>/dev/null)}"
}

digest() { sha256sum <"$1" | cut -d ' ' -f 1; }

# Receives an agent binary of $1 bytes, whose SHA-256 is $2.
receive() {
    copy=$bin/.lastrites-adopt
    why=$({ (umask 022 && mkdir -p "$bin") && rm -f "$copy" && touch "$copy"; } 2>&1) || fault write "$why"
    say send
    why=$(timeout "$limit" head -c "$1" 2>&1 >"$copy") || fault write "$why"
    [ "$(digest "$copy")" = "$2" ] || fault damaged
    chmod 700 "$copy"
    why=$("$copy" --version 2>&1) || fault cannot-run "$why"
    agent=$copy
    # An older agent must not replace an agent whose state it cannot read.
    if [ -d $state ]; then
        why=$("$agent" status 2>&1) || [ $? = 4 ] || fault install "$why"
    fi
    say received
}

# Installs with the join token $1, which is empty for a node that has already joined.
install_agent() {
    # The proxy of this login must not override the proxy in the agent's settings.
    unset HTTPS_PROXY https_proxy NO_PROXY no_proxy
    # Not a flag, which the agent of an older package would refuse.
    unset LASTRITES_AGENT_RELEASE_KEY
    [ -z "$release_key" ] || export LASTRITES_AGENT_RELEASE_KEY="$release_key"
    if [ -n "$1" ]; then
        old_token=$(cat $token_file 2>/dev/null)
        old_settings=$(cat $settings_file 2>/dev/null)
        joining=yes
        # A here-document keeps the token out of every process's arguments and environment.
        result=$(
            "$agent" install --json --token-file /dev/stdin ${name:+"--name=$name"} \
                ${instance_id:+"--instance-id=$instance_id"} 2>/dev/null <<END
$1
END
        )
    else
        result=$("$agent" install --json 2>/dev/null </dev/null)
    fi
    say installed "$result"
}

put_back() {
    [ -n "$2" ] || { rm -f "$1"; return; }
    (umask 022 && mkdir -p /etc/lastrites) && cat >"$1" <<END
$2
END
}

undo_unless_joined() {
    has_joined && return
    # Stop the agent and check again, so that it cannot join between the check and the uninstall.
    systemctl stop $unit 2>/dev/null
    if has_joined; then
        systemctl start $unit
    elif [ -n "$earlier" ]; then
        put_back $token_file "$old_token"
        put_back $settings_file "$old_settings"
        systemctl start $unit
        say restored
    elif why=$("$agent" uninstall 2>&1); then
        put_back $settings_file "$old_settings"
        say undone
    else
        say stuck "$why"
    fi
}

# The status can be missing or stale, for example on a full disk.
has_joined() { status | grep -q '"node_id":"' || grep -qs '"node_id":"' $state/identity.json; }

# Cleans up and exits. Every exit goes through this function.
finish() {
    [ -n "$joining" ] && undo_unless_joined </dev/null
    if [ -n "$copy" ]; then
        rm -f "$copy"
        while [ "$bin" != "$base" ] && rmdir "$bin" 2>/dev/null; do bin=$(dirname "$bin"); done
    fi
    say bye
    exit
}

main() {
    limit=$1 name=$2 instance_id=$3 release_key=$4 agent='' copy='' earlier='' joining=''
    PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
    [ -d /run/systemd/system ] || fault no-systemd
    become_root
    for tool in flock timeout sha256sum; do
        command -v $tool >/dev/null || fault no-tool $tool
    done
    # The login's shell options could export or trace the token, or exit before the cleanup.
    set +aeuvx
    unset order old_token old_settings LASTRITES_TOKEN LASTRITES_AGENT_NAME LASTRITES_AGENT_INSTANCE_ID RUNTIME_DIRECTORY
    umask 077
    cd / || finish
    # A lost connection must not interrupt an install or its rollback.
    trap '' HUP PIPE
    trap finish INT TERM
    take_turn
    look
    while order=$(timeout "$limit" head -n 1); do
        case $order in
        'receive '*) order=${order#* } && receive "${order% *}" "${order#* }" ;;
        'join '*) install_agent "${order#* }" ;;
        upgrade) install_agent '' ;;
        status) say status "$(status)" ;;
        *) break ;;
        esac
    done
    finish
}

# The braces ensure that a truncated copy of this script does nothing.
{ main "$@"; }
