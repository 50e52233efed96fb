# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Lays out the files of the packages lastrites and lastrites-agent.

# documents PACKAGE GENERATOR: puts man pages, completions and licences in $work/share/PACKAGE.
documents() {
    local share=$work/share/$1 generator=$work/bin/$2
    mkdir -p "$share"/{man,completions}
    "$generator" manual "$share/man"
    "$generator" completions bash >"$share/completions/$1.bash"
    "$generator" completions zsh >"$share/completions/_$1"
    "$generator" completions fish >"$share/completions/$1.fish"
    install --mode 644 LICENSE-APACHE LICENSE-MIT "$share"
    # Both packages contain an agent, and lastrites also contains the provider.
    local crates=(lastrites-agent)
    [[ $1 != lastrites ]] || crates+=(lastrites lastrites-terraform)
    third_party_licences "${crates[@]}" >"$share/LICENSE-THIRD-PARTY"
}

# put MODE FILE DESTINATION
put() {
    install -D --mode "$1" "$2" "$3"
}

# unit_files PACKAGE DIR
unit_files() {
    put 644 "packaging/systemd/$1.service" "$2/$1.service"
    [[ $1 == lastrites-agent ]] || return 0
    put 644 {packaging/systemd,"$2"}/lastrites-shutdown.service
    put 644 {packaging/systemd,"$2/service.d"}/lastrites-shutdown.conf
    put 644 {packaging/systemd,"$2/mount.d"}/lastrites-shutdown.conf
    # A unit cannot be ordered before itself.
    mkdir "$2/lastrites-shutdown.service.d"
    echo '# Hides the file of this name in service.d.' >"$2/lastrites-shutdown.service.d/lastrites-shutdown.conf"
}

# installed_tree PACKAGE ARCH ROOT ZSH_DIR: what the deb and the rpm have in common.
installed_tree() {
    local share=$work/share/$1 root=$3
    mkdir -p "$root"/{etc/lastrites,usr/lib,usr/share/man/man1}
    if [[ $1 == lastrites ]]; then
        put 755 "$work/bin/lastrites" "$root/usr/bin/lastrites"
        install -D --target-directory "$root/usr/lib/lastrites" "$work"/bin/{lastrites-agent-*,terraform-provider-lastrites}
        put 644 packaging/lastrites/controller.env "$root/etc/lastrites/controller.env"
    else
        put 755 "$work/bin/lastrites-agent-$2" "$root/usr/bin/lastrites-agent"
        install --directory --mode 700 "$root/var/lib/lastrites"
    fi
    unit_files "$1" "$root/usr/lib/systemd/system"
    cp "$share"/man/* "$root/usr/share/man/man1"
    gzip -9 --no-name "$root"/usr/share/man/man1/*
    put 644 "$share/completions/$1.bash" "$root/usr/share/bash-completion/completions/$1"
    put 644 "$share/completions/_$1" "$root/usr/share/zsh/$4/_$1"
    put 644 "$share/completions/$1.fish" "$root/usr/share/fish/vendor_completions.d/$1.fish"
}

# unpacked_tree PACKAGE ARCH DIR: the content of a tarball.
unpacked_tree() {
    mkdir -p "$3"
    cp --recursive "$work/share/lastrites-agent/." "$3"
    if [[ $1 == lastrites ]]; then
        cp --recursive "$work/share/lastrites/." "$work"/bin/{lastrites*,terraform-provider-lastrites} "$3"
        unit_files lastrites "$3/systemd"
        put 644 packaging/lastrites/controller.env "$3/systemd/controller.env"
        [[ ! -e $3/lastrites-agent-$2 ]] || ln "$3/lastrites-agent-$2" "$3/lastrites-agent"
    else
        cp "$work/bin/lastrites-agent-$2" "$3/lastrites-agent"
    fi
}
