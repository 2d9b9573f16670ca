#!/bin/sh
# stat on live runs and on recordings.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	need_root
	fixture worker stats/worker.c gcc -g -O0 -pthread
}

# field FILE N: the Nth field of each row of -x, output, on one line.
field() {
	grep -v -e '^#' -e '^$' "$1" | cut -d, -f"$2" | tr '\n' ' '
}

total() {
	field "$1" "$2" | awk '{ for (i = 1; i <= NF; i++) sum += $i; print sum }'
}

counts_with_plain_counters() {
	set_up
	run 0 vartap stat --probe handle --probe nap_never ./worker
	same "$(cat out)" 'done'
	has err " Performance counter stats for './worker':"
	matches err '^ {16}20 {6}[a-z_]+:handle$'
	matches err '^ {17}0 {6}[a-z_]+:nap_never$'
	matches err '^ +[0-9]\.[0-9]{9} seconds user$'
}

summarises_numbers() {
	set_up
	run 0 vartap stat --probe 'handle units mask price *job->limit job' ./worker
	has err '# units: last=7 min=-2 mean=2.5 max=7 sum=50'
	has err 'mean=18446744073709551615 max=18446744073709551615 sum=368934881474191032300'
	has err '# *job->limit: last=3 min=3 mean=3 max=3 sum=30 missing=10'
	lacks err '# job:'
}

groups_by_values_that_the_spec_leaves_out() {
	set_up
	run 0 vartap stat --probe handle --by 'job->owner,job->size' ./worker
	same "$(sed -n 's/^ *\([0-9]*\) .*:handle  /\1 /p' err)" \
		'8 job->owner="ann" job->size=LARGE
6 job->owner="ann" job->size=SMALL
6 job->owner="=bob\x1b" job->size=SMALL'
	run 0 vartap stat --probe handle --by '*job->limit' --json ./worker
	has err '"count":10,"by":{"*job->limit":null},"missing":{"*job->limit":"null"}'
	has err '"count":10,"by":{"*job->limit":3},'
	same "$(wc -l <err)" 2
}

caps_the_groups() {
	set_up
	run 0 vartap stat --probe handle --by units --max-groups 3 -x, ./worker
	same "$(field err 1,8)" '2,-2 2,-1 2,0 14,(other) '
}

draws_a_histogram() {
	set_up
	run 0 vartap stat --probe handle --hist units ./worker
	matches err '\[-2, -1\) +2  #{10}$'
	matches err '\[4, 8\) +8  #{40}$'
}

keeps_threads_apart() {
	set_up
	run 0 vartap stat --probe "$1" --per-thread -x, ./worker
	matches err '^worker-[0-9]+,10,,'
	matches err '^helper-[0-9]+,10,,'
}

intervals_add_up() {
	set_up
	run 0 vartap stat --probe "$1" -I 20 --summary -x, -o counts ./worker
	has counts '# started on '
	matches counts '^ +summary,4,,'
	grep -v summary counts >intervals
	same "$(total intervals 2)" 4
	matches intervals '^ +[0-9]\.[0-9]{9},[0-4],,'
}

watches_a_running_process() {
	set_up
	spawn ./worker forever
	run 0 vartap stat -p "$spawned" --probe nap --timeout 500
	has err "stats for process id '$spawned':"
	matches err '^ +[1-9][0-9]* +[a-z_]+:nap$'
	run 0 vartap stat -p "$spawned" --probe 'nap sleep_us' -I 20 --interval-count 3 -x,
	same "$(field err 2 | wc -w)" 3
	run 0 vartap stat -p "$spawned" --probe nap -I 50 --duration 100ms -x,
	[ "$(field err 2 | wc -w)" -le 2 ] || fail "an interval after the end: $(cat err)"
	kill -0 "$spawned"
}

watches_a_lasting_probe_in_every_process() {
	set_up
	group=stat$$
	on_exit "vartap probe -d '$group:*'"
	vartap probe -x ./worker "$group:limit=handle *job->limit"
	spawn ./worker forever
	run 0 vartap stat -a -e "$group:limit" -I 250 --interval-count 2
	has err '#           time             counts unit events'
	matches err "^ +0\\.[0-9]{9} +[1-9][0-9]* {6}$group:limit\$"
	matches err 'limit: last=3 min=3 mean=3 max=3 sum=[0-9]+ missing=[1-9]'
}

timeout_ends_the_command() {
	set_up
	# shellcheck disable=SC2016
	run 0 vartap stat --exec ./worker --probe nap --timeout 500 -- \
		sh -c 'echo $$ >pid; exec ./worker forever'
	on_exit "has_ended $(cat pid) || kill -9 $(cat pid)"
	wait_until has_ended "$(cat pid)"
}

