#!/bin/sh
# The supervisor and the guard: whatever happens to vartap, the breakpoints leave the program.
# How soon they do is for tests/bench.
# shellcheck disable=SC2016 # specs have dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

start_mill() {
	need_root
	fixture mill guard/mill.c gcc -g -O2
	start_gated ./mill "$@"
}

# Whether the target's code differs from its file.
is_armed() {
	# shellcheck disable=SC2046 # the start, the end and the offset
	set -- $(awk '$2 == "r-xp" && /mill$/ { sub("-", " ", $1); print $1, $3 }' "/proc/$target/maps")
	dd if="/proc/$target/mem" bs=4096 skip=$((0x$1 / 4096)) count=$(((0x$2 - 0x$1) / 4096)) \
		of=code 2>/dev/null
	! dd if=mill bs=4096 skip=$((0x$3 / 4096)) count=$(((0x$2 - 0x$1) / 4096)) 2>/dev/null |
		cmp -s - code
}

is_clean() {
	! is_armed
}

lines_beyond() {
	[ "$(grep -c "$1" out)" -gt "$2" ]
}

more_of() {
	wait_until lines_beyond "$1" $(($(grep -c "$1" out) + 20))
}

# start_blocked ARGUMENT...: a trace whose output nobody reads.
start_blocked() {
	mkfifo pipe
	exec 8<>pipe
	dd if=/dev/zero of=pipe bs=4096 count=16 2>/dev/null
	spawn "$VARTAP" trace -p "$target" "$@" >pipe 2>err
	tracer=$spawned
	wait_until grep -q tracing err
}

the_deadline_holds_while_output_is_blocked() {
	start_mill slow
	start_blocked --duration 300ms 'pulse round'
	wait_until is_clean
	has_ended "$tracer" && fail "vartap was not blocked"
	spawn cat pipe >/dev/null
	wait "$tracer"
}

# On a busy host the verdict can come before the first output, and then vartap keeps pulse armed.
has_lost_grind() {
	is_clean || grep -q 'removed probe grind' err
}

the_guard_acts_while_output_is_blocked() {
	start_mill flat
	start_blocked 'grind round' 'pulse round'
	wait_until has_lost_grind
	spawn cat pipe >out
	wait_until grep -q 'removed probe grind' err
	more_of 'pulse: round'
	lacks err 'removed probe pulse'
}

a_stopped_vartap_has_no_probes() {
	start_mill slow
	start_trace -p "$target" 'pulse%return round $retval'
	more_of pulse
	is_armed
	kill -STOP "$tracer"
	wait_until is_clean
	kill -CONT "$tracer"
	wait_until grep -q 'was off for .* while vartap was stopped' err
	more_of pulse
	touch stop
	wait "$tracer"
	same "$(grep -av 'round=\([0-9]*\) .*=\1 \|entry not seen' out)" ''
}

counts_go_on_after_a_stop() {
	start_mill slow
	spawn "$VARTAP" stat -p "$target" --probe pulse -x, -I 20 -o out 2>err
	wait_until grep -qs '^ *[0-9.]*,[1-9]' out
	kill -STOP "$spawned"
	wait_until is_clean
	kill -CONT "$spawned"
	wait_until is_armed
	more_of '^ *[0-9.]*,[1-9]'
	touch stop
	wait "$spawned"
	same "$(awk -F, '$2 > 100000' out)" ''
}

a_command_that_stops_too_keeps_its_probes() {
	need_root
	fixture mill guard/mill.c gcc -g -O2
	spawn "$VARTAP" trace -x ./mill 'pulse round' -- sh -c 'echo $$ >pid; exec ./mill slow' >out 2>err
	tracer=$spawned
	wait_until grep -q pulse out
	target=$(cat pid)
	kill -STOP "$target" "$tracer"
	sleep 0.3
	is_armed
	kill -CONT "$tracer" "$target"
	more_of pulse
	touch stop
	wait "$tracer"
	lacks err ' off '
}

