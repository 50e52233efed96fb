# shellcheck shell=sh disable=SC2154 # join.sh sets the variable.
# Part of join.sh if the controller has an https:// address. Like `get`, but trusts the system's CAs.

get_public() {
    if command -v curl >/dev/null; then
        curl -q -gsS --connect-timeout 10 -y 30 -o "$agent" "$1"
    elif wget --help 2>&1 | grep -q ca-directory; then
        wget -nv -t1 -T15 --check-certificate --content-on-error -O "$agent" "$1" || [ $? = 8 ]
    else
        fail "this host needs curl or GNU wget"
    fi
}
