#!/bin/sh
# Files of format version 1, as the first release wrote them, still open whole and mean the same.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

RELEASED=$ROOT/fixtures/released

build_program() {
	need_root
	[ "$(uname -m)" = x86_64 ] || skip 'the plan is for x86-64'
	fixture program released/program.s gcc -nostdlib -static -Wl,--build-id=0x76617274,-Ttext=0x401000
}

# worker.data is a run of stats/worker.c, with structs, missing values, a marker, a context, a counter
# and unpaired calls. The JSON files are what that release printed for it.
a_recording() {
	cp "$RELEASED/worker.data" perf.data
	has perf.data 'vartap-recording 1'
	run 0 vartap script --json
	same "$(cat out err)" "$(cat "$RELEASED/worker.json")"
	run 0 vartap latency -i perf.data --json
	same "$(cat out err)" "$(cat "$RELEASED/worker-latency.json")"
	run 0 vartap script --pretty -e handle --filter 'job->size == LARGE && price > 0.25'
	same "$(grep -c 'owner="ann".* \*job->limit=3 .*price=0.5' out) $(wc -l <out)" '2 6'
}

a_plan() {
	build_program
	sed "s|/program|$PWD/program|" "$RELEASED/program.plan" >plan
	run 0 vartap trace --plan plan -- ./program
	same "$(hits out)" 'fill: $arg2=3
fill__return: $retval=0x2 on entry: text="3th"
fill: $arg2=1'
}

# The kernel's line has only the result, so the other values and the condition come from the state.
a_lasting_probe() {
	build_program
	group=released$$
	on_exit "vartap probe -d '$group:*'"
	echo "r:$group/fill__return $PWD/program:0x1020 arg3=\$retval:s32" >>"$TRACEFS/uprobe_events"
	mkdir -p /run/vartap
	sed "s|released|$group|g; s|/program|$PWD/program|
		s|^event .*|event $(cat "$TRACEFS/events/$group/fill__return/id")|
		s|^file .*|file $PWD/program $(stat -L -c '%d %i' program)|" "$RELEASED/program.state" >state
	install -m 640 state "/run/vartap/$group:fill__return"
	run 0 vartap trace -e "$group:*" -- ./program
	same "$(hits out)" 'fill__return: n=3 $retval=3 on entry: text="-th"
fill__return: n=1 $retval=1 on entry: text="2th"'
	run 0 vartap probe -l "$group:*"
	has out 'with n text arg3 if $arg2:s32 != 2'
	run 0 vartap probe -d "$group:*"
	[ ! -e "/run/vartap/$group:fill__return" ] || fail 'the state was left behind'
}

check a_recording
check a_plan
check a_lasting_probe