# killed SIGNAL PREFIX: of the process, or with - of its whole group.
killed() {
	start_mill slow
	spawn setsid "$VARTAP" trace -p "$target" 'cog_*' pulse >out 2>err
	tracer=$spawned
	wait_until is_armed
	kill "-$1" "$2$tracer"
	wait_until is_clean
	wait_until has_no_probes "$tracer"
	touch stop
	wait "$target"
}

# So `pkill -9 -f vartap` leaves it to clean up.
the_supervisor_is_not_listed_as_vartap() {
	start_mill slow
	start_trace -p "$target" pulse
	same "$(tr -d '\0' <"/proc/$(supervisor_of "$tracer")/cmdline")" vt-supervisor
	touch stop
	wait "$tracer"
}

a_killed_supervisor_ends_the_run() {
	start_mill slow
	start_trace -p "$target" pulse
	kill -9 "$(supervisor_of "$tracer")"
	wait "$tracer" && fail "the run went on"
	has err 'the supervisor was killed'
	is_clean
	vartap clean >/dev/null
	wait_until has_no_probes "$tracer"
}

a_killed_add_leaves_nothing() {
	need_root
	fixture mill guard/mill.c gcc -g -O2
	cp mill "mill$$"
	group=probe_mill$$
	on_exit "'$VARTAP' probe -q -d '$group:*'"
	spawn "$VARTAP" probe -q -x "./mill$$" --max-probes 3000 -a 'cog_10[0-3]*'
	until kernel_probes | grep -q "^p:$group/"; do
		! has_ended "$spawned" || fail "nothing was added"
	done
	supervisor=$(supervisor_of "$spawned")
	kill -9 "$spawned" || true
	[ -z "$supervisor" ] || wait_until has_ended "$supervisor"
	n=$(kernel_probes | grep -c "^p:$group/" || true)
	[ "$n" = 0 ] || same "$n" 400
	same "$(find /run/vartap -name "$group*" 2>/dev/null | wc -l)" "$n"
}

a_debugger_finds_no_breakpoint() {
	need gdb
	start_mill slow
	start_trace -p "$target" 'pulse round'
	more_of pulse
	spawn gdb -q -batch -nx -p "$target" -ex 'shell until [ -e leave ]; do sleep 0.02; done' >said 2>&1
	wait_until is_clean
	wait_until grep -q "a debugger has attached to process $target" err
	touch leave
	wait "$spawned"
	more_of pulse
	touch stop
	wait "$target"
}

# gdb attaches under another name, and runs these commands once the file `proceed` exists.
start_debugger() {
	ln -s "$(command -v gdb)" inspect
	spawn ./inspect -q -batch -nx -p "$target" -ex 'shell touch attached' \
		-ex 'shell until [ -e proceed ]; do sleep 0.02; done' "$@" >said 2>&1
	debugger=$spawned
	wait_until test -e attached
}

# The last close may erase a breakpoint that is already set, so gdb stops at a second one, in
# the target's sleep, and sets both anew each time.
a_debuggers_breakpoint_stops_the_program() {
	need gdb
	start_mill slow
	case $1 in
	running) start_trace -p "$target" --exact-site 'pulse round' ;;
	stopped) start_trace -p "$target" --exact-site 'pulse round' && kill -STOP "$tracer" ;;
	ended) start_blocked --duration 300ms --exact-site 'pulse round' ;;
	esac
	[ "$1" = running ] || wait_until is_clean
	printf '%s\n' 'break *pulse' 'break clock_nanosleep' continue 'while $pc != &pulse' \
		continue end >commands
	start_debugger -x commands
	wait_until is_clean
	touch proceed
	wait_until grep -q '^Breakpoint 1, .*pulse' said
	wait "$debugger"
	kill -9 "$tracer"
	touch stop
	wait "$target"
}

