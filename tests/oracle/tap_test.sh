#!/bin/sh
# The kernel layer against the real kernel, on programs that know how many hits they make.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

DRIVE=${TAP_DRIVE:-$TOOLS/tap_drive}

prepare() {
	need_root
	fixture work perf/workload.c gcc -O2 -pthread -D_GNU_SOURCE
	offsets=$(./work offsets 0)
	file=$PWD/work offset=${offsets% *}
}

need_setpriv() {
	setpriv --reuid 0 true || skip "needs the setpriv of util-linux"
}

drive() {
	run 0 "$DRIVE" --file "$file" --offset "$offset" "$@"
}

drive_fails() {
	run 1 "$DRIVE" --file "$file" --offset "$offset" "$@"
	nothing_left
}

# Sets $driver, and returns once the probe is armed.
drive_in_background() {
	"$DRIVE" --file "$file" --offset "$offset" "$@" >out 2>err &
	driver=$!
	on_exit "kill -9 $driver"
	wait_until test -e go
}

# Sets $program, and returns once it waits at its gate.
start_gated() {
	spawn ./work gated "$@" >printed
	program=$spawned
	wait_until test -e waiting
}

value() {
	sed -n "s/^$1 //p" out
}

# reports KEY VALUE...
reports() {
	while [ $# != 0 ]; do
		same "$1 $(value "$1")" "$1 $2"
		shift 2
	done
}

# between KEY LEAST MOST
between() {
	[ "$(value "$1")" -ge "$2" ] || fail "$1 $(value "$1") is under $2"
	[ "$(value "$1")" -le "$3" ] || fail "$1 $(value "$1") is over $3"
}

whole() {
	reports hits "$1" count "$1" skipped 0 repeated 0 lost 0 exact 1
}

probe_is_there() {
	[ -n "$(value group)" ] && [ -d "$TRACEFS/events/$(value group)" ]
}

nothing_left() {
	[ -n "$(value group)" ] && ! probe_is_there
}

# launched MODE COUNT HITS [DISABLED_FEATURE]
launched() {
	prepare
	export VARTAP_DISABLE="${4:-}"
	drive -- ./work "$1" "$2"
	whole "$3"
	reports status 0 mappings 1 census_threads 0
	lacks err Warning
	[ $# = 3 ] || has err 'other processes that run the probed code will trap too'
	drive --count -- ./work "$1" "$2"
	reports count "$3" hits 0
	nothing_left
}

fallback_spares_unsafe_probes() {
	prepare
	export VARTAP_DISABLE=inherit-read
	drive --target-only -- ./work threads 10
	has err 'Warning: on this kernel, hits of first may go missing'
	lacks err 'will trap too'
}

# attached MODE HITS THREADS_AT_START [FLAG...], with 100 hits from each thread
attached() {
	prepare
	start_gated "$1" 100
	hits=$2 threads=$3
	shift 3
	drive --pid "$program" "$@"
	whole "$hits"
	reports target_exited 1 census_threads "$threads"
}

attached_after_main_exited() {
	prepare
	start_gated main-exits 100
	wait_until has_ended "$program"
	drive --pid "$program"
	whole 200
	reports mappings 1
}

no_inherit_on_an_old_kernel() {
	export VARTAP_DISABLE=inherit-thread
	attached mixed 200 2 --no-inherit
}

one_thread_only() {
	prepare
	start_gated threads 100
	drive --tid "$program"
	whole 100
}

threads_born_during_attach_count_once() {
	prepare
	start_gated churn 5
	drive --pid "$program" "$@"
	wait "$program"
	reports count "$(cat printed)" repeated 0 skipped 0
}

every_process() {
	prepare
	start_gated threads 100
	drive --all -- sh -c "while grep -qs '^State:.[^Z]' /proc/$program/status; do sleep 0.02; done"
	whole 200
}

one_cpu_only() {
	prepare
	[ "$(nproc)" -gt 1 ] || skip "needs two CPUs"
	drive --print -- ./work hop 1
	cpu=$(value 'hit 0 on')
	drive --cpu "$cpu" --print -- ./work hop $((10 * $(nproc)))
	reports hits 10
	same "$(grep -c "^hit .* on $cpu\$" out)" 10
}

one_user_only() {
	prepare
	need_setpriv
	user=$((2000000 + $$))
	chmod 777 .
	spawn ./work gated threads 7
	spawn setpriv --reuid $user --regid $user --clear-groups ./work gated threads 100
	wait_until grep -q '^Threads:.2' "/proc/$spawned/status"
	drive --user $user
	whole 200
}

plain_counter() {
	prepare
	drive --count --event page-faults -- ./work faults 1000
	between count 2000 2500
}

cpu_samples() {
	prepare
	drive --event cpu-clock --frequency 1000 -- ./work faults 1
	[ "$(value hits)" -gt 0 ]
	drive_fails --event cpu-clock --frequency 100000000 -- ./work faults 1
	has err 'this kernel takes at most'
}

stacks() {
	prepare
	drive --callchain --registers 0x180 -- ./work hop 3
	whole 3
	reports register_bytes 16 stack_bytes 64
	[ "$(value chain_bytes)" -ge 16 ]
}

tracefs_describes_the_probe() {
	prepare
	drive --describe -- ./work hop 37
	group=$(value group)
	reports features 11111 event "$group:first" delete "the probe $group:first is in use"
	has out "line p:$group/first $file:$(printf 0x%x "$offset") n=%"
	has out 'profile first 37'
	export VARTAP_DISABLE=immediates,error-log,array
	drive --describe -- ./work hop 1
	reports features 10110
}

path_that_another_user_controls_is_not_named() {
	prepare
	chown 65534 .
	drive --describe -- ./work hop 5
	whole 5
	matches out '^line [^ ]* /proc/self/fd/[0-9]+:'
}

setuid_command_is_no_silent_zero() {
	prepare
	chown 65534 work
	chmod u+s work
	drive -- ./work threads 10
	[ "$(value hits)" = 20 ] || has err 'was not watched after its exec'
}

counts_by_thread() {
	prepare
	drive --count --per-thread -- ./work family 20
	same "$(grep -c '^work 20$' out)" 15
}

kernel_filter() {
	prepare
	drive --filter 'n >= 90' -- ./work threads 100
	reports hits 20 count 20
	drive_fails --filter 'nope > 1' -- ./work threads 1
	has err "refused the filter 'nope > 1'"
}

# The reader sleeps through the burst, so the rings never get to report the loss themselves.
final_losses_are_exact() {
	prepare
	export VARTAP_DISABLE="${1:-}"
	drive --ring 4K --stall finished -- sh -c './work threads 5000; touch finished'
	lost=$(value lost)
	[ "$lost" -gt 9000 ]
	reports hits $((10000 - lost)) lost_records "$lost" exact 1 count 10000
}

# 328-byte records in 4 KB wrap at a different place each time round.
tiny_rings_wrap() {
	prepare
	# shellcheck disable=SC2016
	drive --ring 4K --values 'pad=+0($stack):x64[31]' -- ./work threads 10000
	lost=$(value lost)
	[ "$(value hits)" -gt 26 ]
	reports hits $((20000 - lost)) lost_records "$lost" repeated 0 exact 1
	[ "$(value skipped)" -le "$lost" ]
}

replacing_loses_and_repeats_nothing() {
	prepare
	drive_in_background --replace-at 500 -- ./work steady 50
	wait_until test -e replaced
	rm hitting
	wait_until test -e hitting
	touch stop
	wait "$driver"
	whole "$(grep '^[0-9]*$' out)"
	[ "$(value after_replace)" -gt 0 ]
}

# with_few_descriptors N COMMAND...: it gets N, and those that its CPUs need.
with_few_descriptors() {
	need prlimit
	need_setpriv
	most=$(($1 + 8 * $(getconf _NPROCESSORS_CONF)))
	shift
	on_exit 'touch stop'
	spawn prlimit --nofile=$most setpriv --bounding-set -sys_resource "$@" >out 2>err
	driver=$spawned
}

drive_with_few_descriptors() {
	most=$1
	shift
	with_few_descriptors "$most" "$DRIVE" --file "$file" --offset "$offset" "$@"
	wait_until test -e go
}

a_late_event_leaves_the_many_threads_of_a_command() {
	prepare
	[ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ] || skip "not the host's pid namespace"
	drive_with_few_descriptors 100 --replace-at 500 -- ./work crowded 50
	wait_until test -e replaced
	has err 'watches each CPU'
	./work hop 100 # an outsider
	rm hitting
	wait_until test -e hitting
	touch stop
	wait "$driver"
	whole "$(grep '^[0-9]*$' out)"
	[ "$(value after_replace)" -gt 0 ]
}

a_child_whose_fork_was_lost_is_found() {
	prepare
	start_gated lost-fork 30000
	drive_with_few_descriptors 250 --pid "$program" --stall forked --print
	has err 'watches each CPU'
	wait_until grep -q '^hit ' out
	touch stop
	wait "$driver"
	has err 'records of forks and mappings were lost'
}

too_low_a_limit_is_told_what_it_needs() {
	prepare
	start_gated short-child 0
	set -- "$VARTAP" record -x work -p "$program" --probe hit
	with_few_descriptors 100 "$@"
	wait_until grep -q 'ulimit\|Ctrl-C' err
	! grep -q Ctrl-C err || skip "the CPUs' share of descriptors is enough"
	wait "$driver" || true
	matches err "'ulimit -n [0-9]+'"
	with_few_descriptors "$(sed -n "s/.*'ulimit -n \([0-9]*\)'/\1/p" err)" "$@"
	wait_until grep -q Ctrl-C err
	touch go stop
	wait "$driver"
}

lost_hits_may_be_a_strangers() {
	prepare
	start_gated short-child 0
	drive_with_few_descriptors 250 --pid "$program" --stall taken --ring 4K
	./work threads 5000
	touch taken stop
	wait "$driver"
	has err 'lost may include those of other processes'
}

a_stranger_takes_the_id_of_the_child() {
	wait_until test -s printed
	./work take-id "$(cat printed)" || skip "a process cannot choose its id here"
}

a_stranger_whose_fork_was_lost_is_left_out() {
	prepare
	start_gated short-child 30000
	drive_with_few_descriptors 250 --pid "$program" --stall taken
	has err 'watches each CPU'
	a_stranger_takes_the_id_of_the_child
	touch taken stop
	wait "$driver"
	reports hits 1
}

a_flight_recorder_keeps_the_hit_of_an_id_that_changed_hands() {
	prepare
	start_gated short-child 0
	# shellcheck disable=SC2016 # a spec
	with_few_descriptors 300 "$VARTAP" record --overwrite --max-rate 0 -x work -p "$program" \
		--probe 'hit n=$arg1:s32'
	wait_until grep -q 'Ctrl-C' err
	has err 'those that run the probed code will trap too'
	touch go
	a_stranger_takes_the_id_of_the_child
	touch stop
	wait "$driver"
	run 0 "$VARTAP" script
	same "$(sed 's/.* //' out)" n=0
}

counters_follow_a_thread_across_cpus() {
	prepare
	if [ "$1" = launched ]; then
		set -- -- ./work faults 200
	else
		start_gated faults 200
		set -- "$1" "$program"
	fi
	drive --counter task-clock --counter page-faults --counter context-switches "$@"
	reports hits 2
	between page-faults 400 420
	[ "$(value task-clock)" -ge 39000000 ]
	[ "$(nproc)" = 1 ] || [ "$(value context-switches)" -ge 1 ]
}

delay_skips_the_start() {
	prepare
	drive --delay 60000 -- ./work threads 10
	reports hits 0 status 0
	drive --delay 50 --stop-at 1 -- ./work steady 1
	touch stop
	[ "$(value hits)" -gt 0 ]
}

duration_ends_the_run_and_its_timer() {
	prepare
	start_gated steady 1
	# shellcheck disable=SC2016
	drive --pid "$program" --duration 100 -- sh -c 'echo timer $$; exec sleep 600'
	reports target_exited 0 status ''
	wait_until has_ended "$(value timer)"
	kill -0 "$program"
}

hits_show_while_the_program_idles() {
	prepare
	drive_in_background --print -- sh -c './work hop 1; until [ -e stop ]; do sleep 0.02; done; exit 7'
	on_exit 'touch stop'
	wait_until grep -q '^hit 0' out
	touch stop
	wait "$driver"
	reports status 7
}

command_starts_as_without_vartap() {
	prepare
	need prlimit
	cat >show <<-'EOF'
		grep -E '^Sig(Ign|Blk)' /proc/self/status
		cat /proc/self/limits
		nice
		ls /proc/self/fd
	EOF
	trap '' HUP INT
	prlimit --nofile=200: sh show >plain 7</dev/null
	prlimit --nofile=200: "$DRIVE" --file "$file" --offset "$offset" -- \
		sh -c 'exec sh show >traced' >out 7</dev/null
	same "$(cat traced)" "$(cat plain)"
}

signal_ends_the_run_but_not_the_program() {
	prepare
	drive_in_background -- sh -c './work steady 1 >printed'
	on_exit 'touch stop'
	wait_until test -e hitting
	kill "-$1" "$driver"
	wait "$driver"
	reports status '' skipped 0
	nothing_left
	touch stop
	wait_until test -s printed
}

signal_to_both_gives_the_status() {
	prepare
	# shellcheck disable=SC2016
	drive -- sh -c 'until [ -e go ]; do sleep 0.02; done; kill -TERM $PPID $$'
	reports status 143
}

blocked_output_does_not_outlast_a_signal() {
	prepare
	start_gated steady 2000
	mkfifo pipe
	exec 8<>pipe
	"$DRIVE" --file "$file" --offset "$offset" --pid "$program" --print >pipe &
	driver=$!
	on_exit "kill -9 $driver"
	wait_until grep -q pipe_w "/proc/$driver/wchan"
	touch stop
	kill -TERM "$driver"
	wait_until has_ended "$driver"
	head -n 2 <&8 >out
	wait_until nothing_left
}

supervisor_outlives_kill_9() {
	prepare
	start_gated steady 1
	drive_in_background --pid "$program"
	supervisor=$(value supervisor)
	probe_is_there
	same "$(cut -d' ' -f6 "/proc/$supervisor/stat")" "$supervisor"
	kill -TERM "$supervisor"
	kill -9 "$driver"
	wait_until nothing_left
	wait_until has_ended "$supervisor"
	touch stop
	wait "$program"
}

two_runs_at_once() {
	prepare
	start_gated steady 10
	drive_in_background --pid "$program"
	mkdir other
	(cd other && drive -- ../work threads 100 && whole 200)
	probe_is_there
	touch stop
	wait "$driver"
	whole "$(cat printed)"
}

odd_path() {
	prepare
	file="$PWD/$1"
	mv work "$file"
	drive -- "$file" threads 10
	whole 20
}

# fails_with TEXT ARGUMENT...
fails_with() {
	prepare
	wanted=$1
	shift
	drive_fails "$@"
	has err "$wanted"
}

refused_instruction() {
	prepare
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	start_gated steady 1
	offset=${offsets#* }
	drive_fails --pid "$program"
	has err 'the kernel cannot probe the instruction at first'
}

seccomp_is_named() {
	prepare
	fixture sandbox hosts/sandbox.c gcc
	run 1 ./sandbox "$DRIVE" --file "$file" --offset "$offset" -- touch ran
	has err 'a seccomp filter on vartap forbids perf_event_open'
	nothing_left
	[ ! -e ran ]
}

# Runs a command in a mount namespace of its own, from which tracefs and debugfs are gone.
unmounted() {
	# shellcheck disable=SC2016
	unshare -m sh -c 'for at in $(grep -E " (trace|debug)fs " /proc/mounts | cut -d" " -f2); do
		umount -l "$at"; done 2>/dev/null; exec "$@"' sh "$@"
}

tracefs_is_mounted_where_allowed() {
	prepare
	need_setpriv
	need unshare
	run 0 unmounted "$DRIVE" --file "$file" --offset "$offset" -- ./work hop 3
	whole 3
	run 1 unmounted setpriv --bounding-set -sys_admin "$DRIVE" --file "$file" -- true
	has err 'tracefs is not mounted, and cannot be mounted'
	has err 'CAP_SYS_ADMIN'
}

line_cannot_be_injected() {
	prepare
	drive_fails --values "$(printf '\np:vartap_injected/x %s:0' "$file")" -- ./work threads 1
	has err 'control character'
	lacks $TRACEFS/uprobe_events vartap_injected
}

# without_root TEXT CAPABILITIES ARGUMENT...
without_root() {
	prepare
	need_setpriv
	need prlimit
	wanted=$1 caps=$2
	shift 2
	cp "$DRIVE" drive
	ASAN_OPTIONS=detect_leaks=0 run 1 prlimit --memlock=0:0 setpriv --reuid 65534 --regid 65534 \
		--clear-groups --inh-caps "$caps" --ambient-caps "$caps" \
		./drive --file "$file" --offset "$offset" "$@"
	matches err "$wanted"
}

check launched threads 1000 2000
check launched hop 200 200
check launched family 100 1500
check launched main-exits 500 1000
check launched family 100 1500 inherit-read
check launched main-exits 500 1000 inherit-read
check fallback_spares_unsafe_probes
check attached mixed 400 3
check attached mixed 200 2 --no-inherit
check attached family 1500 1
check attached_after_main_exited
check no_inherit_on_an_old_kernel
check one_thread_only
check threads_born_during_attach_count_once
check threads_born_during_attach_count_once --count
check every_process
check one_cpu_only
check one_user_only
check plain_counter
check cpu_samples
check stacks
check tracefs_describes_the_probe
check path_that_another_user_controls_is_not_named
check setuid_command_is_no_silent_zero
check counts_by_thread
check kernel_filter
check final_losses_are_exact
check final_losses_are_exact lost-count
check tiny_rings_wrap
check replacing_loses_and_repeats_nothing
check a_late_event_leaves_the_many_threads_of_a_command
check a_child_whose_fork_was_lost_is_found
check too_low_a_limit_is_told_what_it_needs
check lost_hits_may_be_a_strangers
check a_stranger_whose_fork_was_lost_is_left_out
check a_flight_recorder_keeps_the_hit_of_an_id_that_changed_hands
check counters_follow_a_thread_across_cpus launched
check counters_follow_a_thread_across_cpus --pid
check counters_follow_a_thread_across_cpus --tid
check delay_skips_the_start
check duration_ends_the_run_and_its_timer
check hits_show_while_the_program_idles
check command_starts_as_without_vartap
check signal_ends_the_run_but_not_the_program INT
check signal_ends_the_run_but_not_the_program TERM
check signal_to_both_gives_the_status
check blocked_output_does_not_outlast_a_signal
check supervisor_outlives_kill_9
check two_runs_at_once
check odd_path 'a b#c'
check odd_path 'voilà:(1)'
check fails_with 'cannot run ./absent: No such file' -- ./absent
check fails_with 'put ./ before its name' -- work
check fails_with 'there is no process or thread 4999999' --pid 4999999
check fails_with 'CPU 8000 is not online' --cpu 8000 -- ./work threads 1
check fails_with 'did you mean task-clock' --counter task-clok -- ./work threads 1
check fails_with "Invalid register name, in 'b=%nope'" --values b=%nope -- ./work threads 1
check refused_instruction
check seccomp_is_named
check tracefs_is_mounted_where_allowed
check line_cannot_be_injected
check without_root 'user 65534 is not root' -all -- ./work threads 1
check without_root 'perf_event_paranoid is' +dac_override --all -- ./work threads 1
check without_root 'locked memory|perf_event_paranoid is [34]' +dac_override --ring 64M -- ./work threads 1
