#!/bin/sh
# latency --key and --open, and --by caller and stack.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	need_root
	fixture leaky stats/leaky.c "${1:-gcc}" -g "${2:--O2}" -pthread
}

# number TEXT KEY: the number under KEY in the first line of ./out that holds TEXT.
number() {
	grep -F -- "$1" out | head -n 1 | sed -n "s/.*\"$2\":\([0-9]*\).*/\1/p"
}

open_of() {
	echo "$(number "$1" open) $(number "$1" open_weight)"
}

find_leaks() {
	run 0 vartap latency --key p --open --weight size \
		--from 'take%return p=$retval' --from 'take_zeroed%return p=$retval size=n*size' \
		--from 'resize%return p=$retval' --to 'give_back p=block' --to 'resize p=old' "$@"
}

leaks_are_right() {
	same "$(open_of '"caller":"leaks_tables"')" '2 4000'
	same "$(open_of '"caller":"leaks_names"')" '6 144'
	same "$(open_of '"caller":"innocent"') $(number innocent calls)" '0 0 60'
	same "$(open_of '"caller":"main"')" '0 0'
	lacks out '"unpaired":1'
	head -n 1 out | grep -q leaks_tables || fail "the heaviest leak is not first: $(cat out)"
}

ranks_leaks_by_weight() {
	set_up "$@"
	find_leaks --by caller --json -- ./leaky
	leaks_are_right
}

groups_leaks_by_stack() {
	set_up
	find_leaks --by stack --json -- ./leaky
	same "$(open_of '"stack":["take","leaks_names","handle","main"')" '5 120'
	same "$(open_of '"stack":["take","leaks_names","main"')" '1 24'
}

the_other_row_keeps_the_sum() {
	set_up
	find_leaks --by caller --top 1 -- ./leaky
	matches out '^function +open +weight +oldest +calls'
	matches out 'caller=leaks_tables +2 +4000 '
	matches out '\(other\) +6 +144 '
}

finds_leaks_in_a_recording() {
	set_up
	run 0 vartap record -g --probe 'take%return p=$retval size' \
		--probe 'take_zeroed%return p=$retval size=n*size' \
		--probe 'resize%return p=$retval size' --probe 'give_back p=block' \
		--probe 'resize p=old' ./leaky
	run 0 vartap latency -i perf.data --from '*__return' --to give_back --to resize --key p \
		--open --weight 'size * 1' --by caller --json
	leaks_are_right
}

times_work_that_changes_thread() {
	set_up
	run 0 vartap latency --from enqueue --to finish --key name --by name --open --json -- ./leaky
	[ "$(number '"first"' min_ns)" -ge 20000000 ] || fail "too short: $(cat out)"
	same "$(number '"second"' calls) $(number '"second"' open) $(number '"third"' open)" '1 0 1'
}

stat_counts_by_caller() {
	set_up "$@"
	run 0 vartap stat -o out --json --probe take --by caller -- ./leaky
	same "$(number '"innocent"' count) $(number '"leaks_names"' count)" '20 6'
	run 0 vartap stat -o out --json --probe 'take%return' --by stack -- ./leaky
	same "$(number '["take","leaks_names","handle","main"' count)" 5
}

# start_flood CALLS ARGUMENT...: the block is freed by the last of the calls.
start_flood() {
	mkfifo go
	exec 3<>go
	./leaky "$1" <go >progress &
	target=$!
	on_exit "kill -9 $target"
	shift
	wait_until test "/proc/$target/exe" -ef leaky
	"$VARTAP" "$@" -p "$target" >out 2>err &
	tracer=$!
	on_exit "kill -9 $tracer"
	wait_until grep -q tracing err
}

count_open_blocks() {
	calls=$1
	shift
	start_flood "$calls" latency --from 'take%return p=$retval' --to 'give_back p=block' --key p \
		--open --json "$@"
}

nothing_is_open() {
	same "$(number take open) $(number take unpaired)" '0 1'
	has err 'may have ended unseen'
}

a_lost_end_makes_no_leak() {
	set_up
	count_open_blocks 20000 -m 8 --max-rate 0
	freeze "$tracer"
	echo >&3
	wait_until grep -q 'done' progress
	thaw "$tracer"
	wait "$tracer"
	nothing_is_open
}