# gdb would save the probe's trap, and put it back after the run.
a_debugger_that_came_first_finds_no_breakpoint() {
	need gdb
	start_mill slow
	start_debugger
	start_trace -p "$target" 'pulse round'
	wait_until grep -q "a debugger has attached to process $target" err
	wait_until is_clean
	touch proceed
	wait "$debugger"
	more_of pulse
	touch stop
	wait "$target"
}

# 4,000 bare traps a second cost under 4%. The condition drops every hit.
faults_of_fetches_count() {
	start_mill nulls
	run 0 vartap trace -p "$target" --duration 20s 'label *labels if labels == 1'
	has err 'removed probe label'
}

breakpoints_at_each_exec_count() {
	start_mill spawn
	start_trace -p "$target" 'cog_*'
	wait_until grep -q 'removed probes cog_.* each new process' err
	touch stop
	wait "$tracer"
}

# One by one, each would take a stall of its own.
probes_that_share_a_busy_exit_go_together() {
	start_mill orders
	start_trace -p "$target" 'order_*%return' 'pulse round'
	wait_until grep -q 'removed probe' err
	matches err 'removed probes order_.* and 1 more: [0-9]* hits a second at an exit that several'
	more_of 'pulse: round'
	touch stop
	wait "$tracer"
	same "$(grep -c removed err)" 1
}

a_busy_glob_is_given_up_in_a_few_lines() {
	start_mill wide
	start_trace -o /dev/null -p "$target" 'cog_*'
	wait_until grep -q 'never armed\|no probe is left' err
	touch stop
	wait "$tracer"
	matches err 'removed probes cog_[0-9]*, .* and [0-9]* more'
	[ "$(wc -l <err)" -le 12 ] || fail "$(cat err)"
}

an_idle_glob_is_armed_in_full() {
	start_mill slow
	start_trace -p "$target" pulse 'cog_*'
	more_of pulse
	touch stop
	wait "$tracer"
	lacks err Warning
}

# The command reads the 2,560 functions, each of 16 bytes.
a_command_starts_after_the_last_stage() {
	start_mill slow
	base=$(awk -F- '/mill$/ { print $1; exit }' "/proc/$target/maps")
	offset=$(nm mill | sed -n 's/ [tT] cog_10000$//p')
	set -- dd if="/proc/$target/mem" bs=40960 skip=$((0x$base + 0x$offset)) count=1 \
		iflag=skip_bytes status=none
	"$@" >unprobed
	run 0 vartap trace -p "$target" --exact-site -o hits 'cog_*' -- "$@"
	n_armed=$(cmp -l out unprobed | awk '$1 % 16 == 1' | wc -l)
	[ "$n_armed" = 2560 ] || has err 'some probes wait until the guard allows them'
}

# lasting WHO: one that vartap added, or that another tool did.
lasting_probes_are_guarded() {
	start_mill flat
	on_exit "'$VARTAP' probe -q -d 'mill_$$:*'"
	if [ "$1" = vartap ]; then
		vartap probe -q -x ./mill -a "mill_$$:grind_$$=grind round"
	else
		vartap probe -x ./mill -D "mill_$$:grind_$$=grind round" >>$TRACEFS/uprobe_events
	fi
	run 0 vartap trace -o /dev/null -p "$target" --duration 20s -e "mill_$$:grind_$$"
	has err "removed probe grind_$$"
	is_clean
	kernel_probes | grep -q "^p:mill_$$/"
}

many_children_are_armed_at_once() {
	start_mill family 300
	start_trace -p "$target" --max-rate 0 pulse
	has err 'set in every process'
	touch go
	wait "$tracer"
	has err ' 3000 hits, 0 lost'
}

an_outsider_is_never_made_to_trap() {
	start_mill family 300
	family=$target
	rm waiting
	start_gated ./mill slow
	start_trace -p "$family" --max-rate 0 pulse
	lacks err 'set in every process'
	! grep -q '^vartap: on this kernel' err || skip "this kernel arms every process anyway"
	is_clean
	touch go
	wait "$tracer"
}

