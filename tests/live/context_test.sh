#!/bin/sh
# The kernel's tracepoints beside probes, and --context.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

BEGIN="%vtjobs:begin job=\$arg1 title=\$arg2:string"
STEP="%vtjobs:step n=\$arg1"
LSEEK=syscalls:sys_enter_lseek

jobs_program() {
	need_root
	need $TRACEFS/events/syscalls/sys_enter_lseek
	fixture jobs markers/jobs.c gcc -O2 -pthread
}

# in_context COMMAND ARGUMENT...
in_context() {
	command=$1
	shift
	run 0 vartap "$command" --context "$BEGIN" --context-end %vtjobs:end "$@"
}

# Each step's number and context, in the order of the numbers: "101=101 0=".
steps_in() {
	sed -n 's/.* step: n=\([0-9]*\)\( job=\([^ ]*\).*\)*$/\1=\3/p' "$1" | sort -n | uniq | xargs
}

tracepoints_are_ordered_with_probes() {
	jobs_program
	run 0 vartap trace --ns -e 'syscalls:sys_e*_lseek' "$STEP" -- ./jobs
	cut -d' ' -f1 out | sort -c -n
	cut -d' ' -f3 out | sort -u | while read -r thread; do
		same "$(grep " $thread " out | cut -d' ' -f4 | xargs -n 3 | uniq -c | xargs)" \
			"7 step: sys_enter_lseek: sys_exit_lseek:"
	done
	matches out 'sys_enter_lseek: .*offset=0x65 whence=0x0$'
}

tracepoints_give_strings_and_arrays() {
	jobs_program
	run 0 vartap trace -e sched:sched_process_exec,task:task_newtask -e raw_syscalls:sys_enter -- ./jobs
	has out 'sched_process_exec: filename="./jobs" pid='
	matches out 'task_newtask: pid=[0-9]+ comm="jobs" '
	matches out 'sys_enter: id=[0-9]+ args=\[0xffffffff(ffffffff)?, 0x65, 0x0, '
}

tracepoints_are_filtered() {
	jobs_program
	run 0 vartap trace -e $LSEEK --filter 'offset == 102 || offset > 202' -- ./jobs
	same "$(grep -o 'offset=[^ ]*' out | sort | xargs)" "offset=0x66 offset=0x66 offset=0xcb offset=0xcb"
	run 0 vartap stat -x, -e $LSEEK --filter 'offset > 200' ./jobs
	matches err '^6,'
	run 1 vartap trace -e $LSEEK --filter 'ofset == 1' -- ./jobs
	has err offset
}

tracepoints_are_recorded_and_timed() {
	jobs_program
	run 0 vartap record -e $LSEEK -e sdt_vtjobs:step ./jobs
	same "$(vartap script | grep -c "$LSEEK")" 14
	run 0 vartap latency --json --from %vtjobs:step --to $LSEEK -- ./jobs
	has out '"calls":14,"unpaired":0'
}

each_thread_has_its_own_context() {
	jobs_program
	in_context trace "$STEP" -- ./jobs
	same "$(steps_in out)" "0= 101=101 102=102 103=103 201=201 202=202 203=203"
	lacks out begin:
}

context_lasts_until_the_next_hit() {
	jobs_program
	run 0 vartap trace --context "$BEGIN" "$STEP if \$arg1 == 0" -- ./jobs
	same "$(steps_in out)" "0=103 0=203"
}

context_is_not_inherited() {
	need_root
	fixture gated markers/gated.c gcc -O2
	run 0 vartap trace --context "%vtgate:pass n=\$arg1" gated_report -- ./gated report fork report
	same "$(sed -n 's/.*gated_report://p' out | xargs)" n=1
	same "$(grep -c gated_report out)" 2
}

context_works_in_conditions() {
	jobs_program
	in_context trace "$STEP if title ~ \"sort*\"" -- ./jobs
	same "$(steps_in out)" "102=102 202=202"
	in_context trace -e $LSEEK --filter 'job == 203 && offset == job' -- ./jobs
	same "$(grep -c 'offset=0xcb .* job=203 title="read"' out) $(wc -l <out)" "2 2"
}

context_groups_counts() {
	jobs_program
	in_context stat -x';' -e $LSEEK --by title ./jobs
	matches err "^8;;$LSEEK;.*;read(;|$)"
	matches err "^4;;$LSEEK;.*sort, then"
	matches err "^2;;$LSEEK;.*;<absent>(;|$)"
}

context_is_in_json_csv_and_recordings() {
	jobs_program
	in_context trace --json "$STEP" -- ./jobs
	has out '"values":{"n":101},"context":{"job":101,"title":"read"}}'
	has out '"values":{"n":0}}'

	in_context record --probe "$STEP" -e $LSEEK ./jobs
	run 0 vartap script --json
	has out '"values":{"n":101},"context":{"job":101,"title":"read"}}'
	matches out '"event":"sys_enter_lseek".*"context":\{"job":203,'
	run 0 vartap script --csv
	matches out ',context.job,context.title$'
	matches out ',102,"sort, then ""merge"""$'
	run 0 vartap stat -i perf.data --by job --json
	matches err '"count":2,.*"by":\{"job":202\}|"by":\{"job":202\}.*"count":2,'
}

# vartap is stopped while one CPU's ring overflows. The thread then steps on another CPU, before
# the kernel has said a word of the loss.
context_is_unknown_after_a_loss() {
	jobs_program
	mkfifo input
	exec 8<>input
	spawn sh -c 'exec ./jobs flood <input >said'
	wait_until grep -qs ready said
	spawn "$VARTAP" trace -m 16 --max-rate 0 -o hits -p "$spawned" --context "$BEGIN" "$STEP" 2>err
	wait_until grep -qs Ctrl-C err
	freeze "$spawned"
	echo >&8
	wait_until grep -qs flooded said
	thaw "$spawned"
	wait_until grep -qs step hits
	[ "$(nproc)" = 1 ] || wait_until grep -qs 'n=3000 ' hits
	echo >&8
	wait "$spawned"

	matches err ', [1-9][0-9]* lost'
	has hits 'n=1 job=1 '
	has hits 'n=3001 job=3001 '
	[ "$(nproc)" = 1 ] || has hits 'n=3000 job=<unknown'
	same "$(grep -v 'n=\([0-9]*\) job=\1 \|job=<unknown' hits)" ""
}

check tracepoints_are_ordered_with_probes
check tracepoints_give_strings_and_arrays
check tracepoints_are_filtered
check tracepoints_are_recorded_and_timed
check each_thread_has_its_own_context
check context_lasts_until_the_next_hit
check context_is_not_inherited
check context_works_in_conditions
check context_groups_counts
check context_is_in_json_csv_and_recordings
check context_is_unknown_after_a_loss
