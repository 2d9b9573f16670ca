#!/bin/sh
# cross-specs.sh ARCH CPU FOLDER
# Writes FOLDER/specs, which makes the cross gcc use Debian's musl for that architecture. If that
# cannot be had, the file is empty and the compiler keeps its glibc.
set -eu
arch=$1 cpu=$2 folder=$3
musl=build/debian/$arch/musl-dev

if ! command -v "$cpu-linux-gnu-gcc" >/dev/null; then
	echo "$cpu-linux-gnu-gcc was not found (Debian: gcc-$(echo "$cpu" | tr _ -)-linux-gnu)" >&2
	exit 1
fi
mkdir -p "$folder"
if [ -d "$musl" ] || "$(dirname "$0")/unpack-debian.sh" "$arch" musl-dev "$musl" >&2; then
	sed "s|/usr/[a-z]*/$cpu-linux-musl|$musl&|g" "$musl/usr/lib/$cpu-linux-musl/musl-gcc.specs"
else
	echo "musl for $arch could not be fetched; linking statically with the cross glibc" >&2
fi >"$folder/specs.new"
mv "$folder/specs.new" "$folder/specs"
