#!/bin/sh
# --pause: what it reads, and that the program notices nothing. KILLS=300 makes a longer run.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

# An emulated or busy machine can take longer than the default for one read.
PAUSE='--pause --pause-limit 2000'
DEEP='first->next->next->next->next->next->next->next->next->next->value'

# paused COMMAND ARGUMENT...
paused() {
	paused_command=$1
	shift
	# shellcheck disable=SC2086
	run 0 vartap "$paused_command" $PAUSE "$@"
}

build_reach() {
	fixture reach pause/reach.c "${1:-gcc}" -g "${2:--O2}" -pthread -w ${3:+"$3"}
	need_root
}

build_steady() {
	fixture steady pause/steady.c gcc -g -O2 -pthread -static
	need_root
}

# in_both_threads LINE...: the hits of reach.c.
in_both_threads() {
	same "$(hits out)" "$(printf '%s\n' "$@" "$@")"
}

pauser_of() {
	cat /proc/[0-9]*/stat 2>/dev/null | sed -n "s/ (vt-pauser) . $1 .*//p"
}

# all_are_right COUNT: of the hits of 'step n x calls' in ./out.
all_are_right() {
	same "$(hits out | awk -F '[ =]' '$5 == $3 + 0.5 && (NF < 7 || $7 == $3)' | wc -l)" "$1"
}

floats_and_thread_locals() {
	build_reach "$@"
	paused trace 'mix x y depth if n != 1' 'mix%return x $retval if n == 1' \
		'halve%return $retval if $retval > 1.2' -- ./reach
	in_both_threads 'mix: x=0.5 y=2 depth=9' 'mix__return: x=1.5 $retval=4' \
		'mix: x=2.5 y=2 depth=13' 'halve__return: $retval=1.5'
}

errno_needs_no_debug_info() {
	fixture reach pause/reach.c "$1" -O2 -pthread -w ${2:+"$2"}
	need_root
	paused trace 'open_missing%return errno if $retval:s32 < 0' -- ./reach
	in_both_threads 'open_missing__return: errno=ENOENT' 'open_missing__return: errno=ENOTDIR'
}

# thread_locals_of_a_plugin COMPILER FLAG
thread_locals_of_a_plugin() {
	build_reach "$1"
	fixture plugin.so pause/plugin.c "$1" -g -O2 -shared -fPIC -w "$2"
	paused trace -x ./plugin.so 'counted total padding[1]:u8' -- ./reach ./plugin.so
	in_both_threads 'counted: total=100 padding[1]=0' 'counted: total=101 padding[1]=0' \
		'counted: total=103 padding[1]=2'
}

# rust_thread_locals FLAG
rust_thread_locals() {
	fixture locals pause/locals.rs rustc -g "$1"
	need_root
	paused trace 'locals::step TOTAL X' -- ./locals
	same "$(hits out | cut -d ' ' -f 2- | xargs)" 'TOTAL=7 X=1.5 TOTAL=8 X=3 TOTAL=10 X=6'
}

values_are_those_before_the_instruction() {
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	build_reach
	paused trace 'twice x if x > 2' 'serve served if n == 42' -- ./reach
	in_both_threads 'twice: x=2.25' 'serve: served=41'
}

# values_need_no_breakpoints COMPILER
values_need_no_breakpoints() {
	fixture overwrites pause/overwrites.c "$1" -g -O2
	need_root
	set --
	for line in 8 10 12 14 16 18; do
		set -- "$@" "at=overwrites.c:$line x"
	done
	run 0 vartap probe -x ./overwrites --pause --export plan "$@"
	paused trace --plan plan -- ./overwrites
	same "$(hits out | sed 's/.*=//' | xargs)" '1.5 3.5 7 5 2.5 5'
	paused trace -g 'overwrites.c:10 x' -- ./overwrites
	matches out '^ *grow .*overwrites.c:10 '
}

