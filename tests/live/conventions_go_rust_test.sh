#!/bin/sh
# Random signatures in Go and Rust, called with known values: each argument and result is right, or
# marked. SEEDS='1 2 3' and FUNCTIONS=200 make a longer run. The compilers are those on the PATH.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# signatures_are_read LANGUAGE LEAST_PERCENTAGE SEED [FLAG]
signatures_are_read() {
	need_root
	language=$1 least=$2 seed=$3
	shift 3
	generator=conventions/signatures_$language.py
	fixture calls "$generator" "$ROOT/fixtures/$generator" "$seed" "${FUNCTIONS:-40}" "$@"
	case $language in go) all='f[0-9]*' ;; *) all='signatures::f[0-9]*' ;; esac
	./calls tell >truth
	run 0 vartap trace -o all "$all \$params" "$all%return \$params \$retval" -- ./calls
	run 0 vartap trace -o named "$all a0 a1" -- ./calls
	{
		hits all | sed 's/^\(f[0-9]*\)__return:/return \1/; s/^\(f[0-9]*\):/entry \1/'
		hits named | sed 's/^\(f[0-9]*\):/named \1/'
	} | sed 's/ on entry://' | awk -f "$ROOT/fixtures/conventions/compare.awk" truth - >verdict
	lacks verdict wrong
	read -r integers_read integers floats_read floats <verdict
	echo "$language $seed $*: read $integers_read of $integers integers, $floats_read of $floats floats" >&4
	[ $((100 * integers_read)) -ge $((least * integers)) ] || fail "too few were read"
}

exec 4>&1
for each in ${SEEDS:-1}; do
	check signatures_are_read go 80 "$each"
	check signatures_are_read go 80 "$each" '-gcflags=-N -l'
	check signatures_are_read rust 75 "$each"
	check signatures_are_read rust 55 "$each" -O
done
# Here a caller stores a register that an extern "C" function has left undefined.
[ -n "${SEEDS:-}" ] || check signatures_are_read rust 75 4
