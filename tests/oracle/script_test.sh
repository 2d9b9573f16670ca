#!/bin/sh
# script and evlist against perf: on perf's files, on ours, and with each other's Python scripts.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# perf refuses an event name that any group has, so those are made unique too.
GROUP=script_test_$$

prepare() {
	need_root
	need perf
	export HOME="$PWD" # perf keeps a cache there
	fixture code recordings/recorded.c gcc -g -O0 -pthread
}

perf_probes() {
	prepare
	on_exit "perf probe -q -d '$GROUP:*'"
	perf probe -q -x ./code -a "$GROUP:add$$=add_with_sleep a b sleep_us" \
		-a "$GROUP:sum$$=add_with_sleep%return \$retval" \
		-a "$GROUP:greet$$=greet name:string delta where=name"
}

perf_record() {
	perf record -q -N -B --no-bpf-event "$@"
}

# agree COMMAND OPTION...: both tools print the same, and it is something.
agree() {
	perf "$@" >wanted 2>perf.err </dev/null || fail "perf $*: $(cat perf.err)"
	sed -i '/^# Tip: /d' wanted
	run 0 vartap "$@" </dev/null
	[ -s wanted ] || fail "perf $* printed nothing"
	diff wanted out || fail "different output from: $*"
}

agree_on_options() {
	agree script
	pid=$(awk '{ print $2; exit }' out)
	times=$(awk 'NR == 2 || NR == 5 { printf "%s%s", comma, $4 + 0.000001; comma = "," }' \
		CONVFMT=%.6f out)
	agree script --time "$times"
	same "$(wc -l <out)" 3
	for options in --ns --reltime '--deltatime --ns' "--pid $pid" "--tid 1,$pid" '-c sh,code' \
		'-F comm,pid,tid,time,event,trace' '-F -comm,-cpu' '-F +pid,+period' \
		'-F trace:pid,trace' '-F event,ip,sym,symoff,dso'; do
		# shellcheck disable=SC2086
		agree script $options
	done
	run 0 vartap script --pid 1 </dev/null
	same "$(cat out)" ''
	agree evlist
	agree evlist --trace-fields
}

perfs_file() {
	perf_probes
	perf record -q -N --no-bpf-event -e "$GROUP:*" -o perf.data ./code
	for share in 50%/2 10% 0%-30%,60%-100%; do
		agree script --time $share
	done
	agree_on_options
	agree script
	same "$(wc -l <out)" 8
	vartap script -i - <perf.data | diff wanted -
	# shellcheck disable=SC2002
	cat perf.data | vartap script -i - | diff wanted -
}

perfs_pipe_form() {
	perf_probes
	perf_record -e "$GROUP:*" -o - ./code >piped
	agree script -i piped
	# shellcheck disable=SC2002
	cat piped | vartap script | diff wanted -

	head -c $(($(wc -c <piped) - 70)) piped >cut.data
	run 1 vartap script -i cut.data
	matches err 'cut.data is damaged at byte [0-9]+'
	has out 'a=1 b=-5'
}

perfs_busy_file() {
	prepare
	on_exit "perf probe -q -d '$GROUP:*'"
	perf probe -q -x ./code -a "$GROUP:isprime$$=isprime a"
	perf_record -m 1 -a -e "$GROUP:isprime$$" -o perf.data ./code burst 10000
	agree script --show-lost-events
	perf_record -g -e "$GROUP:isprime$$" -o perf.data ./code
	agree script -G
	agree script --max-stack 1
	perf_record --call-graph dwarf -e "$GROUP:isprime$$" -o perf.data ./code
	agree script --max-stack 3
}

perfs_unreadable_files() {
	perf_probes
	perf_record -e "$GROUP:*" -o perf.data ./code
	head -c 2000 perf.data >cut.data
	run 1 vartap script -i cut.data
	has err 'damaged at byte 2000'
}

# The samples fill several windows of the lowest level, and records span the compressed pieces.
perfs_compressed_file() {
	perf_probes
	perf probe -q -x ./code -a "$GROUP:isprime$$=isprime a"
	perf version --build-options | grep -q 'zstd: .* on' || skip "needs a perf with zstd"
	set -- -m 4M -e "$GROUP:isprime$$"
	for level in 1 9; do
		perf_record --compression-level=$level "$@" -o perf.data ./code burst 15000
		agree script --ns
		[ "$(wc -l <out)" -gt 20000 ]
	done
	perf_record -z "$@" --call-graph dwarf -o perf.data ./code burst 200
	agree script --max-stack 2
	perf_record -z "$@" -o - ./code >piped
	same "$(vartap script -i - <piped | sed 's/.* a=//' | xargs)" '-1 0 1 2 3 4 5 6 7'

	LC_ALL=C sed 's/\x28\xb5\x2f\xfd/XXXX/' piped >damaged
	run 1 vartap script -i damaged
	has err 'its compressed data is malformed'
}

our_file_of_perfs_probes() {
	perf_probes
	vartap record -e "$GROUP:*" ./code
	agree_on_options
	agree script
	has out 'name_string="world" delta=-4 where=0x'
}

