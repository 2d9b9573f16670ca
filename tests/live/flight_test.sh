#!/bin/sh
# The flight recorder, and runs that write several files.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# shellcheck disable=SC2016
FAIL='fail=commit%return $retval if $retval < 0'

prepare() {
	need_root
	fixture commits recordings/commits.c gcc -g -O1
}

record() {
	vartap record -x ./commits --probe 'commit number' "$@"
}

fly() {
	record --probe "$FAIL" --overwrite --switch-output-event fail "$@"
}

# start OPTION... COMMAND...: a recorder whose command waits for go_on.
start() {
	mkfifo lines
	exec 9<>lines
	"$VARTAP" record -x ./commits --probe 'commit number' "$@" <lines 9>&- >said 2>notices &
	recorder=$!
	on_exit "kill -9 $recorder"
	wait_until has_waited 1
}

has_waited() {
	[ "$(grep -c waiting said)" -ge "$1" ]
}

go_on() {
	echo >&9
}

dumps() {
	find . -name 'perf.data.[0-9]*' | sort
}

dump() {
	dumps | sed -n "$1p"
}

has_dumps() {
	[ "$(dumps | wc -l)" -ge "$1" ]
}

numbers() {
	for file; do
		vartap script -G -i "$file"
	done | sed -n 's/.* number=//p'
}

# spans: each dump's commits, as FIRST-LAST. A gap shows.
spans() {
	for file in $(dumps); do
		numbers "$file" | awk 'NR == 1 { first = $1 } NR > 1 && $1 != last + 1 { print "gap" }
			{ last = $1 } END { print first "-" last }'
	done | xargs
}

a_trigger_dumps_what_led_up_to_it() {
	prepare
	run 0 fly ./commits 3 fail 2 fail 4
	same "$(spans)" '1-4 5-7 8-11'
	same "$(dumps | grep -cE '^\./perf\.data\.20[0-9]{14}$')" 3
	same "$(find . -name 'perf*' | wc -l)" 3
	same "$(stat -c %a "$(dump 1)")" 600
	has err "wrote 5 hits to $(dump 1 | cut -c3-)"
	vartap script --pretty -i "$(dump 2)" | tail -n 1 >last
	matches last ' commits .* fail.*-5'
}
check a_trigger_dumps_what_led_up_to_it

only_the_latest_are_kept() {
	prepare
	fly -m 64K ./commits 5000 fail 5000
	spans >kept
	matches kept '^4[0-9]{3}-5001 9[0-9]{3}-10001$'
	size=$(stat -c %s "$(dump 1)")
	[ "$size" -gt 65000 ]
	[ "$size" -lt 80000 ]
}
check only_the_latest_are_kept

memory_kb() {
	awk '/^RssAnon/ { print $2 }' "/proc/$recorder/status"
}

nothing_is_written_meanwhile_and_memory_is_constant() {
	prepare
	start --overwrite -m 64K --switch-output ./commits 5000 wait 40000 wait
	same "$(find . -name 'perf*')" ''
	kill -USR2 "$recorder"
	wait_until has_dumps 1
	before=$(memory_kb)
	go_on
	wait_until has_waited 2
	same "$(find . -name 'perf*' | wc -l)" 1
	kill -USR2 "$recorder"
	wait_until has_dumps 2
	# Those hits take 4 MB in a file.
	[ $(($(memory_kb) - before)) -lt 1000 ]
	go_on
	wait "$recorder"
	spans >kept
	matches kept '^[0-9]+-5000 [0-9]+-45000 -$'
}
check nothing_is_written_meanwhile_and_memory_is_constant

without_a_trigger_the_end_writes_the_usual_file() {
	prepare
	record --overwrite -m 64K ./commits signal 5000
	same "$(dumps)" ''
	same "$(numbers perf.data | tail -n 1)" 5000
	[ "$(numbers perf.data | head -n 1)" -gt 4000 ]
	same "$(record --overwrite -o - ./commits 3 | numbers - | xargs)" '1 2 3'
}
check without_a_trigger_the_end_writes_the_usual_file

# callers: the thread's name and the first three frames of each hit, counted once.
callers() {
	awk '/^[^\t]/ && NF { line = $1; n = 0 }
	     /^\t/ && ++n <= 3 { sub(/\+0x.*/, "", $2); line = line " " $2; if (n == 3) print line }' |
		sort -u
}

# stands_alone READER OPTION...: the records that named the child and its files are in an earlier
# dump, or were overwritten.
stands_alone() {
	reader=$1
	shift
	prepare
	[ "$reader" = vartap ] || need "$reader"
	export HOME="$PWD"
	record -g --probe "$FAIL" --switch-output-event fail "$@" ./commits fork 50 fail 50
	same "$(dumps | wc -l)" 2
	for file in $(dumps); do
		"$reader" script -i "$file" -F comm,ip,sym </dev/null | callers >seen
		has seen 'child commit batch main'
		same "$(grep -vc '^child .*batch main' seen)" 0
	done
}
check stands_alone vartap --overwrite -m 128K
check stands_alone vartap
check stands_alone perf --overwrite -m 128K
check stands_alone perf

