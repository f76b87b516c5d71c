#!/usr/bin/env bash
# Unpacks Debian's aarch64 Python, with the aarch64 wheels of what the fuzzer imports, into FOLDER.
# It needs no root, and leaves the system's packages and lists alone.
#
#     fetch_aarch64.sh PYTHON FOLDER
set -euo pipefail
python=$1 root=$(realpath -m "$2")

rm -rf "$root/apt" "$root/site"
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
touch "$root/apt/status"
apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$root/apt" -o Dir::Cache="$root/apt"
    -o Dir::State::status="$root/apt/status"
)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
rm -rf "$root/apt"
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"  # later releases keep the loader under /usr

version=$(readlink "$root/usr/bin/python3")
"$python" -m pip install --quiet --no-compile --no-warn-conflicts --target "$root/site" --only-binary :all: \
    --python-version "${version#python}" --platform manylinux_2_28_aarch64 \
    --platform manylinux2014_aarch64 numpy llvmlite ml_dtypes
