#!/bin/bash
# Unpacks Debian's cmocka for arm64 into FOLDER, for the cross-compiled tests. apt keeps its state
# in a temporary folder, so this needs no root and adds no architecture to the system.
# Usage: scripts/fetch-arm64-cmocka.sh FOLDER
set -euo pipefail

folder=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial root

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=
    -o Dir::State::Lists="$work/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work")
echo "Downloading cmocka for arm64 into $1" >&2
"${apt[@]}" update || true # other sources may have nothing for arm64
if ! "${apt[@]}" download libcmocka0 libcmocka-dev; then
    echo "apt's sources have no arm64 packages. On Ubuntu, add its ports archive to them." >&2
    exit 1
fi

for package in ./*.deb; do
    dpkg-deb --extract "$package" root
done
mkdir -p "$(dirname "$folder")"
mv root "$folder"
