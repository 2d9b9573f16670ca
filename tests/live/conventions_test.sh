#!/bin/sh
# Random signatures, called with known values: each argument and result is right, or marked.
# SEEDS='1 2 3', FUNCTIONS=200, LEVELS=-Os and COMPILERS='gcc-15 g++-15' make a longer or another run.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# least_share LEVEL: the percentage of integers that must be read. Optimisers drop unused ones.
least_share() {
	case $1 in -O0) echo 80 ;; *) echo 55 ;; esac
}

# signatures_are_read COMPILER LEVEL SEED [--pause]
signatures_are_read() {
	need_root
	need "$1"
	fixture calls conventions/signatures.py "$ROOT/fixtures/conventions/signatures.py" \
		"$3" "${FUNCTIONS:-40}" "$1" "$2"
	./calls tell >truth
	run 0 vartap trace ${4:+"$4" --pause-limit 2000} -o all \
		'f[0-9]* $params' 'f[0-9]*%return $params $retval' -- ./calls
	run 0 vartap trace ${4:+"$4" --pause-limit 2000} -o named \
		'f[0-9]* a0 a1 $arg1 $arg2 $arg3 $arg4 $arg5 $arg6 $arg7 $arg8 $arg9' -- ./calls
	{
		hits all | sed 's/ on entry://' |
			sed 's/^\(f[0-9]*\)__return:/return \1/; s/^\(f[0-9]*\):/entry \1/'
		hits named | sed 's/^\(f[0-9]*\):/named \1/'
	} | awk -v is_paused="${4:+1}" -f "$ROOT/fixtures/conventions/compare.awk" truth - >verdict
	lacks verdict wrong
	lacks verdict unread
	read -r integers_read integers floats_read floats <verdict
	echo "$*: read $integers_read of $integers integers, $floats_read of $floats floats" >&4
	[ $((100 * integers_read)) -ge $(($(least_share "$2") * integers)) ] || fail "too few were read"
	[ -z "${4:-}" ] || [ $((100 * floats_read)) -ge $(($(least_share "$2") * floats)) ] ||
		fail "too few floats were read"
}

exec 4>&1
for seed in ${SEEDS:-1}; do
	for compiler in ${COMPILERS:-gcc clang g++ clang++}; do
		for level in ${LEVELS:--O0 -O2}; do
			check signatures_are_read "$compiler" "$level" "$seed"
			check signatures_are_read "$compiler" "$level" "$seed" --pause
		done
	done
done

# Programs that hold a rare case.
if [ -z "${SEEDS:-}" ]; then
	check signatures_are_read clang -O2 4 --pause    # a complex number that callers leave unfilled
	check signatures_are_read clang -O1 31 --pause   # a vector register that is loaded later
	check signatures_are_read clang++ -O2 95 --pause # the same, over another argument
	check signatures_are_read clang++ -O0 35 --pause # an address that is loaded from the stack
	check signatures_are_read gcc -O2 14 --pause     # the same from gcc
	check signatures_are_read gcc -O2 5 --pause      # floats in rax, under ms_abi
	check signatures_are_read gcc -O2 65 --pause     # ms_abi, hidden by an empty struct
	check signatures_are_read gcc -O0 60 --pause     # floats in rax, beside an unnamed bit field
	check signatures_are_read gcc -O2 19 --pause     # an unnamed bit field in one word of two
fi
