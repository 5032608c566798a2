# Packs the tree that etc/install.sh has laid out; etc/rpm/build.sh defines `release_version`.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: gpulock
Version: %{release_version}
Release: 1
Summary: Share a server's NVIDIA GPUs among the people who log in
License: MIT
Requires: pam, systemd >= 243, util-linux

%description
A PAM module gives each login a locked GPU and exports CUDA_VISIBLE_DEVICES.
A daemon shows every board under /run/gpus, where any language can read it,
lock it or set its clocks. The module never refuses a login.

%install
cp -a %{tree}/. %{buildroot}

%post
systemd-sysusers gpulock.conf || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload enable gpufs.service || :
    # authselect owns the shared stacks and has no way to add a module, so that is left to a person.
    echo "gpulock: add 'session optional pam_gpulock.so' at the end of /etc/pam.d/sshd,"
    echo "then run 'gpulock doctor'."
fi
# Only once, so that an administrator's `disable` outlasts upgrades.
if [ ! -e /var/lib/gpulock/docker-offered ]; then
    systemctl --no-reload enable gpulock-docker.socket && mkdir -p /var/lib/gpulock && touch /var/lib/gpulock/docker-offered
fi 2>/dev/null || :
if [ -d /run/systemd/system ]; then
    /usr/share/gpulock/docker-package reload
    if [ "$1" -eq 1 ]; then systemctl start gpufs.service; fi || :
    if [ "$1" -gt 1 ] && gpufs --check-config >/dev/null; then systemctl try-restart gpufs.service gpulock-serve.service; fi || :
    /usr/share/gpulock/docker-package start systemctl start
fi

%preun
if [ "$1" -eq 0 ]; then
    /usr/share/gpulock/remove-from-pam --forget || exit
    /usr/share/gpulock/docker-package retire
    systemctl --no-reload disable gpulock-docker.socket || :
    rm -f /var/lib/gpulock/docker-offered
    systemctl --no-reload disable --now gpulock-serve.service gpufs.service || :
    gpufs --remove-filter || exit
    rm -f /run/gpulock/socket /run/gpulock/socket.root
fi

%files
%dir /etc/gpulock
%config(noreplace) /etc/gpulock/config.toml
%config(noreplace) /etc/profile.d/gpulock.sh
%config(noreplace) /etc/needrestart/conf.d/gpulock.conf
/usr/bin/*
/usr/share/lua/*/*
/usr/share/fish/vendor_conf.d/*
/usr/lib/gpulock
/usr/lib/pam.d/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib64/security/*
/usr/libexec/gpulock
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/gpulock
%doc /usr/share/doc/gpulock
%doc /usr/share/man/man*/*
%license /usr/share/licenses/gpulock
