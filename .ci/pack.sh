#!/bin/sh
# pack.sh TREE VERSION ARCH OUTPUT_FOLDER
# Makes the tarball and the .deb from an installed tree. Nothing of the builder gets into them: no
# user, umask, locale, order of files, or time other than $SOURCE_DATE_EPOCH.
set -eu
tree=$1 version=$2 arch=$3 output=$4
name=$(basename "$tree")
MUSL_LICENCE=/usr/share/doc/musl-dev/copyright
export LC_ALL=C TZ=UTC
umask 022

settle() {
	chmod -R u=rwX,go=rX,a-s "$1"
	find "$1" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
}

add_documents() {
	documents=$tree/share/doc/vartap
	mkdir -p "$documents/docs"
	cp docs/*.md "$documents/docs"
	for file in README.md third_party_none.txt; do
		[ ! -f $file ] || cp $file "$documents"
	done
	[ ! -f $MUSL_LICENCE ] || cp $MUSL_LICENCE "$documents/musl-copyright"
}

make_tarball() {
	settle "$tree"
	tar -C "$(dirname "$tree")" --format=ustar --sort=name --owner=0 --group=0 --numeric-owner \
		-cf "$tree.tar" "$name"
	gzip -9n <"$tree.tar" >"$output/$name.tar.gz"
}

make_deb() {
	root=$tree.deb
	mkdir -p "$root/DEBIAN"
	cp -R "$tree" "$root/usr"
	gzip -9n "$root/usr/share/man/man1/vartap.1"
	(cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
	cat >"$root/DEBIAN/control" <<END
Package: vartap
Version: $version
Architecture: $arch
Maintainer: The vartap project
Installed-Size: $(($(find "$root/usr" -type f -exec cat {} + | wc -c) / 1024 + 1))
Section: devel
Priority: optional
Description: show the variables of a running Linux program
 vartap reads arguments, locals, globals, return values and durations through
 uprobes. The program is not recompiled, stopped or restarted. It is one static
 binary, and needs no eBPF, compiler or library on the host.
END
	settle "$root"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$output/vartap_${version}_$arch.deb" \
		>/dev/null
}

mkdir -p "$output"
add_documents
make_tarball
if command -v dpkg-deb >/dev/null; then
	make_deb
else
	echo "dpkg-deb was not found, so there is no .deb" >&2
fi
cd "$output"
sha256sum vartap[-_]"$version"[-_]* | tee SHA256SUMS
