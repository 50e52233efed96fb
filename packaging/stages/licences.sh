# shellcheck shell=bash
# Collects the notices that the licences of the linked crates require a binary to include.

# third_party_licences PACKAGE...: prints each distinct text once, under the crates that have it.
third_party_licences() {
    local crates name release terms dirs file hash order=()
    local -A files=() users=()
    local darwin=(--target aarch64-apple-darwin)
    wants provider clients image || darwin=()
    crates=$(cargo tree --locked --quiet --edges normal,no-proc-macro --prefix none --format '{p} {l}' \
        --target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu "${darwin[@]}" "${@/#/--package=}" |
        sed '/^lastrites/d; /^$/d; s/ (\*)$//' | sort --unique)

    cat <<END
The static programs for Linux contain the GNU C Library, under the LGPL, version 2.1 or later. To link them
with another version of it, build them from their source with packaging/build.

The programs contain Rust's standard library (MIT OR Apache-2.0), and these crates:

$crates
END
    while read -r name release terms; do
        dirs=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${release#v}")
        [[ -d ${dirs[0]} ]] || fail "cannot find the source of $name $release, to copy its licence ($terms)"
        while read -r hash file; do
            [[ ${files[$hash]-} ]] || order+=("$hash")
            files[$hash]=$file
            users[$hash]+=" $name"
        done < <(find "${dirs[0]}" -type f -regextype egrep -iregex '.*/(licen[cs]e|copying|copyright|notice)[^/]*' \
            -exec sha256sum {} + | sort --key 2)
    done <<<"$crates"
    for hash in "${order[@]}"; do
        printf '\n======== From%s\n\n' "${users[$hash]}" | fold --spaces --width 100
        cat "${files[$hash]}"
    done
}
