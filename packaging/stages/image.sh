# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Writes the controller's image as an OCI archive. It needs no container engine, and runs nothing
# from the image. The same commit, toolchains and Debian packages give the same digest.

# Scripts on the controller need a shell and the usual tools, and `kubectl cp` needs tar.
IMAGE_PACKAGES=base-files,bash,ca-certificates,coreutils,curl,dash,findutils,grep,gzip,jq,mawk,sed,tar
IMAGE_USER=65532
OCI=application/vnd.oci.image

make_image() {
    local arch manifests=() index
    mkdir -p "$work/oci/blobs/sha256"
    for arch in "${arches[@]}"; do
        manifests+=("$(image_manifest "${GO_ARCH[$arch]}")")
    done
    index=$(IFS=, && oci_index "${manifests[*]}" | blob $OCI.index.v1+json)
    oci_index "{$index,\"annotations\":{\"org.opencontainers.image.ref.name\":\"$version\"}}" >"$work/oci/index.json"
    echo '{"imageLayoutVersion":"1.0.0"}' >"$work/oci/oci-layout"
    archive "$work/oci" oci-layout index.json blobs >"$work/dist/lastrites-image-$version.tar"
}

oci_index() {
    echo "{\"schemaVersion\":2,\"mediaType\":\"$OCI.index.v1+json\",\"manifests\":[$1]}"
}

# blob MEDIA_TYPE: stores stdin, and prints the fields of its descriptor.
blob() {
    local file hash
    file=$(mktemp --tmpdir="$work")
    cat >"$file"
    hash=$(sha256 <"$file")
    echo "\"mediaType\":\"$1\",\"digest\":\"sha256:$hash\",\"size\":$(stat --format %s "$file")"
    put 644 "$file" "$work/oci/blobs/sha256/$hash"
    rm "$file"
}

sha256() {
    sha256sum | cut --characters -64
}

# image_manifest ARCH: stores the image for amd64 or arm64, and prints its descriptor.
image_manifest() {
    local root=$work/image/$1 layer layers=() diff_ids=() config
    debian_layer "$1" "$root/debian"
    lastrites_layer "$1" "$root/lastrites"
    # Only the data volume belongs to the controller's user.
    archive "$root/debian" . >"$root/1.tar"
    archive "$root/lastrites" usr >"$root/2.tar"
    tar --append --file "$root/2.tar" --directory "$root/lastrites" --owner $IMAGE_USER --group $IMAGE_USER \
        --numeric-owner --mtime "@$SOURCE_DATE_EPOCH" var/lib/lastrites
    for layer in "$root"/[12].tar; do
        diff_ids+=("\"sha256:$(sha256 <"$layer")\"")
        layers+=("{$(gzip --no-name <"$layer" | blob $OCI.layer.v1.tar+gzip)}")
    done
    local IFS=,
    config=$(
        blob $OCI.config.v1+json <<END
{
  "created": "$(date --utc --date "@$SOURCE_DATE_EPOCH" +%FT%TZ)",
  "os": "linux",
  "architecture": "$1",
  "config": {
    "User": "$IMAGE_USER:$IMAGE_USER",
    "Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"],
    "Entrypoint": ["/usr/bin/lastrites"],
    "Cmd": ["serve", "--data-dir=/var/lib/lastrites/data", "--listen=0.0.0.0:7422", "--advertise=localhost"],
    "WorkingDir": "/var/lib/lastrites",
    "ExposedPorts": {"7422/tcp": {}},
    "Volumes": {"/var/lib/lastrites": {}},
    "Labels": {"org.opencontainers.image.title": "lastrites", "org.opencontainers.image.version": "$version"}
  },
  "rootfs": {"type": "layers", "diff_ids": [${diff_ids[*]}]}
}
END
    )
    echo "{$(
        echo "{\"schemaVersion\":2,\"mediaType\":\"$OCI.manifest.v1+json\",\"config\":{$config},\"layers\":[${layers[*]}]}" |
            blob $OCI.manifest.v1+json
    ),\"platform\":{\"os\":\"linux\",\"architecture\":\"$1\"}}"
}

# debian_layer ARCH DIR: unpacks the packages without their scripts, so any architecture works.
debian_layer() {
    local deb
    mkdir -p "$2"
    # shellcheck disable=SC2016 # mmdebstrap runs the hook.
    bootstrap_debian "$2" --quiet --variant=extract --architectures="$1" --include=$IMAGE_PACKAGES \
        --skip=check/qemu,output/dev,output/mknod \
        --extract-hook='mkdir "$1/debs" && cp "$1"/var/cache/apt/archives/*.deb "$1/debs"' >&2
    rm -rf "${2:?}"/{dev/*,etc/{apt,dpkg,fstab,hostname,resolv.conf},usr/share/{info,lintian,locale,man},var/{cache,lib,log}/*}
    find "$2/usr/share/doc" -type f ! -name copyright -delete
    # Vulnerability scanners read this directory.
    mkdir -p "$2/var/lib/dpkg/status.d"
    for deb in "$2"/debs/*.deb; do
        dpkg-deb --field "$deb" >"$2/var/lib/dpkg/status.d/$(dpkg-deb --field "$deb" Package)"
    done
    rm -r "$2/debs"
    find "$2" -type f -perm /6000 -exec chmod ug-s {} +
    # What the packages' scripts would have done.
    cat "$2"/usr/share/ca-certificates/mozilla/*.crt >"$2/etc/ssl/certs/ca-certificates.crt"
    ln --symbolic mawk "$2/usr/bin/awk"
    printf '%s\n' root:x:0:0::/root:/bin/sh "lastrites:x:$IMAGE_USER:$IMAGE_USER::/tmp:/bin/sh" >"$2/etc/passwd"
    printf '%s\n' root:x:0: "lastrites:x:$IMAGE_USER:" >"$2/etc/group"
}

# lastrites_layer ARCH DIR
lastrites_layer() {
    put 755 "$work/bin/linux_$1/lastrites" "$2/usr/bin/lastrites"
    install -D --target-directory "$2/usr/lib/lastrites" "$work"/bin/lastrites-agent-*
    install --mode 644 --target-directory "$2/usr/lib/lastrites" "$work"/provider/*.zip
    install -D --mode 644 --target-directory "$2/usr/share/doc/lastrites" "$work"/share/portable/*
    mkdir -p "$2/var/lib/lastrites"
}