a_removed_probe_makes_no_leak() {
	set_up
	count_open_blocks 20000000 --max-rate 1000 -m 32M
	echo >&3
	wait "$tracer"
	has err 'removed probe give_back'
	nothing_is_open
}

a_recording_knows_of_the_removal() {
	set_up
	start_flood 20000000 record --probe 'take%return p=$retval' \
		--probe 'give_back p=block if block' --max-rate 1000
	echo >&3
	wait "$tracer"
	run 0 vartap latency -i perf.data --from take__return --to give_back --key p --open --json
	nothing_is_open
}

an_unreadable_key_makes_no_leak() {
	set_up
	run 0 vartap latency --from 'take%return p=$retval' --to 'give_back p=*(long *)8' --key p --open \
		--json -- ./leaky
	same "$(number take open)" 0
	has err 'give_back had a hit whose key could not be read'
}

tracepoints_pair_across_processes() {
	set_up
	need "$TRACEFS/events/signal/signal_deliver"
	run 0 vartap latency --from signal:signal_generate --to signal:signal_deliver --key sig --by sig \
		-- sh -c 'trap : USR1; (kill -USR1 $$); :'
	matches out ' sig=10 +1 +0 '
}

# in_pool FLAG ARGUMENT...
in_pool() {
	need_root
	fixture pool stats/pool.c gcc -O2 "$1"
	shift
	nm pool | grep -q 'release\.part\.' || fail "gcc has not split release"
	run 0 vartap latency --from 'acquire%return p=$retval' --key p --open --by caller --json "$@" \
		-- ./pool
}

# ends CALLER: its open, closed and unpaired spans.
ends() {
	for key in open calls unpaired; do number "\"caller\":\"$1\"" "$key"; done | xargs
}

a_split_function_ends_each_span_once() {
	in_pool "$1" --to "release $2" --to "recycle $2"
	same "$(ends leaks), $(ends acquire_marked), $(ends must_test)" '1 0 0, 0 5 0, 0 5 0'
	same "$(wc -l <out)" 4
}

an_end_that_is_not_named_makes_no_leak() {
	in_pool -g --to 'release p=block'
	same "$(ends leaks), $(ends goes_another_way)" '1 0 0, 0 0 5'
	has err 'a --to may be missing'
}

an_untestable_condition_makes_no_leak() {
	in_pool -g --to 'release p=block' --to 'recycle p=block if *(long *)8'
	same "$(ends leaks), $(ends goes_another_way)" '1 0 0, 0 0 5'
	has err 'recycle had a hit whose condition could not be tested'
}

a_wrapper_takes_over_the_span() {
	in_pool -g --from 'acquire_marked%return p=$retval' --to 'release p=block' --to 'recycle p=block'
	same "$(ends leaks), $(ends knows_it_is_there)" '1 0 0, 0 5 0'
	same "$(wc -l <out)" 4
}

refuses() {
	wanted=$1 status=$2
	shift 2
	set_up
	run "$status" vartap latency "$@" -- ./leaky
	has err "$wanted"
}

check ranks_leaks_by_weight gcc -O2
check ranks_leaks_by_weight clang -O0
check groups_leaks_by_stack
check the_other_row_keeps_the_sum
check finds_leaks_in_a_recording
check times_work_that_changes_thread
check tracepoints_pair_across_processes
check stat_counts_by_caller
check a_lost_end_makes_no_leak
check a_removed_probe_makes_no_leak
check an_unreadable_key_makes_no_leak
check a_split_function_ends_each_span_once -g p=block
check a_split_function_ends_each_span_once -g0 'p=$arg1 if $arg1'
check an_end_that_is_not_named_makes_no_leak
check an_untestable_condition_makes_no_leak
check a_wrapper_takes_over_the_span
check a_recording_knows_of_the_removal
check refuses '--key, in give_back' 1 --from take --to give_back --key size
check refuses '--weight needs --open' 2 --from take --to give_back --weight size
check refuses '--open needs --from' 2 take --open
check refuses 'did not watch' 2 --from take --to give_back --open -C 0
