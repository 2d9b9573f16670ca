#!/bin/sh
# What watches a whole machine, and what differs between kernels.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

doctor_finds_this_kernels_features() {
	in_machine
	run 0 vartap doctor
	for feature in multi_site immediates arrays semaphores error_log lost_count; do
		finding $feature ok
	done
	case $VARTAP_TEST_VM in
	5.10-* | 6.1-*) finding inherit_read limited ;;
	*) finding inherit_read ok ;;
	esac
}

no_hit_is_lost_across_forks() {
	in_machine
	run 0 vartap trace 'step number' -- ./probed 10 fork
	same "$(grep -c 'step: number=' out)" 400
}

a_probe_watches_every_process() {
	in_machine
	spawn ./probed wait
	run 0 vartap trace -a -x ./probed 'step number' --max-hits 3
	same "$(grep -c "probed $spawned.* step: number=7\$" out)" 3
}

tracepoints_watch_every_process() {
	in_machine
	spawn ./probed wait
	wait_until [ -e ready ]
	# The command lasts until the other process has slept twice more.
	run 0 vartap record -a -e sched:sched_switch -e sched:sched_process_exec -- sh -c './probed 1
		for turn in 1 2; do
			before=$(grep ^voluntary "$0")
			while [ "$(grep ^voluntary "$0")" = "$before" ]; do sleep 0.01; done
		done' "/proc/$spawned/status"
	run 0 vartap script
	matches out "sched:sched_switch: .*next_comm=\"?probed\"? next_pid=$spawned "
	matches out 'sched:sched_process_exec: .*filename="?./probed'
	run 0 vartap stat -a -x, -e sched:sched_process_exec -- sh -c './probed 1; ./probed 1; :'
	matches err '^[23],,sched:sched_process_exec'
}

samples_cover_every_process() {
	in_machine
	run 0 vartap record -a -g -F 99 -- ./probed burn
	run 0 vartap report --stdio
	matches out '[0-9]%.* burn$'
	run 0 vartap script
	matches out ' burn(\+0x[0-9a-f]+)? '
	matches out 'kernel\.kallsyms'
}

# A record of over 4 KB makes the kernel warn, which init.sh would report.
long_strings_stay_within_the_kernels_buffer() {
	in_machine
	long=$(printf '%03000d' 0)
	run 0 vartap trace 'main a=argv[1] b=argv[2] c=argv[3]' -- ./probed "$long" "$long" "$long"
	matches out 'a="0+.* b="0+.* c="0+'
}

# Linux 5.10 may drop a record of over 2048 bytes, and warn.
large_values_fit_this_kernels_records() {
	in_machine
	long=$(printf '%03000d' 0)
	run 0 vartap trace --json --strsize 2800 'main a=argv[1]' -- ./probed "$long"
	case $VARTAP_TEST_VM in
	5.10-*) matches out '"a":"0{200}(0{250}){4,6}0{0,249}"' ;;
	*) matches out '"a":"(0{250}){11}0{50}"' ;;
	esac
}

# Linux 5.10 adds the offset in @+OFFSET twice.
globals_are_right_or_refused() {
	fixture awkward hosts/awkward.c gcc -g -O2
	in_machine
	run 0 vartap trace 'show total' 'show%return total' -- ./awkward
	same "$(grep -c ' total=6' out)" 2
	case $VARTAP_TEST_VM in
	5.10-*)
		run 1 vartap trace --return-mode kernel 'show%return total' -- ./awkward
		has err 'wrong address'
		;;
	*)
		run 0 vartap trace --return-mode kernel 'show%return total' -- ./awkward
		has out ' total=6'
		;;
	esac
}

# The command brings the second CPU online, and runs there.
a_cpu_that_comes_online_is_followed_or_said() {
	in_machine
	online=/sys/devices/system/cpu/cpu1/online
	on_exit "echo 1 >$online"
	echo 0 >$online
	run 0 vartap trace -x ./probed step -- sh -c "echo 1 >$online; taskset 2 ./probed 3"
	same "$(grep -c ' step' out)" 3
	lacks err Warning
	echo 0 >$online
	run 0 vartap trace -a -x ./probed step -- sh -c "echo 1 >$online; taskset 2 ./probed 3"
	has err 'CPU 1 came online'
}

# Without the gate this leaks a uprobe, which is why it runs only in a machine.
a_reloaded_lld_file_gets_no_stray_semaphore() {
	fixture gated markers/gated.c gcc -O2 -fuse-ld=lld
	in_machine
	run 0 vartap trace -o hits %vtgate:pass -- ./gated hit exec report
	same "$(cat out)" 'semaphore=down strays=0'
	has err 'anew'
	same "$(wc -l <hits)" 2
}

# A kernel looks at a site's instruction only where the file is mapped, and one refusal fails them all.
the_kernel_takes_every_site_of_a_c_library() {
	fixture whole hosts/probed.c gcc -g -O2 -static
	in_machine
	spawn ./whole wait
	wait_until [ -e ready ]
	run 0 vartap trace -p "$spawned" --return-mode exits --no-inlines --max-rate 0 --max-hits 40 \
		'* $arg1' '*%return $arg1'
	has out ' step: '
	has out ' usleep__return: '
	kill -0 "$spawned"
}

# The machine that runs QEMU made the plan, whatever its architecture.
a_plan_from_the_build_machine_gives_typed_values() {
	in_machine
	cp "$ROOT/build/planned/probed" stripped
	run 0 vartap trace --plan "$ROOT/build/planned/plan" -- ./stripped 3
	has out 'step: number=2 *tally={name="steps", sum=1}'
	has out 'step__return: number=2 $retval=3 '
}

check doctor_finds_this_kernels_features
check no_hit_is_lost_across_forks
check a_probe_watches_every_process
check tracepoints_watch_every_process
check samples_cover_every_process
check long_strings_stay_within_the_kernels_buffer
check globals_are_right_or_refused
check a_cpu_that_comes_online_is_followed_or_said
check a_reloaded_lld_file_gets_no_stray_semaphore
check large_values_fit_this_kernels_records
check the_kernel_takes_every_site_of_a_c_library
check a_plan_from_the_build_machine_gives_typed_values
