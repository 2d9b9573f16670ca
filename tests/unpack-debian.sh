#!/bin/sh
# unpack-debian.sh ARCH PACKAGE FOLDER
# Unpacks a Debian package into FOLDER; of a kernel's meta-package, only the kernel that it stands
# for today, as FOLDER/vmlinuz and FOLDER/overlay.ko. It needs no root, and apt's state is a private
# one beside FOLDER. PACKAGE@RELEASE takes it from another release than this machine's.
set -eu
arch=$1 package=${2%@*} release=
[ "$package" = "$2" ] || release=${2#*@}
mkdir -p "$(dirname "$3")"
parent=$(cd "$(dirname "$3")" && pwd)
folder=$parent/$(basename "$3")
state=$parent/apt${release:+-$release}
work=$(mktemp -d "$parent/unpack.XXXXXX")
trap 'rm -rf "$work"' EXIT

private() {
	tool=$1
	shift
	"$tool" -qq -o "APT::Architecture=$arch" -o "APT::Architectures::=$arch" \
		-o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" \
		-o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)" \
		-o Acquire::Languages=none -o Acquire::Retries=3 -c "$state/no-hooks.conf" "$@"
}

# The archive that this machine has its own release from.
name_release() {
	# shellcheck disable=SC2016 # apt's own notation
	archive=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')
	echo "deb $archive $release main" >"$state/sources.list"
	printf 'Dir::Etc::SourceList "%s";\nDir::Etc::SourceParts "-";\n' "$state/sources.list" \
		>>"$state/no-hooks.conf"
}

update() {
	mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
	: >"$state/status"
	# The system's hooks act on the system's own caches.
	printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success \
		>"$state/no-hooks.conf"
	[ -z "$release" ] || name_release
	private apt-get update
}

download() {
	name=$package
	case $package in
	linux-image-*)
		name=$(private apt-cache depends "$package" |
			sed -n 's/^ *Depends: \(linux-image-[^ ]*\)$/\1/p' | head -n 1)
		;;
	esac
	[ -n "$name" ] && (cd "$work" && private apt-get download "$name")
}

# A list that is some weeks old names versions that the archive has dropped.
if ! { [ -f "$state/no-hooks.conf" ] && download 2>/dev/null; }; then
	update
	download || {
		echo "cannot download $package for $arch; it is in Debian ${release:-12}" >&2
		exit 1
	}
fi
echo "Unpacking $name for $arch"
mkdir "$work/files"
case $package in
linux-image-*)
	dpkg-deb --fsys-tarfile "$work"/*.deb |
		tar -x -C "$work" --wildcards './boot/vmlinuz-*' '*/overlayfs/overlay.ko*'
	mv "$work"/boot/vmlinuz-* "$work/files/vmlinuz"
	find "$work" -name 'overlay.ko*' -exec xz -dcf {} + >"$work/module"
	mv "$work/module" "$work/files/overlay.ko"
	;;
*) dpkg-deb -x "$work"/*.deb "$work/files" ;;
esac
rm -rf "$folder"
mv "$work/files" "$folder"
