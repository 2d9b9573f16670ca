#!/bin/sh
# latency on live runs and on recordings.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	need_root
	fixture worker stats/worker.c gcc -g -O0 -pthread
}

# number TEXT KEY: the number under KEY in the first line of ./out that holds TEXT.
number() {
	grep -F -- "$1" out | head -n 1 | sed -n "s/.*\"$2\":\([0-9]*\).*/\1/p"
}

# Durations are only ever compared with the least that the fixture's sleeps allow.
at_least() {
	[ "$1" -ge "$2" ] || fail "$1 is under $2 in: $(cat out)"
}

prints_each_call_and_a_summary() {
	set_up
	run 0 vartap latency --each 'nap sleep_us' -- ./worker
	same "$(grep -c 'sleep_us=1000 (.*s)$' out)" 3
	matches out '^function +calls +unpaired +min +p50 +p90 +p99 +max +total$'
	matches out '^nap +4 +0 '
	matches out '^  \[.*s, .*s\) +[1-4]  #+$'
}

the_summary_agrees_with_the_calls() {
	set_up
	run 0 vartap latency --each --json -o calls --return-mode "$1" nap -- ./worker
	mv calls out
	sed -n 's/.*"duration_ns":\([0-9]*\).*/\1/p' out | sort -n >durations
	has out '"values":{"sleep_us":60000,"$retval":60}'
	same "$(number '"calls"' calls)" 4
	same "$(number '"calls"' min_ns)" "$(head -n 1 durations)"
	same "$(number '"calls"' max_ns)" "$(tail -n 1 durations)"
	same "$(number '"calls"' total_ns)" "$(($(tr '\n' + <durations)0))"
	at_least "$(number '"sleep_us":60000' duration_ns)" 60000000
}

groups_by_an_argument() {
	set_up
	run 0 vartap latency --json nap --by sleep_us -- ./worker
	same "$(number '"by":{"sleep_us":1000}' calls)" 3
	at_least "$(number '"by":{"sleep_us":60000}' min_ns)" 60000000
}

over_prints_only_slow_calls() {
	set_up
	run 0 vartap latency --json --over 59ms 'nap sleep_us' -- ./worker
	has out '"values":{"sleep_us":60000,"$retval":60}'
	at_least "$(sed -n 's/.*"duration_ns":\([0-9]*\).*/\1/p' out | sort -n | head -n 1)" 59000000
	same "$(number '"calls"' calls)" 4
	run 0 vartap latency --over 1h nap -- ./worker
	lacks out sleep_us
}

a_glob_gives_a_table_by_total() {
	set_up
	run 0 vartap latency -x ./worker 'nap*' do_round -- ./worker
	matches out '^nap_briefly +1 '
	same "$(grep -A 1 '^function' out | sed -n '2s/ .*//p')" do_round
	has out '# 1 function was not called'
	run 0 vartap latency nap_never -- ./worker
	matches out '^nap_never +0 +0 +- '
}

a_call_that_never_returns_is_unpaired() {
	set_up
	run 0 vartap latency --json descend -- ./worker jump
	same "$(number descend calls) $(number descend unpaired)" '4 2'
}

times_between_two_points() {
	set_up
	run 0 vartap latency --json -x ./worker --from 'nap sleep_us' --to "$1" --by sleep_us -- ./worker
	same "$(number '"sleep_us":1000}' calls)" 3
	at_least "$(number '"sleep_us":60000}' min_ns)" 60000000
}

an_unpaired_span_stays_in_its_group() {
	set_up
	run 0 vartap latency --from 'nap sleep_us' --to nap_never --by sleep_us -- ./worker
	matches out 'sleep_us=1000 +0 +3 '
	matches out 'sleep_us=60000 +0 +1 '
	run 0 vartap record --context 'nap sleep_us' --probe "woke=worker.c:$(line_of stats/worker.c 'return sleep_us')" \
		--probe nap_never ./worker
	run 0 vartap latency -i perf.data --from woke --to nap_never --by sleep_us
	matches out 'sleep_us=1000 +0 +3 '
}

