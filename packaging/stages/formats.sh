# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# Packs a tarball, a deb, an rpm or the chart into $work/dist. The first three take PACKAGE and ARCH.
#
# All are compressed with gzip, which every dpkg and rpm can read.

# fill PACKAGE TEMPLATE: prints TEMPLATE, with each "# @HOOK" line replaced by the package's HOOK.sh.
fill() {
    local hook script=()
    for hook in setup stop purge; do
        script+=(--expression "/^# @$hook\$/{r packaging/$1/$hook.sh" --expression 'd}')
    done
    sed "${script[@]}" --expression "s/@PACKAGE@/$1/g" "$2" | sed '/^# shellcheck /d'
}

# archive DIR NAME...: prints a tar file that depends only on the files' names, modes and content.
archive() {
    tar --create --directory "$1" --sort name --owner 0 --group 0 --numeric-owner --mtime "@$SOURCE_DATE_EPOCH" "${@:2}"
}

make_chart() {
    from_conda_forge kubernetes-helm 4.2
    helm package packaging/helm/lastrites --version "$version" --app-version "$version" --destination "$work/dist" >/dev/null
}

make_tarball() {
    local name=$1-$version-$2-linux
    unpacked_tree "$1" "$2" "$work/tar/$name"
    archive "$work/tar" "$name" | gzip --no-name >"$work/dist/$name.tar.gz"
}

make_deb() {
    local -A names=([x86_64]=amd64 [aarch64]=arm64)
    local root=$work/deb/$1-$2 depends=systemd script
    installed_tree "$1" "$2" "$root" vendor-completions
    deb_documents "$1" "$root/usr/share/doc/$1"
    put 644 "packaging/$1/lintian-overrides" "$root/usr/share/lintian/overrides/$1"

    mkdir "$root/DEBIAN"
    if [[ $1 == lastrites ]]; then
        depends="$(deb_libraries "$root"/usr/{bin/lastrites,lib/lastrites/terraform-provider-lastrites}), passwd"
        echo /etc/lastrites/controller.env >"$root/DEBIAN/conffiles"
    fi
    for script in postinst prerm postrm; do
        fill "$1" "packaging/deb/$script" >"$root/DEBIAN/$script"
        chmod 755 "$root/DEBIAN/$script"
    done
    (cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
    cat >"$root/DEBIAN/control" <<END
Package: $1
Version: $package_version
Architecture: ${names[$2]}
Maintainer: $maintainer
Installed-Size: $(du --summarize --apparent-size --block-size 1K "$root/usr" | cut --fields 1)
Depends: $depends
Section: admin
Priority: optional
Description: $(sed '2,$s/^/ /' "packaging/$1/description")
END
    dpkg-deb --build --root-owner-group -Zgzip -z6 "$root" "$work/dist" >/dev/null
}

# deb_documents PACKAGE DIR
deb_documents() {
    mkdir -p "$2"
    gzip -9 --no-name <"$work/share/$1/LICENSE-THIRD-PARTY" >"$2/LICENSE-THIRD-PARTY.gz"
    cat - LICENSE-MIT >"$2/copyright" <<END
lastrites is under the MIT licence below or, at your choice, the Apache License
2.0, which is in /usr/share/common-licenses/Apache-2.0. For the libraries that
it contains, see LICENSE-THIRD-PARTY.gz and /usr/share/common-licenses/LGPL-2.1.

END
    gzip -9 --no-name >"$2/changelog.gz" <<END
$1 ($package_version) unstable; urgency=medium

  * Version $version.

 -- $maintainer  $(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")
END
}

# deb_libraries PROGRAM...: prints the packages that the programs depend on.
deb_libraries() (
    # dpkg-shlibdeps runs only in what looks like a source package.
    put 644 /dev/null "$work/debian/control"
    cd "$work" && dpkg-shlibdeps -O "$@" | sed 's/^shlibs:Depends=//'
)

make_rpm() {
    local top=$work/rpm/$1-$2
    installed_tree "$1" "$2" "$top/tree" site-functions
    install -D --mode 644 --target-directory "$top/tree/usr/share/licenses/$1" "$work/share/$1"/LICENSE-*
    fill "$1" packaging/rpm/package.spec >"$top/package.spec"
    rpmbuild -bb --quiet --target "$2-linux" --define "_topdir $top" --define "_tmppath $top" \
        --define "_dbpath $top/db" --define "package_version $package_version" --define "maintainer $maintainer" \
        --define "description_file $PWD/packaging/$1/description" "$top/package.spec" >/dev/null
    mv "$top/RPMS/$2"/*.rpm "$work/dist"
}
