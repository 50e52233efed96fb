#!/bin/sh
# What `lastrites adopt` runs on a host. The shell reads it from stdin, after a line that sets:
#   $1  how many seconds to wait for each order
#   $2  the name to join under, and $3 the instance id, either of which may be empty
#
# It says what it finds, and then takes orders on the same stdin. The two sides speak strictly in
# turn, so nothing that reads ahead can swallow what is meant for another. A first install that has
# not joined when stdin ends is undone. cli/src/commands/adopt/far.rs is the other side.

unit=lastrites-agent.service
state=/var/lib/lastrites
token_file=/etc/lastrites/token
settings_file=/etc/lastrites/agent.env

# One line, whatever the words hold.
say() { printf 'lastrites-adopt: %s\n' "$(printf %s "$*" | tr '\n' ' ')"; }
fault() { say fault "$@"; finish; }

become_root() {
    [ "$(id -u)" = 0 ] && return
    command -v sudo >/dev/null || fault no-sudo "$(id -un)"
    why=$(sudo -n sh -c : 2>&1 </dev/null) || fault sudo "$why"
    # Which has this script sent again.
    exec sudo -n sh -c 'echo; echo lastrites-adopt: ready; exec sh'
}

# Another word for this machine may be at work. Locking a folder leaves no file behind.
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

# Where the agent will live, since /tmp, /run and /var may all be noexec. Sets $bin, and $base to as
# much of it as exists.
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
    # An agent that is too damaged to answer can still be replaced.
    say status "${found:-$(cat $state/status.json 2>/dev/null)}"
}

digest() { sha256sum <"$1" | cut -d ' ' -f 1; }

# $1 bytes, whose SHA-256 is $2.
receive() {
    copy=$bin/.lastrites-adopt
    why=$({ (umask 022 && mkdir -p "$bin") && rm -f "$copy" && touch "$copy"; } 2>&1) || fault write "$why"
    say send
    why=$(timeout "$limit" head -c "$1" 2>&1 >"$copy") || fault write "$why"
    [ "$(digest "$copy")" = "$2" ] || fault damaged
    chmod 700 "$copy"
    why=$("$copy" --version 2>&1) || fault cannot-run "$why"
    agent=$copy
    # An older agent must not take the place of one whose state it cannot read.
    if [ -d $state ]; then
        why=$("$agent" status 2>&1) || [ $? = 4 ] || fault install "$why"
    fi
    say received
}

# With the token $1, or with none for a node that has joined.
install_agent() {
    # This login's proxy must not displace the one in the settings.
    unset HTTPS_PROXY https_proxy NO_PROXY no_proxy
    if [ -n "$1" ]; then
        old_token=$(cat $token_file 2>/dev/null)
        old_settings=$(cat $settings_file 2>/dev/null)
        joining=yes
        # A here-document is in no process's arguments or environment.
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
    # Stopped and asked again, so that it cannot join between the question and the deed.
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

# The status can be missing or stale, as on a full disk.
has_joined() { status | grep -q '"node_id":"' || grep -qs '"node_id":"' $state/identity.json; }

# Every way out is through here.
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
    limit=$1 name=$2 instance_id=$3 agent='' copy='' earlier='' joining=''
    PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
    [ -d /run/systemd/system ] || fault no-systemd
    become_root
    for tool in flock timeout sha256sum; do
        command -v $tool >/dev/null || fault no-tool $tool
    done
    # The login's options could export the token, trace it, or end this before it has cleared up.
    set +aeuvx
    unset order old_token old_settings LASTRITES_TOKEN LASTRITES_AGENT_NAME LASTRITES_AGENT_INSTANCE_ID RUNTIME_DIRECTORY
    umask 077
    cd / || finish
    # A cut connection must not cut an install, or its undoing, in half.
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

# In braces, so that a script that is cut short anywhere does nothing.
{ main "$@"; }