times_the_gaps_between_hits() {
	set_up
	run 0 vartap latency --from handle --to handle --by comm -- ./worker
	matches out '^handle -> handle comm="helper" +9 +1 '
	matches out '^handle -> handle comm="worker" +9 +1 '
}

times_between_tracepoints() {
	set_up
	need "$TRACEFS/events/syscalls/sys_enter_clock_nanosleep"
	run 0 vartap latency --json --from syscalls:sys_enter_clock_nanosleep \
		--to syscalls:sys_exit_clock_nanosleep -- ./worker
	same "$(number '"calls"' calls)" 8
	at_least "$(number '"calls"' max_ns)" 60000000
}

splits_running_from_waiting() {
	set_up
	run 0 vartap latency --json --counters task-clock,context-switches "$@" -- ./worker
	same "$(($(number nap running_ns) + $(number nap waiting_ns)))" "$(number nap total_ns)"
	at_least "$(number nap running_ns)" 1
	at_least "$(number nap waiting_ns)" 30000000
	at_least "$(number nap context-switches)" 1
}

intervals_add_up() {
	set_up
	run 0 vartap latency --json -I 20 nap -- ./worker
	at_least "$(grep -c '"interval":' out)" 3
	same "$(($(sed -n 's/.*"calls":\([0-9]*\).*/\1/p' out | tr '\n' +)0))" 4
}

reads_a_recording() {
	set_up
	run 0 vartap record --probe 'nap%return sleep_us' --probe 'nap_briefly' \
		--probe 'nap_briefly%return' --probe descend ./worker
	run 0 vartap latency --json -i perf.data
	same "$(number '"nap"' calls) $(number nap_briefly calls)" '4 1'
	run 0 vartap latency --json -i perf.data nap --by sleep_us
	at_least "$(number '"sleep_us":60000' min_ns)" 60000000
	lacks out nap_briefly
	run 0 vartap latency --json -i perf.data --from nap_briefly --to descend
	same "$(number '"calls"' calls) $(number '"calls"' unpaired)" '1 2'
	run 1 vartap latency -i perf.data descend
	has err "--from and --to"
}

times_lasting_probes_live_and_recorded() {
	set_up
	group=latency$$
	on_exit "vartap probe -d '$group:*'"
	vartap probe -x ./worker -a "$group:nap=nap:0 sleep_us" -a "$group:nap=nap%return"
	run 0 vartap latency --json -e "$group:nap*" --by sleep_us -- ./worker
	same "$(number '"sleep_us":1000}' calls) $(grep -c '"unpaired":0' out)" '3 2'
	run 0 vartap record -e "$group:nap" -e "$group:nap__return" ./worker
	run 0 vartap latency --json -i perf.data --by sleep_us
	same "$(number '"sleep_us":1000}' calls) $(grep -c '"unpaired":0' out)" '3 2'
}

refuses() {
	wanted=$1
	shift
	run 2 vartap latency "$@"
	has err "$wanted"
}

check prints_each_call_and_a_summary
check the_summary_agrees_with_the_calls kernel
check the_summary_agrees_with_the_calls exits
check groups_by_an_argument
check over_prints_only_slow_calls
check a_glob_gives_a_table_by_total
check a_call_that_never_returns_is_unpaired
check times_between_two_points "worker.c:$(line_of stats/worker.c 'return sleep_us')"
check times_between_two_points sdt_worker:woke
check an_unpaired_span_stays_in_its_group
check times_the_gaps_between_hits
check times_between_tracepoints
check splits_running_from_waiting nap
check splits_running_from_waiting --from nap --to 'nap%return'
check intervals_add_up
check reads_a_recording
check times_lasting_probes_live_and_recorded
check refuses "go together" --from nap -- true
check refuses "not both" nap --from a --to b -- true
check refuses "no function" -- true