our_file() {
	prepare
	# shellcheck disable=SC2016
	vartap record --probe 'add_with_sleep a b sleep_us n=sleep_us:u32' \
		--probe 'add_with_sleep%return $retval' --probe 'greet name:string delta where=name' ./code
	agree_on_options
	agree script
	matches out 'add_with_sleep: \([0-9a-f]+\) a=1 b=-5 sleep_us=0x64 n=100$'
	matches out 'add_with_sleep__return: \([0-9a-f]+ <- [0-9a-f]+\) [a-z0-9]+=-4$'

	agree script -C "$(sed -n '1s/.*\[0*\([0-9][0-9]*\)\].*/\1/p' out)"
	agree script

	perf report --stdio --sort comm,dso,sym >table 2>&1 </dev/null
	matches table '100.00% +code +code +\[\.\] greet'
	perf inject -i perf.data -o injected.data
	vartap script -i injected.data | diff wanted -
}

our_file_of_every_type() {
	prepare
	vartap record --probe 'ship order->customer:string order->count order->price order->state
		order->rush order->at order->codes' --context 'add_with_sleep sleep_us' ./code
	agree script
	has out 'customer="ada" count=0x1f price=19.5 state=0x1 rush=0x1 at={x=1, y=-2} codes=[7, 8, -9]'
	has out 'customer=<null> count=<null> price=<null> state=<null>'

	cat >show.py <<-EOF
		def trace_unhandled(name, context, fields):
		    print(repr(fields["count"]))
	EOF
	perf script -s show.py >out </dev/null || skip "needs a perf with Python"
	same "$(cat out)" "31
'<null>'"
}

our_file_shows_context() {
	prepare
	vartap record --probe 'isprime a' --context 'main argc' ./code
	agree script
	matches out 'isprime: \([0-9a-f]+\) a=7 argc=1$'
}

our_file_of_hostile_strings() {
	prepare
	vartap record --probe 'greet name:string' ./code hostile
	agree script -F event,trace
	has out '"line\nbreak "quoted" back\slash"'
}

our_pipe_form() {
	prepare
	vartap record -o - --probe 'isprime a' ./code >piped
	agree script -i piped
	same "$(wc -l <out)" 9
	perf script -i - <piped | diff wanted -
}

our_file_after_a_kill() {
	prepare
	spawn ./code forever
	spawn "$VARTAP" record -p "$spawned" -x ./code --probe 'isprime a'
	on_exit "$VARTAP clean"
	wait_until sh -c "'$VARTAP' script -i perf.data 2>/dev/null | grep -q isprime"
	kill -9 "$spawned"
	wait "$spawned" || true
	agree script -i perf.data
}

our_file_with_stacks() {
	prepare
	vartap record --call-graph fp --probe 'ship order' ./code
	agree script --max-stack 3
	same "$(awk '/^\t/ { sub(/\+.*/, "", $2); print $2 }' out | head -n 3 | xargs)" \
		'ship call_each main'
	vartap record --call-graph dwarf --probe 'ship order' ./code
	run 0 vartap script -i perf.data -F ip,sym
	same "$(awk 'NF { print $2 }' out | head -n 3 | xargs)" 'ship call_each main'
	agree script -G
}

our_file_of_cpu_samples() {
	prepare
	vartap record -e cpu-clock -F 2000 ./code burst 3000000
	agree script -F comm,tid,time,period,event,ip
	agree evlist
	vartap script -i perf.data >out
	matches out 'cpu-clock: +[0-9a-f]+ isprime\+0x[0-9a-f]+ \(.*/code\)'
}

a_script_that_perf_generated() {
	prepare
	need python3
	vartap record --probe 'add_with_sleep a b sleep_us' --probe 'greet name:string delta' \
		--probe 'add_with_sleep%return' ./code
	perf script -g python </dev/null || skip "needs a perf with Python"
	perf script -s perf-script.py </dev/null | grep -v '^Sample' >wanted
	run 0 vartap script -s perf-script.py </dev/null
	grep -v '^Sample' out | diff wanted -
	has out 'a=1, b=-5, sleep_us=100'

	vartap script -g python </dev/null
	agree script -s perf-script.py
}

a_script_that_perf_generated_meets_a_missing_value() {
	prepare
	need python3
	on_exit "$VARTAP probe -d '$GROUP:*'"
	vartap probe -x ./code "$GROUP:ship$$=ship order->count"
	perf_record -e "$GROUP:ship$$" -o perf.data ./code
	perf script -g python </dev/null || skip "needs a perf with Python"
	vartap record -e "$GROUP:ship$$" ./code
	run 0 vartap script -s perf-script.py </dev/null
	has out 'count=31'
	has out 'count=None'
}

check perfs_file
check perfs_pipe_form
check perfs_busy_file
check perfs_unreadable_files
check perfs_compressed_file
check our_file_of_perfs_probes
check our_file
check our_file_of_every_type
check our_file_shows_context
check our_file_of_hostile_strings
check our_pipe_form
check our_file_after_a_kill
check our_file_with_stacks
check our_file_of_cpu_samples
check a_script_that_perf_generated
check a_script_that_perf_generated_meets_a_missing_value