what_the_instruction_changed_is_never_shown() {
	build_reach
	paused trace 'twice x' -- ./reach
	same "$(hits out | grep -cE 'x=([012].25|<changed before the pause>)$')" 6
}

chains_and_memory_after_a_call() {
	build_reach "$@"
	paused trace "walk v=$DEEP if first->value == 200" \
		'make%return v=after((*out)->value) if n == 2' -- ./reach
	in_both_threads 'walk: v=209' 'make__return: v=20'
}

long_strings() {
	build_reach
	paused trace --strsize 1M 'query sql' -- ./reach
	same "$(hits out | awk '{ print length($0), substr($0, length($0) - 2) }' | sort -u)" \
		'300013 xa"
300013 xb"
300013 xc"'
	paused trace --strsize 1M 'query len(sql) if len(sql) > 200000' -- ./reach
	same "$(hits out | sort -u)" 'query: len(sql)=300000'
}

without_the_flag_it_is_named() {
	build_reach
	for value in x depth errno; do
		run 1 vartap trace "mix $value" -- ./reach
		has err --pause
	done
	run 1 vartap trace "walk $DEEP" -- ./reach
	has err --pause
	run 2 vartap trace --strsize 1M 'query sql' -- ./reach
	has err --pause
	run 0 vartap trace --json 'mix $params' -- ./reach
	has err --pause
}

recordings_plans_and_summaries() {
	build_reach
	run 0 vartap probe -x ./reach --pause --export plan 'mix%return x depth $retval if n == 2'
	run 2 vartap trace --plan plan -- ./reach
	has err --pause
	paused record --plan plan -o data -- ./reach
	run 0 vartap script -i data
	same "$(grep -c 'x=2.5.* depth=13 .*=7' out)" 2
	paused latency --json --by x mix -- ./reach
	has out '"x":1.5'
	paused stat --json --probe 'mix x' -- ./reach
	has err '"max":2.5'
}

# A thread that stops has left the CPU of its own accord.
only_hits_that_need_it_pause() {
	fixture busy pause/busy.c gcc -g -O2
	need_root
	paused trace 'step n' -o /dev/null -- ./busy 3000
	same "$(cut -d ' ' -f 3 out)" untraced
	for spec in 'step x if n == 7' 'step%return $retval if n == 7'; do
		paused trace "$spec" -o hits -- ./busy 3000
		has_lines 1 hits
	done
	paused trace 'step x if n == 7' -o hits -- ./busy 3000
	[ "$(cut -d ' ' -f 2 out)" -lt 300 ] || fail "it was stopped too often: $(cat out)"
	paused trace 'step x' -o hits -- ./busy 3000
	[ "$(cut -d ' ' -f 2 out)" -ge 3000 ] || fail "the count cannot see a stop: $(cat out)"
}

# is_rarely_stopped SPEC LINE...
is_rarely_stopped() {
	paused trace --max-rate 0 -o found "$1" -- ./requests
	[ "$(cat out)" -lt 300 ] || fail "it was stopped $(cat out) times for $1"
	shift
	same "$(hits found | sed 's/^[^ ]* //')" "$(printf '%s\n' "$@")"
}

conditions_spare_pauses_where_pointers_are_followed() {
	fixture requests pause/requests.c gcc -g -O2
	need_root
	is_rarely_stopped 'serve load request->id if n == 7' 'load=7.5 request->id=8'
	is_rarely_stopped 'serve load if request->id == 7' 'load=6.5'
	has err '1 hit, 0 lost, 30 dropped'
	is_rarely_stopped 'serve load *latest->flags if request->id == 7 || n == 200' \
		'load=6.5 *latest->flags=0' 'load=200.5 *latest->flags=0'
	is_rarely_stopped 'serve%return load if request->id == 7' 'load=6.5'
}

# the_program_notices_nothing HABIT...
the_program_notices_nothing() {
	build_steady
	paused trace -o out.hits 'step n x calls' -- ./steady brief "$@"
	read -r n_calls _ <out
	mv out.hits out
	all_are_right "$n_calls"
}