# a_later_outsider_is_spared SPEC
a_later_outsider_is_spared() {
	need_root
	fixture mill guard/mill.c gcc -g -O2
	spawn "$VARTAP" trace pulse "$1" -- ./mill family 300 >out 2>err
	tracer=$spawned
	wait_until grep -q 'set in every process\|on this kernel' err
	! grep -q '^vartap: on this kernel' err || skip "this kernel arms every process anyway"
	wait_until test -e waiting
	rm waiting
	start_gated ./mill flat
	wait_until grep -q 'slowing another process' err
	is_clean
	touch go
	wait "$tracer"
	has err ' 3000 hits, 0 lost'
}

# With enough tasks that a descriptor for each on each CPU would pass the bound.
a_large_family_needs_few_descriptors() {
	need_root
	fixture throng guard/throng.c gcc -g -O2 -pthread
	start_gated ./throng $((3300 / $(getconf _NPROCESSORS_CONF) + 1))
	family=$target
	rm waiting
	start_gated ./throng 1
	start_trace -p "$family" --max-rate 0 'greet *count' 'wave name'
	has err 'watches each CPU'
	set -- "/proc/$tracer/fd/"*
	[ $# -lt 16100 ] || fail "$# descriptors"
	touch go
	wait "$tracer"
	has err ' 300 hits, 0 lost'
	[ "$(grep -c 'count=7' out)" = 200 ] || fail "$(head out)"
}

many_named_threads_need_few_descriptors() {
	need_root
	fixture throng guard/throng.c gcc -g -O2 -pthread
	start_gated ./throng $((3300 / $(getconf _NPROCESSORS_CONF) + 1))
	threads=$(cd "/proc/$target/task" && echo * | tr ' ' ,)
	start_trace -t "$threads" --max-rate 0 'greet *count' 'wave name' 'leave'
	has err 'watches each CPU'
	set -- "/proc/$tracer/fd/"*
	[ $# -lt 16100 ] || fail "$# descriptors"
	touch go
	wait "$tracer"
	# The new thread and the child were not named.
	has err ' 1 hit, 0 lost'
	has out leave
}

# Counters have to stay with each thread.
too_many_descriptors_are_refused() {
	need_root
	fixture throng guard/throng.c gcc -g -O2 -pthread
	start_gated ./throng $((3400 / $(getconf _NPROCESSORS_CONF) + 1))
	# shellcheck disable=SC3045 # dash and busybox have it
	ulimit -Sn 1024
	run 1 vartap latency -p "$target" --counters task-clock,page-faults,minor-faults,cpu-clock greet
	has err "name fewer threads with -t, or allow that many with 'ulimit -n "
}

a_condition_fetches_what_settles_it() {
	need_root
	fixture throng guard/throng.c gcc -g -O2 -pthread
	touch go
	for row in '1 50 name == "ann"' '2 100 name != "annabel"' '1 50 name ~ "annab*"' \
		'33 50 name ~ "*name"' '33 100 name == "ann" || len(name) > 20'; do
		words=${row%% *} row=${row#* }
		run 0 "$VARTAP" trace -v "wave 1 if ${row#* }" -- ./throng
		has err " ${row%% *} hits, 0 lost"
		lacks err dropped
		grep -qF "x64[$words]" err || [ "$(grep -o '(%[a-z0-9]*)' err | wc -l)" = "$words" ] ||
			fail "$row: $(cat err)"
	done
}

# The first CPU that this shell may use.
one_cpu() {
	taskset -cp $$ | sed 's/.*: //; s/[-,].*//'
}

close_a_probe_until() {
	"$VARTAP" trace -x ./other pulse -- ./other exit 2>/dev/null
	grep -q "$1" err
}

forks_stop_copying_probes_beside_other_tracers() {
	start_mill forks
	cp mill other
	start_trace -v -p "$target" 'pulse round'
	[ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ] || skip "not the host's pid namespace"
	wait_until close_a_probe_until 'holding up'
	more_of pulse
	# A later outsider's hits are left out.
	mkdir outside
	(cd outside && touch stop && ../mill slow)
	more_of pulse
	touch stop
	wait "$tracer"
	same "$(awk -F= 'NR > 1 && $2 != last + 1; { last = $2 }' out)" ''
}

close_probes() {
	until close_a_probe_until 'removed probe'; do :; done
}

# A count cannot move to each CPU, where it would take in other processes.
waits_in_fork_count() {
	start_mill forks
	cp mill other
	spawn "$VARTAP" stat -p "$target" --probe grind >out 2>err
	counter=$spawned
	spawn close_probes
	wait_until close_a_probe_until 'removed probe grind: setting it in each new process'
	wait "$counter" "$spawned"
}

close_probes_until_stop() {
	until [ -e stop ]; do
		"$VARTAP" trace -x ./other pulse -- ./other exit 2>/dev/null
	done
}

# An outsider that runs the same file keeps the probes from moving to each CPU.
waits_in_fork_count_while_output_is_blocked() {
	start_mill forks
	cp mill other
	rm waiting
	spawn ./mill slow
	wait_until test -e waiting
	start_blocked 'pulse round'
	closers=
	for _ in 1 2 3; do
		spawn close_probes_until_stop
		closers="$closers $spawned"
	done
	wait_until is_clean
	spawn cat pipe >out
	wait_until grep -q 'too far behind\|removed probe' err
	touch stop
	# shellcheck disable=SC2086 # a list
	wait $closers
}

an_event_with_a_deleted_ones_id_starts_afresh() {
	need_root
	run 0 "$TOOLS/reused_id"
	same "$(cat out)" kept
}

# Side by side on one CPU, so that vartap's reading counts in full.
the_readers_work_counts() {
	start_mill "$1"
	taskset -cp "$(one_cpu)" "$target" >/dev/null
	renice -n -10 -p "$target" >/dev/null
	spawn taskset -c "$(one_cpu)" "$VARTAP" trace -g -p "$target" pulse >/dev/null 2>err
	wait_until grep -q "removed probe pulse: .*$2" err
	wait "$spawned"
}

check waits_in_fork_count
check waits_in_fork_count_while_output_is_blocked
check an_event_with_a_deleted_ones_id_starts_afresh
check forks_stop_copying_probes_beside_other_tracers
check the_readers_work_counts deep 'hits a second'
check the_readers_work_counts names 'thread names and mappings'
check a_later_outsider_is_spared 'grind round'
check a_later_outsider_is_spared 'grind round if round < 0'
check a_large_family_needs_few_descriptors
check many_named_threads_need_few_descriptors
check too_many_descriptors_are_refused
check a_condition_fetches_what_settles_it
check the_deadline_holds_while_output_is_blocked
check the_guard_acts_while_output_is_blocked
check a_stopped_vartap_has_no_probes
check counts_go_on_after_a_stop
check a_command_that_stops_too_keeps_its_probes
check killed KILL ''
check killed KILL -
check killed HUP ''
check the_supervisor_is_not_listed_as_vartap
check a_killed_supervisor_ends_the_run
check a_killed_add_leaves_nothing
check a_debugger_finds_no_breakpoint
check a_debuggers_breakpoint_stops_the_program running
check a_debuggers_breakpoint_stops_the_program stopped
check a_debuggers_breakpoint_stops_the_program ended
check a_debugger_that_came_first_finds_no_breakpoint
check faults_of_fetches_count
check breakpoints_at_each_exec_count
check probes_that_share_a_busy_exit_go_together
check a_busy_glob_is_given_up_in_a_few_lines
check an_idle_glob_is_armed_in_full
check a_command_starts_after_the_last_stage
check lasting_probes_are_guarded vartap
check lasting_probes_are_guarded another
check many_children_are_armed_at_once
check an_outsider_is_never_made_to_trap
