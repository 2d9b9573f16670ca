#!/bin/sh
# What is particular to Go: its results, `append`, and goroutines in place of threads.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# gives SPEC LINE...
gives() {
	run 0 vartap trace "$1" -- ./program
	shift
	same "$(hits out | cut -d' ' -f2-)" "$(printf '%s\n' "$@")"
}

results() {
	need_root
	fixture program values/results.go go "$@"
	gives 'main.split%return $retval' '$retval={half=3, odd=true, r2="split"}'
	gives 'main.split%return $retval.odd $retval.r2 half if $retval.half == 3' \
		'$retval.odd=true $retval.r2="split" half=3'
	gives 'main.corners%return $retval' '$retval={points=[3, -3], area=9}'
	gives 'main.(*ledger).write line[1] p.kept' 'line[1]=107 p.kept=5'
}

json_has_each_key_once() {
	need_root
	fixture program values/results.go go
	run 0 vartap trace --json 'main.(*ledger).write p' 'main.split%return $retval' -- ./program
	has out '"p":{"_":0,"kept":5,"_2":0}'
	has out '"$retval":{"half":3,"odd":true,"r2":"split"}'
	run 0 vartap trace --json 'main.(*ledger).write scale scale.part' -- ./program
	has out '"missing":{"scale.part.by":"in a vector register"}'
}

# Before the append, and at the next statement; a mark may stand for the second.
a_slice_around_append() {
	need_root
	fixture program values/results.go go
	gives 'results.go:35 cards' 'cards=[]' 'cards=[10]' 'cards=[10, 11]'
	run 0 vartap trace 'results.go:36 $vars' -- ./program
	cards=$(grep -o 'cards=\(<[^>]*>\|\[[^]]*]\)' out | uniq | tr '\n' ' ')
	[ "$cards" = 'cards=<optimized out> ' ] ||
		same "$cards" 'cards=[10] cards=[10, 11] cards=[10, 11, 12] '
}

# contexts_in FILE: for each reply, its request and its context.
contexts_in() {
	sed -n 's/.* reply: request=\([0-9]*\)/\1/p' "$1" | sort | tr '\n' ,
}

context_follows_the_goroutine() {
	need_root
	fixture program values/goroutines.go go "$@"
	wanted='11 of=11,12 of=12,13 of=13,14 of=14,31,32,33,34,41,42,43,44,'
	set -- --context 'main.accept of=$arg1:s64' --context-end main.hangUp
	run 0 vartap trace "$@" 'main.reply request=$arg1:s64' -- ./program
	same "$(contexts_in out)" "$wanted"
	run 0 vartap record "$@" --probe 'main.reply request=$arg1:s64' -- ./program
	run 0 vartap script
	same "$(sed 's/: ([0-9a-f]*)/:/; s/probe_program://' out | contexts_in -)" "$wanted"
}

a_tracepoint_has_no_goroutine() {
	need_root
	fixture program values/goroutines.go go
	run 0 vartap trace --context 'main.accept of=request' -e syscalls:sys_enter_getppid -- ./program
	same "$(grep -c 'of=<unknown>' out)" 4
}

spans_in() {
	jq -r 'select(.values) | "\(.values.request)-\(.values["to.request"])"' "$1" | sort | tr '\n' ' '
}

# The second wave never replies, and the third, in the same structures, was never accepted.
spans_follow_the_goroutine() {
	need_root
	need jq
	fixture program values/goroutines.go go
	wanted='11-11 12-12 13-13 14-14 41-41 42-42 43-43 44-44 '
	run 0 vartap latency --json --over 1ns --from 'main.accept request' --to 'main.reply request' \
		-- ./program
	same "$(spans_in out)" "$wanted"
	run 0 vartap record --probe 'main.accept request' --probe 'main.reply request' -- ./program
	run 0 vartap latency -i perf.data --json --over 1ns --from accept --to reply
	same "$(spans_in out)" "$wanted"
}

check results
check results '-gcflags=-N -l'
check json_has_each_key_once
check a_slice_around_append
check context_follows_the_goroutine
check context_follows_the_goroutine '-ldflags=-s -w' -buildmode=pie
check a_tracepoint_has_no_goroutine
check spans_follow_the_goroutine