# sleeps CALL DISTURBANCE RESULT ERROR: sets $took, in milliseconds.
sleeps() {
	fixture sleeper pause/sleeper.c gcc -g -O2 -static
	need_root
	paused trace -o out.hits 'step n x' -- ./sleeper "$1" "$2"
	read -r result error took <out
	same "$result $error" "$3 $4"
	mv out.hits out
	all_are_right 3
}

a_wait_is_resumed() {
	sleeps event child 1 -
	sleeps patient handled -1 EINTR
}

# a_wait_times_out CALL RESULT ERROR
a_wait_times_out() {
	for disturbance in late stream; do
		sleeps "$1" $disturbance "$2" "$3"
		[ "$took" -ge 195 ] || fail "200 ms were over after $took"
	done
}

# a_transfer_stays_whole CALL
a_transfer_stays_whole() {
	sleeps "$1" child 1048576 -
	sleeps "$1" resize 1048576 -
}

# The thread is spared, and two hits do not pause, but no value that is shown lacks anything.
only_a_missing_value_is_warned_of() {
	fixture sleeper pause/sleeper.c gcc -g -O2 -static
	need_root
	paused trace -o hits 'step%return x if n == 1' -- ./sleeper write child
	has hits x=1.5
	same "$(grep -c 'not paused' err)" 0
}

# a_fill_stays_whole SOURCE
a_fill_stays_whole() {
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	fixture filler pause/filler.c gcc -g -O2 -static
	need_root
	paused trace -o hits 'step x' -- ./filler "$1"
	same "$(cat out) $(grep -c 'x=0.5' hits)" '0 1'
}

a_child_that_starts_with_signals_blocked() {
	fixture prefork pause/prefork.c gcc -g -O2 -static
	need_root
	paused trace 'step n x' -- ./prefork
	all_are_right 10
}

build_starter() {
	fixture starter pause/starter.c gcc -g -O2
	need_root
}

# Each call that is followed stops the helper twice.
other_programs_start_unhindered() {
	build_starter
	fixture plugin.so pause/plugin.c gcc -g -O2 -shared -fPIC -w
	cp starter helper
	paused trace 'step x' -- ./starter 1 ./starter
	[ "$(cat out)" -ge 200 ] || fail "the count cannot see a stop: $(cat out)"
	paused trace 'step x' -- ./starter 1 ./helper
	[ "$(cat out)" -lt 50 ] || fail "it was stopped $(cat out) times"
	paused trace -x ./plugin.so 'counted total' -- ./starter 1 ./helper
	[ "$(cat out)" -lt 50 ] || fail "it was stopped $(cat out) times for a library"
}

the_guard_counts_the_stops_of_new_programs() {
	build_starter
	start_gated ./starter again
	start_trace --pause -p "$target" 'step x'
	touch go
	wait "$tracer"
	has err 'in each new process'
	has err 'no probe is left'
}

a_running_program() {
	build_steady
	start_gated ./steady gated brief threads children >said
	# shellcheck disable=SC2086
	start_trace $PAUSE --max-rate 0 -p "$target" 'step n x calls'
	touch go
	wait "$target"
	wait "$tracer"
	all_are_right "$(cut -d ' ' -f 1 said)"
}

go_programs() {
	fixture floats pause/floats.go go
	need_root
	paused trace 'main.step n x' -- ./floats
	all_are_right 1000
	paused trace 'main.step%return n $retval' -- ./floats
	same "$(hits out | awk -F '[ =]' '$5 == 3 * $3 + 1.5' | wc -l)" 1000
}

# with_no_harmless_signal HABIT
with_no_harmless_signal() {
	build_steady
	paused trace -o hits 'step n x' -- ./steady brief "$1"
	has err 'blocks or handles each signal'
	same "$(grep -c 'n=[0-9]* x=<not paused>' hits)" 25
}

