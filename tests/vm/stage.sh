#!/bin/sh
# stage.sh MACHINE ARCH KERNEL_PACKAGE FOLDER
# Makes FOLDER/root.cpio: busybox, vartap, the suites and their fixtures. The tree has the same path
# as here, since debug info and the fixture cache's keys hold it.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
set -eu
cd "$ROOT"
machine=$1 arch=$2 kernel=$3 folder=$ROOT/$4
root=$folder/root
debian=build/debian/$arch
COMPILERS='cc gcc g++ clang clang++ ld.lld go rustc'
case $arch in
amd64) triple=x86_64-linux-gnu loader=lib64/ld-linux-x86-64.so.2 ;;
arm64) triple=aarch64-linux-gnu loader=lib/ld-linux-aarch64.so.1 ;;
esac

is_native() {
	[ "$triple" = "$(uname -m)-linux-gnu" ]
}

# put FILE PATH_IN_THE_MACHINE
put() {
	mkdir -p "$(dirname "$root/$2")"
	cp -L "$1" "$root/$2"
}

# script FILE COMMAND
script() {
	mkdir -p "$(dirname "$1")"
	printf '#!/bin/sh\n%s\n' "$2" >"$1"
	chmod +x "$1"
}

add_system() {
	for package in "$kernel" busybox-static util-linux libcap-ng0; do
		[ -d "$debian/$package" ] || tests/unpack-debian.sh "$arch" "$package" "$debian/$package"
	done
	put "$debian/$kernel/overlay.ko" overlay.ko
	put "$debian/busybox-static/bin/busybox" bin/busybox
	put "$debian/util-linux/usr/bin/setpriv" usr/bin/setpriv
	put "$(find "$debian/libcap-ng0" -name libcap-ng.so.0)" lib/libcap-ng.so.0
	for library in "${loader#*/}" libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6; do
		put "$("$triple-gcc" -print-file-name="$library")" "lib/$library"
	done
	[ -e "$root/$loader" ] || put "$root/lib/${loader#*/}" "$loader"
	for header in /usr/include/*/sys/sdt*.h; do
		put "$header" "usr/include/$triple/sys/${header##*/}"
	done
	# A test that compiles by itself, or whose fixture could not be built, ends as skipped.
	for compiler in $COMPILERS; do
		script "$root/usr/bin/$compiler" "echo needs $compiler; exit $SKIP_STATUS"
	done
	put tests/vm/init.sh init
}

# add_program TARGET PATH_IN_THE_TREE: rehearsals need the native build as well.
add_program() {
	if is_native; then built=build; else built=build/$arch; fi
	make --no-print-directory -s -j"$(nproc)" "build/$1"
	make --no-print-directory -s -j"$(nproc)" ARCH="$arch" "$built/$1"
	put "$built/$1" "$ROOT/$2"
}

