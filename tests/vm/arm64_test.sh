#!/bin/sh
# Programs that sign their return addresses and check their branch targets.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# signed OUTPUT SOURCE
signed() {
	fixture "$1" "$2" aarch64-linux-gnu-gcc -g -O2 -pthread -mbranch-protection=standard
	in_machine
	has /proc/cpuinfo ' paca '
}

# signed_stacks_are_unwound CALL_GRAPH
signed_stacks_are_unwound() {
	signed callers stacks/callers.c
	run 0 vartap trace --call-graph "$1" leaf -- ./callers nested
	same "$(awk '/callers\.c:/ { printf "%s ", $1 }' out)" \
		'leaf recurse recurse recurse recurse nested main '
}

# signed_returns_are_seen RETURN_MODE
signed_returns_are_seen() {
	signed callers stacks/callers.c
	run 0 vartap trace -g --return-mode "$1" 'recurse depth' 'recurse%return depth' -- \
		./callers nested
	same "$(hits out | cut -d= -f2 | tr '\n' ' ')" '3 2 1 0 0 1 2 3 '
	same "$(grep -c '^    nested ' out)" 8
}

signed_tail_calls_return() {
	signed returns returns/returns.c
	run 0 vartap trace --return-mode exits 'first%return n $retval' -- ./returns tails
	same "$(hits out)" 'first__return: n=1 $retval=1004
first__return: n=-1 $retval=-1'
}

check signed_stacks_are_unwound dwarf
check signed_stacks_are_unwound fp
check signed_returns_are_seen kernel
check signed_returns_are_seen exits
check signed_tail_calls_return
