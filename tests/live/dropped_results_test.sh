#!/bin/sh
# A result that the optimiser kept is read, and one that it dropped, even in part, is never shown.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

KEPT='stored=4.5
narrow=4.5
wide=4.5
printed=4.5
handed_on=4.5
both_floats={a=4.5, b=7.5}
both_kinds={a=4.5, b=6}'

UNWANTED='ignored=4.5
second_float={a=4.5, b=7.5}
only_word={a=4.5, b=6}
only_float={a=4.5, b=6}
second_word={a=3, b=6}
under_a_float=6'

results() {
	fixture program returns/dropped_parts.c "$1" -g "$2"
	need_root
	# shellcheck disable=SC2046
	run 0 vartap trace --pause --pause-limit 2000 \
		$(echo "$KEPT" | sed 's/=.*/%return/') -- ./program
	same "$(hits out | sed 's/__return:.* $retval//')" "$KEPT"

	# shellcheck disable=SC2046
	run 0 vartap trace --pause --pause-limit 2000 \
		$(echo "$UNWANTED" | sed 's/=.*/%return/') -- ./program
	same "$(hits out | wc -l)" 6
	same "$(hits out | sed 's/__return:.* $retval//' | grep -v '=<optimized out>$' |
		grep -vxF "$UNWANTED")" ''
}

check results clang -O2
check results clang -O0
check results gcc -O2
