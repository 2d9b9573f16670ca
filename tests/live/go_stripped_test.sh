#!/bin/sh
# Go programs built with -ldflags='-s -w'. The oracle is the unstripped twin.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# twins LINK_FLAGS [BUILD_FLAG]: makes ./whole and ./stripped.
twins() {
	link_flags=$1
	shift
	fixture whole places/quarry.go go "-ldflags=$link_flags" "$@"
	fixture stripped places/quarry.go go "-ldflags=-s -w $link_flags" "$@"
}

# agree SPEC HITS
agree() {
	run 0 vartap trace "$1" -- ./whole
	hits out >expected
	run 0 vartap trace "$1" -- ./stripped
	same "$(hits out)" "$(cat expected)"
	same "$(hits out | wc -l)" "$2"
}

functions_and_returns() {
	need_root
	twins "$@"
	agree 'main.weigh $arg1 $arg2' 5
	agree 'sink%return $arg1 r=$retval:s64' 41
	has out 'r=820'
	agree 'main.cart.haul $arg2' 2
}

inlined_copies_and_lines() {
	need_root
	twins ''
	agree 'main.note n=\1' 5
	agree 'main.drain n=\1' 2
	agree 'quarry.go:31 n=\1' 9
	agree 'quarry.go:22 n=\1' 9
	agree 'quarry.go:16 n=\1' 5
	agree 'main.sink:7 n=\1' 40
	agree 'quarry.go:41 $arg1' 41
	run 1 vartap trace quarry.go:39 -- ./stripped
	has err 'the nearest line that has some is quarry.go:41'
	run 1 vartap trace 'main.weigh stones' -- ./stripped
	has err 'debug info'
}

# Go's debug info names no file for such a function.
a_function_that_is_inlined_has_a_file() {
	need_root
	twins ''
	agree 'main.sieve@quarry.go n=\1' 3
	agree 'main.note@quarry.go n=\1' 5
	run 0 vartap probe -x whole -L main.sieve
	has out 'quarry.go'
	# Before 1.20, Go does not state the line of a function's name either.
	! grep -aq 'Go buildinf:.*go1\.1[89]' stripped || return 0
	agree 'main.sieve:1 n=\1' 3
	agree 'main.sieve:3 n=\1' 2
	run 0 vartap trace "quarry.go:$(line_of places/quarry.go 'func note')" 'main.note:1' -- ./whole
	same "$(hits out | wc -l)" 10
}

calls_in() {
	run 0 vartap trace main.find main.holds main.last main.total main.isSmall main.pick -- "$1"
	hits out | sed 's/:.*//' | sort | uniq -c
}

# Here the oracle is a build that inlines nothing.
an_inlined_call_counts_once() {
	need_root
	fixture plain places/tangle.go go -gcflags=-l
	fixture whole places/tangle.go go
	fixture stripped places/tangle.go go '-ldflags=-s -w'
	calls_in ./plain >expected
	matches expected ' 25 find$'
	same "$(calls_in ./whole)" "$(cat expected)"
	same "$(calls_in ./stripped)" "$(cat expected)"
	# Newer releases of Go give this line to a move in the caller too.
	agree "tangle.go:$(line_of places/tangle.go 'low = middle') n=\\1" 13
}

inlined_copies_return() {
	need_root
	twins ''
	agree 'main.note%return n=\1' 5
	agree 'main.drain%return n=\1' 2
	run 0 vartap trace 'main.note%return n=\1' 'main.weigh%return n=\2' -- ./stripped
	same "$(hits out | sed 's/.*=//' | tr -d '\n')" 2121212121
	run 0 vartap latency 'main.*' -- ./stripped
	matches out '^main.note +5 +0 '
	run 1 vartap trace 'main.note $arg1' -- ./stripped
	has err 'an inlined copy is passed nothing'
}

frames_of() {
	run 0 vartap trace --json -g 'main.weigh $arg1' -- "$1"
	jq -r '.stack[] | "\(.func) \(.file):\(.line)"' out | sed 's/\.abi0 / /; s| \./<| <|'
}

stacks() {
	need_root
	need jq
	twins "$@"
	frames_of ./whole >expected
	same "$(frames_of ./stripped)" "$(cat expected)"
	matches expected '^main.note .*quarry.go:16$'
	matches expected '^runtime.main '
}

check functions_and_returns ''
check functions_and_returns '' -buildmode=pie
check functions_and_returns -linkmode=external
check functions_and_returns '-linkmode=external -extldflags=-fuse-ld=lld' -buildmode=pie
check inlined_copies_and_lines
check a_function_that_is_inlined_has_a_file
check an_inlined_call_counts_once
check inlined_copies_return
check stacks ''
check stacks -linkmode=external -buildmode=pie
