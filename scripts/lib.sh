# shellcheck shell=bash disable=SC2034
# What the scripts share: where things are kept, and how a step runs exactly once.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

# Outside the tree, so that every clone shares one copy.
tools=${KELN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keln}/dev

# Debian keeps nginx and haproxy here, off an ordinary user's PATH.
PATH=$PATH:/usr/sbin

say() {
    printf '\033[1m==> %s\033[0m\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# once NAME VERSION COMMAND...: runs COMMAND unless it has already succeeded for this VERSION.
# A second caller waits for the first, and an interrupted step is run again.
once() (
    local stamp=$tools/stamps/$1 version=$2
    shift 2
    mkdir -p "$tools/stamps"
    exec 9>"$stamp.lock"
    flock 9
    if [[ ! -f $stamp || $(<"$stamp") != "$version" ]]; then
        rm -f "$stamp"
        "$@" >&2
        echo "$version" >"$stamp"
    fi
)

digest() {
    cat "$@" | sha256sum | cut -d' ' -f1
}

# Installs those of the packages that are missing.
install_debian() {
    if ! has apt-get; then
        say "This is not Debian: you need your system's versions of $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    say "Installing ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}
