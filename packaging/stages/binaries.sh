# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Puts the programs in $work/bin: built here, or taken from --binaries.

AGENT_SIZE_LIMIT=5000000
STATIC='-C target-feature=+crt-static'
# Panic messages name the source files of crates, and a build must not depend on where those are.
NO_PATHS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"

# Cargo sets these when a test runs this script. Some build scripts rerun when they change.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}"

is_given() {
    [[ $binaries && -f $binaries/$1 ]]
}

# static_agent ARCH
static_agent() {
    local name=lastrites-agent-$1 triple=$1-unknown-linux-gnu built
    if is_given "$name"; then
        built=$binaries/$name
    elif [[ $1 == x86_64 ]]; then
        cargo_static "$triple" "$target"
        built=$target/$triple/release/lastrites-agent
    else
        (use_aarch64_toolchain; cargo_static "$triple" "$target/cross")
        built=$target/cross/$triple/release/lastrites-agent
    fi
    install --mode 755 "$built" "$work/bin/$name"
    check_agent "$1" "$built"
}

# cargo_static TRIPLE TARGET_DIR. --target keeps RUSTFLAGS from applying to procedural macros. Fat
# LTO would take many minutes for the controller, but keeps the agent under its size limit.
cargo_static() {
    # A controller needs these to be fast, and an agent needs them to be small.
    local crate sizes=(--config 'profile.release.package.curve25519-dalek.opt-level="s"')
    for crate in base64 clap_builder lastrites-protocol russh rustls rustls-webpki tracing-subscriber; do
        sizes+=(--config "profile.release.package.$crate.opt-level=\"z\"")
    done
    # A panic is then a crash, which the agent must survive anyway. The code for unwinding is a tenth of its size.
    CARGO_PROFILE_RELEASE_PANIC=abort CARGO_PROFILE_RELEASE_LTO=fat RUSTFLAGS="$STATIC $NO_PATHS" \
        cargo build --locked --release "${sizes[@]}" --package lastrites-agent --target "$1" --target-dir "$2"
}

use_aarch64_toolchain() {
    # Before glibc 2.34, a static program could look up a name or a user only if the host had
    # libnss_* of exactly the same version.
    from_conda_forge rust 1.94.0 rust-std-aarch64-unknown-linux-gnu gcc_impl_linux-aarch64 'sysroot_linux-aarch64=2.34'
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-conda-linux-gnu-gcc
    export CC_aarch64_unknown_linux_gnu=aarch64-conda-linux-gnu-gcc
    export AR_aarch64_unknown_linux_gnu=aarch64-conda-linux-gnu-ar
}

# check_agent ARCH FILE
check_agent() {
    local -A machines=([x86_64]=X86-64 [aarch64]=AArch64)
    local elf size
    elf=$(readelf --file-header --program-headers --dynamic "$2") || fail "$2 is not an ELF program"
    grep --quiet "Machine:.*${machines[$1]}" <<<"$elf" || fail "$2 is not for $1"
    [[ $elf != *INTERP* && $elf != *NEEDED* ]] || fail "$2 is not static"
    size=$(stat --dereference --format %s "$2")
    [[ $1 != x86_64 ]] || ((size <= AGENT_SIZE_LIMIT)) || fail "$2 has $size bytes, which is over the limit of $AGENT_SIZE_LIMIT"
}

native_programs() {
    local name dir
    for name in lastrites terraform-provider-lastrites agent-manual; do
        dir=$binaries
        if ! is_given "$name"; then
            # Build the whole workspace, to reuse the output of a plain `cargo build --release`.
            cargo build --locked --release --target-dir "$target"
            dir=$target/release
        fi
        install --strip --mode 755 "$dir/$name" "$work/bin"
    done
}
