# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Lays out a release of the provider as the Terraform and OpenTofu registries require it.

PROVIDER=terraform-provider-lastrites

# Puts one zip for each platform in $work/provider.
provider_archives() {
    local platform dir
    mkdir "$work/provider"
    for platform in $(platforms); do
        dir=$work/zip/$platform
        put 755 "$work/bin/$platform/$PROVIDER" "$dir/${PROVIDER}_v$version"
        cp "$work"/share/portable/* "$dir"
        touch --date "@$SOURCE_DATE_EPOCH" "$dir"/*
        TZ=UTC zip --quiet --junk-paths -X "$work/provider/${PROVIDER}_${version}_$platform.zip" "$dir"/*
    done
}

make_provider() (
    local name=${PROVIDER}_$version own=$work/bin/linux_amd64
    # The provider writes its own documentation, so one build must run here.
    [[ -d $own ]] || (build_for_linux x86_64 "$own")
    cp --recursive "$work/provider" "$work/dist"
    cd "$work/dist/provider" || exit
    "$own/$PROVIDER" docs docs
    echo '{"version": 1, "metadata": {"protocol_versions": ["6.0"]}}' >"${name}_manifest.json"
    sha256sum ./*.zip ./*_manifest.json | sed 's, \./, ,' >"${name}_SHA256SUMS"
    gpg --local-user "$gpg_key" --no-armor --output "${name}_SHA256SUMS.sig" --detach-sign "${name}_SHA256SUMS"
)