add_vartap() {
	add_program vartap build/vartap
	cp -R docs fixtures "$root/$ROOT"
	for shared in tests/lib/*.sh; do
		put "$shared" "$ROOT/$shared"
	done
	printf "export VARTAP_TEST_VM=%s ROOT='%s' ONLY='%s'\n" "$machine" "$ROOT" "${ONLY:-}" \
		>"$root/settings"
}

use_cross_compilers() {
	cross=$folder/cross
	flags="-idirafter '$root/usr/include/$triple' \"\$@\""
	script "$cross/cc" "exec $triple-gcc $flags"
	script "$cross/gcc" "exec $triple-gcc $flags"
	script "$cross/g++" "exec $triple-g++ $flags"
	for compiler in clang clang++; do
		script "$cross/$compiler" "exec $(command -v $compiler) --target=$triple $flags"
	done
	script "$cross/$triple-ld.lld" 'exec ld.lld "$@"'
	# Debian's library for the other architecture suits only Debian's own rustc.
	rust_library=$ROOT/$debian/libstd-rust-dev
	[ -d "$rust_library" ] || "$ROOT/tests/unpack-debian.sh" "$arch" libstd-rust-dev "$rust_library"
	script "$cross/rustc" "exec /usr/bin/rustc --target ${triple%%-*}-unknown-linux-gnu \
		--sysroot '$rust_library/usr' -C linker=$triple-gcc \"\$@\""
	export PATH="$cross:$PATH" GOARCH="$arch"
	FIXTURE_CACHE=$ROOT/build/$arch/fixtures
}

# add_fixture NOTE: the note holds the arguments of `fixture`, one a line.
add_fixture() (
	is_native || use_cross_compilers
	note=$1
	set --
	while IFS= read -r argument; do
		set -- "$@" "$argument"
	done <"$note"
	fixture /dev/null "$@"
	put "$fixture_built" "$ROOT/build/fixtures/${fixture_built#"$FIXTURE_CACHE"/}"
)

add_plan() (
	is_native || use_cross_compilers
	mkdir -p "$root/$ROOT/build/planned"
	cd "$root/$ROOT/build/planned"
	fixture probed hosts/probed.c gcc -g -O2
	# shellcheck disable=SC2016 # a spec
	vartap probe -q -x ./probed --export plan 'step number *tally' 'step%return number $retval'
	"$triple-strip" probed
)

# rehearse FILE PATTERNS NOTES: running the chosen tests here shows which fixtures they use.
rehearse() {
	mkdir -p "$3"
	CHOSEN=$2 FIXTURE_NOTES=$3 TAP_DRIVE=$ROOT/build/tap_drive sh "$1" >"$3.log" 2>&1 </dev/null || true
}

# A pattern that a renamed test has left behind would drop that test unnoticed.
demand_a_test_for_each() (
	set -f
	for pattern in $1; do
		sed -n 's/^ok //p; s/^FAIL //p; s/^skip \(.*\): .*/\1/p' "$2" | while IFS= read -r name; do
			! CHOSEN=$pattern is_chosen "$name" || echo "$name"
		done | grep -q . || fail "tests/vm/suites.txt: no test matches $pattern"
	done
)

# add_suite NAME PATTERNS
add_suite() {
	file=tests/$1_test.sh
	notes=$ROOT/build/vm/notes/${1##*/}.$(echo "$*" | md5sum | cut -c1-8)
	[ -f "$file" ] || fail "there is no suite $file"
	case $1 in
	oracle/tap) add_program tap_drive build/tests/lib/tools/tap_drive </dev/null ;;
	vm/kernel) add_plan </dev/null ;;
	esac
	put "$file" "$ROOT/$file"
	# busybox's shell would prefer its own setpriv, which cannot change the user.
	sed -i 's|setpriv --|/usr/bin/&|g' "$root/$ROOT/$file"
	[ -d "$notes" ] || rehearse "$file" "$2" "$notes"
	[ -n "${ONLY:-}" ] || demand_a_test_for_each "$2" "$notes.log"
	for note in "$notes"/*; do
		[ ! -f "$note" ] || add_fixture "$note" >>"$folder/fixtures.log" 2>&1 || true
	done
	echo "$*" >>"$root/suites"
}

chosen_suites() {
	if [ -n "${SUITES:-}" ]; then
		echo "$SUITES" | tr ' :,' '\n  '
		return
	fi
	# shellcheck disable=SC2162 # a backslash continues a line
	grep -v '^#' tests/vm/suites.txt | while read machines suite; do
		# shellcheck disable=SC2254 # it is a pattern
		case $machine in $machines) echo "$suite" ;; esac
	done
}

rm -rf "$folder"
umask 022
add_system
add_vartap
chosen_suites | while read -r suite patterns; do
	add_suite "$suite" "$patterns"
done
cd "$root"
chmod -R go+rX .
find . | cpio --quiet -o -H newc -R 0:0 >"$folder/root.cpio"
