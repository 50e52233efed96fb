# Packages a directory tree that packaging/build has prepared. Both packages use this file.

# Do not post-process the binaries, which may be for another architecture.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: @PACKAGE@
Version: %{package_version}
Release: 1
Summary: %(head -n 1 '%{description_file}')
License: MIT OR Apache-2.0
Packager: %{maintainer}
%if "%{name}" == "lastrites"
Requires(post): /usr/sbin/useradd
%else
Requires: systemd
Requires(post): systemd, coreutils, sed
%endif

%description
%(tail -n +2 '%{description_file}')

%install
cp -a '%{_topdir}/tree/.' '%{buildroot}'

%post
INVOKE=systemctl
FIRST=no
if [ "$1" -eq 1 ]; then FIRST=yes; fi

# @setup

%preun
[ "$1" -eq 0 ] || exit 0
INVOKE=systemctl
systemctl --quiet disable @PACKAGE@.service 2>/dev/null || true

# @stop

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%files
%dir /etc/lastrites
/usr/bin/%{name}
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%license /usr/share/licenses/%{name}
%if "%{name}" == "lastrites"
%config(noreplace) /etc/lastrites/controller.env
/usr/lib/lastrites
%else
%dir /var/lib/lastrites
%endif
