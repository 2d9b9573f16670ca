#!/bin/sh
# Real compilers' symbols must all be demangled, and read as c++filt prints them.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# list_symbols PREFIX LEAST NM_ARGUMENT...: into ./symbols
list_symbols() {
	prefix=$1 least=$2
	shift 2
	need nm c++filt
	nm "$@" | sed 's/.* //; s/@.*//' | grep "^$prefix" | sort -u >symbols
	[ "$(wc -l <symbols)" -ge "$least" ] || fail "fewer than $least symbols"
}

# agrees [CXXFILT_OPTION]: wherever c++filt has an answer.
agrees() {
	"$TOOLS/demangle" <symbols >ours
	c++filt "$@" <symbols >theirs
	paste symbols ours theirs | awk -F '\t' '$2 == $1 || ($3 != $1 && $2 != $3)' >differences
	same "$(tr '\t' '\n' <differences)" ""
}

the_cxx_library() {
	need g++
	list_symbols _Z 5000 -D "$(g++ -print-file-name=libstdc++.so)"
	agrees
}

cxx_corners() {
	fixture corners.o demangle/mangling.cc "$1" -std=c++17 -c
	list_symbols _Z 40 corners.o
	agrees
}

rust_legacy() {
	export RUSTC_BOOTSTRAP=1
	fixture program demangle/mangling.rs rustc -Zunstable-options \
		-Csymbol-mangling-version=legacy
	list_symbols _ZN 50 program
	agrees --no-verbose
}

rust_v0() {
	fixture program demangle/mangling.rs rustc -Csymbol-mangling-version=v0
	list_symbols _R 50 program
	agrees --no-verbose
}

check the_cxx_library
check cxx_corners g++
check cxx_corners clang++
check rust_legacy
check rust_v0
