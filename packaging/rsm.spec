# For packaging/rpm, which builds the programs and fills the folder of sources.
%global debug_package %{nil}
%global _build_id_links none
%global units /usr/lib/systemd/system

Name: rsm
Version: %{rsm_version}
Release: 1%{?dist}
Summary: InfiniBand subnet manager and management plane
License: MIT OR Apache-2.0
# Only `rsmctl perf` loads these.
Recommends: libibverbs
Recommends: librdmacm

%description
rsm discovers, routes and heals an InfiniBand subnet in place of OpenSM, whose
flags and files it takes. rsmctl queries and controls it.
Installing the package starts no manager.

%install
install -D %{_sourcedir}/bin/rsm %{buildroot}%{_sbindir}/rsm
install -D %{_sourcedir}/bin/rsmctl %{buildroot}%{_bindir}/rsmctl
%if "%{_sbindir}" != "%{_bindir}"
# /usr/sbin may not be in the PATH of a user who wants --simulate.
ln -s ../sbin/rsm %{buildroot}%{_bindir}/rsm
%endif
mkdir -p %{buildroot}%{units}
install -m 644 %{_sourcedir}/*.service %{buildroot}%{units}
cp -r %{_sourcedir}/share %{buildroot}%{_datadir}
mv %{buildroot}%{_datadir}/zsh/vendor-completions %{buildroot}%{_datadir}/zsh/site-functions
mkdir -p %{buildroot}%{_datadir}/licenses/rsm
mv %{buildroot}%{_datadir}/doc/rsm/LICENSE-* %{buildroot}%{_datadir}/licenses/rsm
chmod -R u=rwX,go=rX %{buildroot}%{_datadir}

# Nothing is enabled, started or restarted: when a fabric changes its manager is for the administrator to say. That is
# why these do not use systemd's macros, which follow presets and restart on an upgrade.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl stop rsm.service 'rsm@*.service' || true
fi

%postun
if [ "$1" = 0 ]; then
    rm -f /etc/systemd/system/multi-user.target.wants/rsm.service /etc/systemd/system/multi-user.target.wants/rsm@*.service
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%files
%{_sbindir}/rsm
%if "%{_sbindir}" != "%{_bindir}"
%{_bindir}/rsm
%endif
%{_bindir}/rsmctl
%{units}/rsm.service
%{units}/rsm@.service
%{_mandir}/man1/*
%{_mandir}/man8/*
%{_datadir}/bash-completion/completions/*
%{_datadir}/fish/vendor_completions.d/*
%{_datadir}/zsh/site-functions/*
%doc %{_datadir}/doc/rsm
%license %{_datadir}/licenses/rsm