# no_signal_is_left_pending COMPILER FLAG: a breakpoint is set in the C library, so that is a copy.
no_signal_is_left_pending() {
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	fixture pending pause/pending.c "$1" -g -O2 "$2"
	need_root
	cp "$(gcc -print-file-name=libc.so.6)" .
	for place in '' handler; do
		paused trace -o hits 'step n x' -- ./pending $place
		same "$(cat out) $(grep -c 'n=0 x=0.5' hits) $(grep -c 'x=<not paused>' hits)" '0 5 5'
	done
}

reads_end_at_the_limit() {
	build_reach
	run 0 vartap trace --pause --pause-limit 0.000001 'mix x' "walk v=$DEEP" -- ./reach
	# The second thread does not wait longer for its events either.
	hits out | head -n 6 >first
	same "$(grep -c 'v=<out of time>' first) $(grep -c 'x=[012].5' first)" '3 3'
}

without_ptrace() {
	build_steady
	export VARTAP_DISABLE=ptrace
	paused trace -o hits 'step n x' -- ./steady brief
	has err 'forbids ptrace'
	same "$(grep -c 'n=[0-9]* x=<not paused>' hits)" 25
	vartap doctor >out || true
	matches out 'pause.*forbids ptrace'
}

under_a_debugger() {
	need strace
	build_steady
	start_gated strace -o /dev/null -e trace=none sh -c 'echo $$ >pid; exec ./steady gated brief'
	start_trace --pause -p "$(cat pid)" 'step n x'
	touch go
	wait "$target"
	wait "$tracer"
	has err 'a debugger is attached'
	same "$(grep -c 'x=<not paused>' out)" 25
}

the_guard_counts_pauses() {
	fixture busy pause/busy.c gcc -g -O2
	need_root
	spawn ./busy 1000000000000
	run 0 vartap trace --pause -p "$spawned" -o /dev/null 'step x'
	has err 'no probe is left'
}

has_more_hits() {
	[ "$(grep -c 'x=[0-9]' out)" -gt "$1" ]
}

a_stopped_pauser_holds_nobody() {
	build_steady
	spawn ./steady >said
	target=$spawned
	start_trace --pause --max-rate 0 -p "$target" 'step n x'
	wait_until has_more_hits 0
	kill -STOP "$(pauser_of "$tracer")"
	wait_until has_more_hits $(($(wc -l <out) + 200))
	touch stop
	wait "$target"
}

a_stuck_pauser_is_replaced() {
	build_steady
	fixture freeze pause/freeze.c gcc -O2
	spawn ./steady >said
	target=$spawned
	start_trace --pause --pause-limit 100 --max-rate 0 -p "$target" 'step n x'
	wait_until has_more_hits 0
	./freeze "$(sed -n 's/^TracerPid:.//p' "/proc/$target/status")"
	wait_until has_more_hits $(($(wc -l <out) + 20))
	has err 'has been replaced'
	touch stop
	wait "$target"
	wait "$tracer"
}

# Growing a shared table of files would block the pauser for longer than a pause may last.
the_pauser_has_room_for_many_threads() {
	build_starter
	start_gated ./starter again
	start_trace --pause -p "$target" 'step x'
	room=$(sed -n 's/^FDSize:.//p' "/proc/$(pauser_of "$tracer")/status")
	[ "$room" -ge 1024 ] || fail "it has room for $room files"
}

is_untraced() {
	! cat "/proc/$1/task/"*/status | grep -qE '^(TracerPid:.[^0]|State:.[tT])'
}

