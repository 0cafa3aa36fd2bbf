#!/usr/bin/env bash
# Unpacks Debian's packages for any architecture into a folder, and installs nothing.
#   scripts/unpack_packages.sh arm64|amd64 alone|with-dependencies|source FOLDER PACKAGE...
set -euo pipefail

architecture=$1 kind=$2
mkdir -p "$3"
folder=$(realpath "$3")
shift 3
[[ $(cat "$folder/unpacked" 2>/dev/null) != "$*" ]] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial
cd "$work/archives"

# The archive from which this system takes its C library.
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
archive=$(apt-cache madison libc6 | awk -v part="$suite/main" '$6 == part && !found++ { print $5 }')
printf '%s %s %s main\n' deb "$archive" "$suite" deb-src "$archive" "$suite" > ../sources.list
[[ $kind == source ]] || sed -i /deb-src/d ../sources.list

apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work"
  -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
  -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true)
"${apt[@]}" update
case $kind in
  alone) "${apt[@]}" download "$@" ;;
  with-dependencies) "${apt[@]}" install --download-only --no-install-recommends "$@" ;;
  source) "${apt[@]}" source --download-only "$@" ;;
esac

shopt -s nullglob
for package in *.deb; do dpkg-deb -x "$package" "$folder"; done
for source in *.orig.tar.?z; do
  mkdir -p "$folder/${source%%_*}"
  tar -xf "$source" -C "$folder/${source%%_*}" --strip-components=1
done
echo "$*" > "$folder/unpacked"
