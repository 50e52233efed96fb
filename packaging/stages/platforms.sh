# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Builds the command line and the provider for each platform, into $work/bin/PLATFORM.
#
# For Linux they are static, so they also run on Alpine, as in Terraform's own image.

declare -A GO_ARCH=([x86_64]=amd64 [aarch64]=arm64)

# Prints the platforms in Terraform's notation, such as linux_amd64.
platforms() {
    local os arch
    for os in "${systems[@]}"; do
        for arch in "${arches[@]}"; do
            echo "${os}_${GO_ARCH[$arch]}"
        done
    done
}

portable_programs() {
    local os arch
    ! wants image || [[ ${systems[0]} == linux ]] || refuse "the image is for linux: remove --os"
    for os in "${systems[@]}"; do
        for arch in "${arches[@]}"; do
            ("build_for_$os" "$arch" "$work/bin/${os}_${GO_ARCH[$arch]}")
        done
    done
    install -D --mode 644 --target-directory "$work/share/portable" LICENSE-APACHE LICENSE-MIT
    third_party_licences lastrites lastrites-terraform lastrites-agent >"$work/share/portable/LICENSE-THIRD-PARTY"
}

# build_for_linux ARCH DIR
build_for_linux() {
    [[ $1 == x86_64 ]] || use_aarch64_toolchain
    cargo_portable "$1-unknown-linux-gnu" "$2" "$STATIC"
}

# build_for_darwin ARCH DIR. Apple's SDK may not be copied. Zig has the C library's headers and
# symbols, and packaging/macos lists the few symbols that are needed from frameworks.
build_for_darwin() {
    local triple=$1-apple-darwin
    from_conda_forge zig 0.15
    from_conda_forge rust 1.94 rust-std-aarch64-apple-darwin rust-std-x86_64-apple-darwin
    export ZIG_TARGET=$1-macos.12.0 MACOSX_DEPLOYMENT_TARGET=12.0 SDKROOT=$PWD/packaging/macos
    export "CC_${triple//-/_}=$SDKROOT/cc" "AR_${triple//-/_}=zig ar"
    cargo_portable "$triple" "$2" "-C linker=$SDKROOT/cc"
}

# cargo_portable TRIPLE DIR RUSTFLAGS
cargo_portable() {
    # Each toolchain has a directory of its own, so that they do not rebuild each other's macros.
    local dir
    dir=$target/portable/$(rustc --version | cut --delimiter ' ' --fields 2)
    RUSTFLAGS="$3 $NO_PATHS" CARGO_PROFILE_DEV_STRIP=true CARGO_INCREMENTAL=0 cargo build --locked --profile "$profile" \
        --package lastrites --package lastrites-terraform --target "$1" --target-dir "$dir"
    install -D --target-directory "$2" "$dir/$1/${profile/dev/debug}"/{lastrites,terraform-provider-lastrites}
}

make_clients() {
    local platform name
    for platform in $(platforms); do
        name=lastrites-client-$version-$platform
        mkdir -p "$work/tar/$name"
        cp "$work/bin/$platform"/* "$work"/share/portable/* "$work/tar/$name"
        archive "$work/tar" "$name" | gzip --no-name >"$work/dist/$name.tar.gz"
    done
}