# The kernel lets the threads go only after the dying pauser's own closes, which can take long.
a_killed_pauser_leaves_its_events_to_another() {
	build_steady
	spawn ./steady >said
	target=$spawned
	start_trace --pause --pause-limit 2000 --max-rate 0 -p "$target" 'step n x'
	pauser=$(pauser_of "$tracer")
	keeper=$(cat /proc/[0-9]*/stat 2>/dev/null | sed -n "s/ (vt-keeper) . $pauser .*//p")
	ls -l "/proc/$keeper/fd/" >files
	has files perf_event
	kill -STOP "$keeper"
	wait_until has_more_hits $(($(wc -l <out) + 20))
	kill -9 "$pauser"
	wait_until is_untraced "$target"
	wait_until has_ended "$keeper"
	touch stop
	wait "$target"
	wait "$tracer"
	has_no_probes "$tracer"
}

# The worker is in a pause most of the time, and the main thread sends it signals.
killed_at_any_moment() {
	build_steady
	spawn ./steady hot threads signals waits handles >said 2>harm
	target=$spawned
	for round in $(seq "${KILLS:-24}"); do
		: >err
		start_trace --pause --max-rate 0 -p "$target" 'step n x calls'
		sleep "0.0$((round % 4))$((round % 7))"
		pauser=$(pauser_of "$tracer")
		supervisor=$(supervisor_of "$tracer")
		case $((round % 3)) in
		0) kill -9 "$tracer" ;;
		1) kill -9 "$pauser" "$tracer" ;;
		2) kill -9 "$pauser" && kill "$tracer" ;;
		esac
		wait "$tracer" || true
		wait_until is_untraced "$target"
		wait_until has_ended "$supervisor"
		has_no_probes "$tracer" || fail "probes were left in round $round"
		has_ended "$target" && fail "it died in round $round: $(cat harm)"
	done
	touch stop
	wait "$target" || fail "$(cat harm)"
}

check floats_and_thread_locals gcc -O2
check floats_and_thread_locals gcc -O0 -static
check floats_and_thread_locals clang -O2
check floats_and_thread_locals musl-gcc -O2
check errno_needs_no_debug_info gcc
check errno_needs_no_debug_info gcc -static
check errno_needs_no_debug_info musl-gcc
for model in global-dynamic initial-exec; do
	check thread_locals_of_a_plugin gcc -ftls-model=$model
done
check thread_locals_of_a_plugin musl-gcc -ftls-model=global-dynamic
[ "$(uname -m)" != x86_64 ] || check thread_locals_of_a_plugin gcc -mtls-dialect=gnu2
check rust_thread_locals -O
check rust_thread_locals -Copt-level=0
check values_are_those_before_the_instruction
check values_need_no_breakpoints gcc
check values_need_no_breakpoints clang
check what_the_instruction_changed_is_never_shown
check chains_and_memory_after_a_call gcc -O2
check chains_and_memory_after_a_call clang -O0
check long_strings
check without_the_flag_it_is_named
check recordings_plans_and_summaries
check only_hits_that_need_it_pause
check conditions_spare_pauses_where_pointers_are_followed
check the_program_notices_nothing threads signals children
check the_program_notices_nothing threads blocks handles
check the_program_notices_nothing waits ignores
check a_wait_is_resumed
check a_wait_times_out epoll 0 -
check a_wait_times_out sigtimedwait -1 EAGAIN
check a_wait_times_out recv -1 EAGAIN
for call in write sendfile waitall; do
	check a_transfer_stays_whole $call
done
check only_a_missing_value_is_warned_of
for source in getrandom /dev/urandom /dev/zero; do
	check a_fill_stays_whole $source
done
check a_child_that_starts_with_signals_blocked
check other_programs_start_unhindered
check a_running_program
check go_programs
check with_no_harmless_signal blocks
check with_no_harmless_signal handles
check no_signal_is_left_pending gcc -Wl,-rpath,.
check no_signal_is_left_pending musl-gcc -static
check reads_end_at_the_limit
check without_ptrace
check under_a_debugger
check the_guard_counts_pauses
check the_guard_counts_the_stops_of_new_programs
check a_stopped_pauser_holds_nobody
check a_stuck_pauser_is_replaced
check the_pauser_has_room_for_many_threads
check a_killed_pauser_leaves_its_events_to_another
check killed_at_any_moment
