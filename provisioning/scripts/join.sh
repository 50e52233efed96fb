#!/bin/sh
# Downloads and installs the agent, then removes its own files. While the controller is unreachable, it retries
# every $1 seconds. It exits 1 on any other error. It is embedded in user-data.sh, without its comments.

set -eu
umask 077
fail() { echo "lastrites: $*" >&2; exit 1; }
cd /var/lib/lastrites-install

# The first setting wins. /etc/environment is not a shell script, so it is not sourced.
setting() {
    grep -his "^\(export \)*$1=." proxy /etc/environment | sed "s/^[^=]*=[\"']*//;s/[\"'[:space:]]*\$//;q"
}
# wget reads only the lowercase variables, and the agent prefers the uppercase ones.
https_proxy=$(setting https_proxy) no_proxy=$(setting no_proxy)
export https_proxy no_proxy HTTPS_PROXY="$https_proxy" NO_PROXY="$no_proxy"

# With only a CA file, curl and wget still trust the system's CAs, so both also get a CA directory. curl's -q and
# wget's --check-certificate override a config file that disables verification. BusyBox's wget cannot verify, and
# refuses these flags.
ca=$PWD/certs
get() {
    if command -v curl >/dev/null; then
        curl -q -gsS --cacert "$ca/ca.pem" --capath "$ca" --connect-timeout 10 -y 30 -o "$agent" "$1"
    elif wget --help 2>&1 | grep -q ca-directory; then
        # Exit status 8 means an HTTP error response, whose body explains the error.
        SSL_CERT_FILE=$ca/ca.pem SSL_CERT_DIR=$ca wget -nv -t1 -T15 --check-certificate --content-on-error \
            --ca-certificate="$ca/ca.pem" --ca-directory="$ca" -O "$agent" "$1" || [ $? = 8 ]
    else
        fail "this host needs curl or GNU wget"
    fi
}
fetch() {
    while read -r address; do
        : >"$agent"
        get "https://$address/v1/agents/$(uname -m)" || continue
        case $(head -c 4 "$agent") in
        ?ELF) return 0 ;;
        '{"er') fail "$address: $(sed 's/.*"message":"//;s/".*//' "$agent")" ;;
        esac
    done <addresses
    return 1
}

agent=/usr/bin/lastrites-agent
if [ ! -x $agent ]; then
    # Download to the agent's final directory, because /tmp, /run and /var may all be noexec.
    for bin in /usr/local/bin /opt/bin; do
        agent=$bin/.lastrites-agent
        (umask 022 && mkdir -p $bin && touch $agent) 2>/dev/null && break
    done
    trap 'rm -f $agent' EXIT
    until fetch; do sleep "$1"; done
    chmod 700 $agent
    $agent --version || fail "the controller's agent cannot run on this host: give the controller a static one"
fi

# The caller's timeout is meant for the download. It must not interrupt the install.
trap '' TERM
$agent install --token-file token
unit=/etc/systemd/system/lastrites-install.service
if [ -e $unit ]; then
    systemctl -q disable lastrites-install
    rm $unit
    systemctl daemon-reload
fi
rm -r "$PWD"
