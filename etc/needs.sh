# Sourced by the scripts that install what they need, on Debian and Ubuntu.
# shellcheck shell=bash

# Prints those of the named packages that are not installed.
missing() {
    local package
    for package; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            echo "$package"
    done
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

update_lists() {
    # A third party's source that is out of reach must not stop us; the installation tells.
    [[ ${lists_updated-} ]] || as_root apt-get -qq update || true
    lists_updated=yes
}

install_missing() {
    local packages
    mapfile -t packages < <(missing "$@")
    ((${#packages[@]})) || return 0
    echo "Installing ${packages[*]}"
    update_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${packages[@]}" >/dev/null
}

require_apt() {
    if ! command -v apt-get >/dev/null; then
        echo "This needs Debian or Ubuntu: there is no apt-get." >&2
        exit 1
    fi
}
