#!/bin/sh
# list on files, processes and tracefs.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	fixture worker stats/worker.c gcc -g -O0 -pthread
}

shows_the_markers_of_a_file() {
	set_up
	run 0 vartap list -x ./worker
	matches out '^  sdt_worker:handled {33}\[SDT event\]$'
	matches out '^ {7}\[\./worker:0x[0-9a-f]+ \$arg1=-4@.* \$arg2=8@.*\]$'
	same "$(grep -A 2 sdt_worker:woke out | grep -c worker:0x)" 2
	lacks out task-clock
	run 0 vartap list -x ./worker --json handled
	matches out '^\{"event":"sdt_worker:handled","kind":"marker","sites":\[\{"file":"./worker",'
	has out '"args":[{"name":"$arg1","type":"s32","operand":"-4@'
	lacks out woke
}

takes_every_form_of_a_marker_name() {
	set_up
	for name in woke 'w?ke' worker:woke '%worker:w*' %sdt_worker:woke 'sdt_*:woke'; do
		same "$(vartap list -x ./worker --raw-dump "$name")" sdt_worker:woke
	done
}

shows_the_markers_of_a_process_whose_file_is_gone() {
	need_root
	set_up
	spawn ./worker wait
	wait_until [ -e ready ]
	rm worker
	run 0 vartap list -p "$spawned" 'worker:*'
	has out sdt_worker:woke
	has out "[$PWD/worker:0x"
	run 0 vartap list 'sdt_worker:*'
	has out "[$PWD/worker:0x"
	run 1 vartap list -p "$spawned" -x libnone
}

shows_lasting_probes() {
	need_root
	set_up
	group=list$$
	echo "r:$group/early $PWD/worker:0x10 n=\$retval:s32" >>$TRACEFS/uprobe_events
	on_exit "echo -:$group/early >>$TRACEFS/uprobe_events"
	run 0 vartap list "$group:*"
	matches out "^  $group:early +\\[Tracepoint event\\]\$"
	has out "[$PWD/worker:0x10%return n=\$retval:s32]"
	same "$(vartap list probe -x ./worker --raw-dump)" "$group:early"
	cp worker other
	same "$(vartap list probe -x ./other --raw-dump)" ""
	run 0 vartap list probe --json
	has out "{\"event\":\"$group:early\",\"kind\":\"probe\","
	lacks out '"kind":"tracepoint"'
}

shows_counters_and_tracepoints() {
	need_root
	need "$TRACEFS/events/sched/sched_switch"
	run 0 vartap list
	matches out '^  task-clock +\[Software event\]$'
	matches out '^  sched:sched_switch +\[Tracepoint event\]$'
	run 0 vartap list sw
	lacks out Tracepoint
}

says_what_is_wrong() {
	run 1 vartap list -x ./nothing
	has err ./nothing
	run 2 vartap list pmu
	has err "'pmu' events are not supported"
	run 2 vartap list -p x
	run 0 vartap list no_such_event
	has err 'no event matches'
}

check shows_the_markers_of_a_file
check takes_every_form_of_a_marker_name
check shows_the_markers_of_a_process_whose_file_is_gone
check shows_lasting_probes
check shows_counters_and_tracepoints
check says_what_is_wrong