passes_on_the_exit_status() {
	need_root
	run 3 vartap stat -e task-clock sh -c 'exit 3'
	matches err '^ +[0-9]+\.[0-9]{2} msec task-clock$'
	run 0 vartap stat true
	matches err '^ +[1-9][0-9]* +page-faults$'
}

counts_a_lasting_probe_beside_a_counter() {
	set_up
	on_exit "$VARTAP probe -d 'stat_test_$$:*'"
	vartap probe -x ./worker "stat_test_$$:handle$$=handle units"
	run 0 vartap stat -x, -e "stat_test_$$:*,task-clock" ./worker
	matches err "^20,,stat_test_$$:handle$$,[0-9]+,100.00,,\$"
	has err ',msec,task-clock,'
	run 2 vartap stat --probe 'handle units' -e task-clock ./worker
}

splits_a_counter_between_user_and_kernel() {
	need_root
	run 0 vartap stat -x, -e faults,faults:u,faults:k,cs:u sleep 0.01
	# shellcheck disable=SC2046 # one word a count
	set -- $(field err 1)
	[ "$2" -gt "$3" ]
	same "$(($2 + $3)) $4" "$1 0"
}

draws_sparklines_on_a_terminal_only() {
	need script
	set_up
	LC_ALL=C.UTF-8 script -qec "$VARTAP stat --probe 'nap sleep_us' -I 1 ./worker" screen </dev/null
	matches screen 'last=60000 .*█'
	run 0 env LC_ALL=C.UTF-8 "$VARTAP" stat --probe 'nap sleep_us' -I 1 ./worker
	matches err 'last=60000 .*sum=[0-9]+$'
}

reads_a_recording() {
	set_up
	run 0 vartap record --probe 'handle units job->owner' --probe 'nap sleep_us' ./worker
	run 0 vartap stat -i perf.data --by 'job->owner' -e handle -x,
	same "$(field err 1,8)" "14,ann 6,'=bob\\x1b "
	run 0 vartap stat -i perf.data -e handle --filter 'units > 5' -x,
	same "$(field err 1,13)" '4,26 '
	run 0 vartap stat -i - -e nap -I 1 -x, <perf.data
	same "$(total err 2)" 4
	run 1 vartap stat -i perf.data -e handel
	has err 'did you mean handle'
	run 2 vartap stat -i perf.data --hist 'job->owner'
	has err 'takes a number'
}

accounts_for_lost_hits() {
	set_up
	# The reader is stopped while the program overruns a ring of one page.
	spawn "$VARTAP" stat --exec ./worker --probe nothing --by comm -m 1 -o table -- \
		sh -c 'touch started; until [ -e go ]; do sleep 0.02; done; ./worker spin 2000; touch spun'
	wait_until test -e started
	freeze "$spawned"
	touch go
	wait_until test -e spun
	thaw "$spawned"
	wait "$spawned"
	counted=$(sed -n 's/^ *\([0-9]*\) .*:nothing .*/\1/p' table)
	lost=$(sed -n 's/^# \([0-9]*\) hits were lost.*/\1/p' table)
	[ "$counted" -lt 2000 ] || fail "nothing was lost: $(cat table)"
	[ $((counted + lost)) -ge 2000 ] || fail "hits are not accounted for: $(cat table)"
}

a_mistake_overwrites_nothing() {
	set_up
	echo precious >kept
	run 1 vartap stat --probe no_such_function -o kept ./worker
	run 2 vartap stat -i kept -o ./kept
	run 1 vartap latency no_such_function -o kept -- ./worker
	same "$(cat kept)" precious
}

names_the_nearest_key() {
	set_up
	run 1 vartap stat --probe 'handle units' --by unist ./worker
	has err "no event has a value 'unist'"
	has err 'did you mean units'
}

refuses() {
	wanted=$1
	shift
	run 2 vartap stat "$@"
	has err "$wanted"
}

check counts_with_plain_counters
check summarises_numbers
check counts_a_lasting_probe_beside_a_counter
check splits_a_counter_between_user_and_kernel
check groups_by_values_that_the_spec_leaves_out
check caps_the_groups
check draws_a_histogram
check keeps_threads_apart handle
check keeps_threads_apart 'handle units'
check intervals_add_up nap
check intervals_add_up 'nap sleep_us'
check watches_a_running_process
check watches_a_lasting_probe_in_every_process
check timeout_ends_the_command
check passes_on_the_exit_status
check draws_sparklines_on_a_terminal_only
check reads_a_recording
check accounts_for_lost_hits
check a_mistake_overwrites_nothing
check names_the_nearest_key
check refuses "-r (--repeat)" -r 5 true
check refuses "--per-socket" --per-socket true
check refuses "--no-inherit" -i -e task-clock true
check refuses "stat record" record true
check refuses "--exec" -x ./worker --probe nap true
check refuses "-a does not apply" -i perf.data -a
check refuses "empty key" --by a,,b true
