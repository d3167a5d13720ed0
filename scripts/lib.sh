# shellcheck shell=bash
# What the scripts share: where things are kept, and how a step runs exactly once.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Outside the tree, so that every clone shares one copy.
tools=${KELN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keln}/dev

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
