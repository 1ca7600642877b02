#!/bin/bash
# Installs the system packages of the named groups, if any is missing.
# Usage: scripts/install-packages.sh GROUP...
set -euo pipefail

packages_of() {
    case $1 in
    build) echo gcc libc6-dev make cmake ninja-build pkg-config python3 libnanopb-dev libjansson-dev libzip-dev ;;
    python) echo python3-dev python3-venv ;;
    test) echo g++ libcmocka-dev libopenmpi-dev openmpi-bin iproute2 ;;
    pictures) echo graphviz fonts-liberation2 ;;
    git) echo git ;;
    lint) echo clang-format clang-tidy ;;
    fuzz) echo clang libclang-rt-dev ;;
    cross) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    *) echo "$0: there is no group '$1'" >&2 && return 2 ;;
    esac
}

is_installed() {
    dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

wanted=()
for group in "$@"; do
    names=$(packages_of "$group")
    read -ra packages <<<"$names"
    wanted+=("${packages[@]}")
done

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. If the next step fails, install your system's form of:" >&2
    echo "    ${wanted[*]}" >&2
    exit 0
fi

missing=()
for package in "${wanted[@]}"; do
    is_installed "$package" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
# One unreachable third-party source fails the update, but need not stop the installation.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
