# shellcheck shell=bash
# Functions that install programs, for .ci/run and tests/system/run to source.

# Outside the checkout, so that a fresh clone finds what an earlier one installed.
cache=${LASTRITES_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lastrites}

# from_debian PACKAGE...: installs those that are missing, and upgrades none of the others.
from_debian() {
    local package missing round
    # Installing one may remove another that came from a backport, which the second round puts back.
    for round in 1 2; do
        missing=()
        for package; do
            if [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
                missing+=("$package")
            fi
        done
        ((${#missing[@]})) || return 0
        ((round > 1)) || apt-get update --quiet=2
        DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends \
            --option Dpkg::Options::=--force-unsafe-io "${missing[@]}"
    done
}

# Debian keeps the server's programs off PATH.
install_postgresql() {
    from_debian postgresql
    PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail --lines 1):$PATH
}

# from_conda_forge PACKAGE VERSION [COMPANION...]: installs them in a directory of their own, and puts
# that first on PATH.
from_conda_forge() {
    local prefix=$cache/conda-forge/$1-$2
    # This file is written last, so an interrupted install is repeated.
    if [[ ! -e $prefix/installed ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "error: $1 comes from conda-forge: install micromamba first" >&2
            return 1
        fi
        rm -rf "$prefix"
        micromamba create --quiet --yes --root-prefix "$cache/micromamba" --prefix "$prefix" \
            --override-channels --channel conda-forge "$1=$2" "${@:3}"
        touch "$prefix/installed"
    fi
    PATH=$prefix/bin:$PATH
}

# from_pypi NAME REQUIREMENT...: installs them in a virtual environment of that name, and puts that
# first on PATH.
from_pypi() {
    local prefix=$cache/pypi/$1
    if [[ $(cat "$prefix/installed" 2>/dev/null) != "$*" ]]; then
        from_debian python3-venv
        /usr/bin/python3 -m venv --clear "$prefix"
        "$prefix/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
        echo "$*" >"$prefix/installed"
    fi
    PATH=$prefix/bin:$PATH
}

# from_npm PACKAGE VERSION: unpacks one package, without running any of its scripts.
from_npm() {
    local prefix=$cache/npm/$1-$2
    if [[ ! -e $prefix/installed ]]; then
        command -v npm >/dev/null || from_conda_forge nodejs 22
        mkdir --parents "$prefix"
        npm pack --silent --pack-destination "$prefix" "$1@$2" >/dev/null
        tar --extract --file "$prefix/$1-$2.tgz" --directory "$prefix"
        touch "$prefix/installed"
    fi
}

# bootstrap_debian DIR OPTION...: runs mmdebstrap with the Debian release and sources of this machine.
bootstrap_debian() (
    # shellcheck source=/dev/null
    suite=$(source /etc/os-release && echo "$VERSION_CODENAME")
    # shellcheck disable=SC2016 # These are apt's fields.
    mapfile -t sources < <(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' \
        'Origin: Debian' 'Identifier: Packages' 'Component: main' | sort --unique)
    if ((${#sources[@]} == 0)); then
        echo "error: apt knows no Debian source: run apt-get update" >&2
        exit 1
    fi

    # mmdebstrap reads none of the machine's configuration, which may name a proxy.
    acquire=$(mktemp)
    trap 'rm -f "$acquire"' EXIT
    apt-config dump Acquire::http Acquire::https >"$acquire"
    mmdebstrap --aptopt="$acquire" "${@:2}" "$suite" "$1" "${sources[@]}"
)