perf_unwinds_a_plain_recording_to_its_end() {
	prepare
	need perf
	export HOME="$PWD"
	record -g ./commits 3
	perf script -F comm,ip,sym </dev/null >out
	same "$(callers <out)" 'commits commit batch main'
	same "$(grep -c ' _start$' out)" 3
}
check perf_unwinds_a_plain_recording_to_its_end

a_later_dump_notices_a_rebuilt_program() {
	prepare
	fly -g -m 128K ./commits 50 fail 50
	rm commits
	fixture commits recordings/commits.c gcc -g -O0
	run 0 vartap script -i "$(dump 2)"
	lacks out batch
	has err commits
}
check a_later_dump_notices_a_rebuilt_program

samples_of_the_cpu_lead_up_to_a_probe() {
	prepare
	vartap record -e cpu-clock -x ./commits --probe 'fail=batch fails if fails' --overwrite \
		--switch-output-event fail ./commits 100000000 fail
	run 0 vartap script -i "$(dump 1)"
	matches out 'cpu-clock.* (commit|batch)'
	tail -n 1 out | grep :fail:
}
check samples_of_the_cpu_lead_up_to_a_probe

# while_stopped: the command goes from its first wait to its second while vartap cannot run.
while_stopped() {
	freeze "$recorder"
	go_on
	wait_until has_waited 2
	thaw "$recorder"
	go_on
	wait "$recorder"
}

# With their stacks, these hits take 40 MB.
the_kernel_keeps_hits_without_vartap() {
	prepare
	start -g --overwrite -m 64K --timestamp-filename ./commits wait 5000 wait
	while_stopped
	spans >kept
	matches kept '^49[0-9]{2}-5000$'
	matches notices 'more than [0-9]+ hits, 0 lost'
}
check the_kernel_keeps_hits_without_vartap

an_old_kernel_needs_vartap_to_read_them() {
	prepare
	export VARTAP_DISABLE=write-backward
	start -v -g --overwrite -m 64K ./commits wait 5000 wait
	while_stopped
	has notices "commit is kept in vartap's memory: this kernel has no"
	has notices 'events were lost'
}
check an_old_kernel_needs_vartap_to_read_them

a_trigger_that_is_read_late_keeps_its_place() {
	prepare
	start --probe "$FAIL" --overwrite --switch-output-event fail ./commits wait 3 fail 2 fail 4 wait
	while_stopped
	same "$(spans)" '1-4 5-7 8-11'
	has notices ': 13 hits, 0 lost'
}
check a_trigger_that_is_read_late_keeps_its_place

a_history_that_was_overwritten_is_told_of() {
	prepare
	start -g -m 64K --probe 'fail=batch fails if fails' --overwrite --switch-output-event fail \
		./commits wait 3 fail 1000 wait
	while_stopped
	has notices 'had overwritten most'
	spans >kept
	matches kept '^- 9[0-9]{2}-1004$'
}
check a_history_that_was_overwritten_is_told_of

both_kinds_of_hit_are_in_order_and_have_the_names_of_their_time() {
	prepare
	record --probe 'commit%return number' --overwrite ./commits 2 fork 1
	same "$(vartap script -F comm,event | sed 's/probe_commits://' | xargs)" \
		"$(printf '%s commit: %s commit__return: ' commits commits commits commits child child | xargs)"
}
check both_kinds_of_hit_are_in_order_and_have_the_names_of_their_time

# The record of the child's new name is overwritten, so the hit before it cannot be named.
a_hit_from_before_overwritten_records_is_dropped() {
	prepare
	vartap record -x ./commits --probe 'batch n' --probe 'commit%return number' --overwrite \
		-m 64K ./commits 1 fork 2000 7
	same "$(vartap script | awk '/:batch:/ { print $1, $NF }')" 'child n=7'
}
check a_hit_from_before_overwritten_records_is_dropped

a_tracepoint_leads_up_to_a_probe() {
	prepare
	need $TRACEFS/events/task/task_rename
	run 0 fly -v -e task:task_rename ./commits 1 fork fail
	has err 'task_rename is kept in the kernel'
	vartap script -i "$(dump 1)" | tail -n 3 | head -n 1 >renamed
	matches renamed '^ *commits .*task_rename.*child'
}
check a_tracepoint_leads_up_to_a_probe

the_guard_removes_a_probe_that_the_kernel_keeps() {
	prepare
	spawn ./commits 100000000000
	"$VARTAP" record -v -p "$spawned" --probe 'commit number' --probe 'batch n' --overwrite \
		-m 64K --timestamp-filename 2>notices &
	recorder=$!
	on_exit "kill -9 $recorder"
	wait_until grep -q 'removed probe commit' notices
	kill "$spawned"
	wait "$recorder"
	has notices 'commit is kept in the kernel'
	spans >kept
	matches kept '^[0-9]+-[0-9]+$'
}
check the_guard_removes_a_probe_that_the_kernel_keeps

