# shellcheck shell=bash
# A cgroup of a test's own, beneath the one that it runs in.

# Makes it, and names it in $cgroup.
make_cgroup() {
    local hierarchy
    hierarchy=$(findmnt -n -t cgroup2 -o TARGET | head -1)
    if [[ ! $hierarchy ]]; then
        echo "This needs cgroup v2 to be mounted." >&2
        exit 1
    fi
    cgroup=$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/gpulock-test-$$
    mkdir "$cgroup"
}

# Removal fails while the cgroup's processes are still dying.
remove_cgroup() {
    for _ in {1..500}; do
        find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null && return 0
        sleep 0.02
    done
    echo "$cgroup could not be removed." >&2
}