# is_kept TEXT OPTION...
is_kept() {
	text=$1
	shift
	prepare
	run 0 vartap record -v --overwrite -x ./commits "$@" ./commits 1
	has err "$text"
}
check is_kept 'kernel: its hits' --probe 'commit number if number > 5'
check is_kept 'kernel: its hits' -e cpu-clock
check is_kept 'all of its condition' --probe 'commit number if number > 5 && comm == "x"'
check is_kept 'reads are checked' --probe 'main argv[0]'
# shellcheck disable=SC2016
check is_kept "thread's name" --probe 'commit $comm'
check is_kept 'its context' --probe commit --context 'batch n'
check is_kept 'decide on each' --probe commit --switch-on commit
check is_kept 'mends each stack' --probe commit --call-graph fp
check is_kept 'counts each hit' --probe commit --max-hits 5

a_burst_of_triggers_replaces_no_file() {
	prepare
	# Every name of this second and the next is taken.
	now=$(date +%s)
	for second in "$now" $((now + 1)); do
		stamp=$(date -d "@$second" +%Y%m%d%H%M%S)
		for hundredth in $(seq -w 0 99); do
			echo other >"perf.data.$stamp$hundredth"
		done
	done
	record -q --switch-output-event commit ./commits 30
	same "$(grep -lx other perf.data.* | wc -l)" 200
	grep -lx other perf.data.* | xargs rm
	# shellcheck disable=SC2046
	same "$(numbers $(dumps) | xargs)" "$(seq 30 | xargs)"
	same "$(dumps | wc -l)" 31
}
check a_burst_of_triggers_replaces_no_file

only_this_runs_files_are_deleted() {
	prepare
	echo earlier >perf.data.2001010100000000
	echo earlier >perf.data
	start --probe "$FAIL" --switch-output-event fail --switch-max-files 2 \
		./commits fail wait fail fail fail 1
	wait_until has_dumps 2
	replaced=$(dump 2)
	rm "$replaced"
	echo mine >"$replaced"
	go_on
	wait "$recorder"
	same "$(cat perf.data perf.data.2001010100000000 "$replaced" | xargs)" 'earlier earlier mine'
	rm perf.data.2001010100000000 "$replaced"
	same "$(spans)" '4-4 5-5'
}
check only_this_runs_files_are_deleted

files_switch_by_size() {
	prepare
	record --switch-output=100K ./commits 5000
	has_dumps 4
	# shellcheck disable=SC2046
	same "$(numbers $(dumps) | md5sum)" "$(seq 5000 | md5sum)"
	for file in $(dumps | sed '$d'); do
		same $(($(stat -c %s "$file") / 10240)) 10
	done
}
check files_switch_by_size

files_switch_by_time() {
	prepare
	start --switch-output=50ms ./commits 2 wait 3
	wait_until has_dumps $(($(dumps | wc -l) + 3))
	go_on
	wait "$recorder"
	# shellcheck disable=SC2046
	same "$(numbers $(dumps) | xargs)" '1 2 3 4 5'
	spans >kept
	matches kept '2 (- )+3'
}
check files_switch_by_time

a_signal_takes_all_that_came_before_it() {
	prepare
	start --switch-output=signal ./commits 3000 signal wait 2
	wait_until has_dumps 1
	go_on
	wait "$recorder"
	same "$(spans)" '1-3000 3001-3002'
}
check a_signal_takes_all_that_came_before_it

a_command_keeps_an_ignored_signal() {
	prepare
	trap '' USR2
	# shellcheck disable=SC2016
	run 0 record --switch-output sh -c 'kill -USR2 $$ && echo alive'
	has out alive
}
check a_command_keeps_an_ignored_signal

one_file_can_have_a_timestamp() {
	prepare
	record --timestamp-filename ./commits 2
	same "$(spans)" 1-2
}
check one_file_can_have_a_timestamp

# refuses STATUS TEXT OPTION...
refuses() {
	status=$1 text=$2
	shift 2
	prepare
	run "$status" record "$@" touch started
	has err "$text"
	same "$(find . -name 'perf*' -o -name started)" ''
}
check refuses 2 'did you mean' --switch-output-event comit
check refuses 2 'a size such as' --switch-output=100
check refuses 2 'needs --switch-output' --switch-max-files 3
check refuses 2 '-m sets' --overwrite --switch-output=1M
check refuses 2 'one file' --switch-output --max-size 1M
check refuses 2 'several files' --switch-output -o -
check refuses 1 'nowhere' --switch-output -o nowhere/perf.data
check refuses 1 'nowhere' --overwrite -o nowhere/perf.data
