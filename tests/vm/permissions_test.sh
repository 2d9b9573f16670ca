#!/bin/sh
# Users other than root, before and after the commands of doctor --grant. The order matters.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

# busybox lacks it.
getent() {
	grep "^$2:" "/etc/$1"
}

an_unmounted_tracefs_is_named_or_mounted() {
	in_machine
	umount -l $TRACEFS
	on_exit "[ -e $TRACEFS/uprobe_events ] || mount -t tracefs nodev $TRACEFS"
	run 1 member "$VARTAP" doctor
	finding tracefs failed
	has out "\$ sudo mount -t tracefs nodev $TRACEFS"
	run 1 member "$VARTAP" trace step -- ./probed 3
	has err 'tracefs is not mounted'
	run 0 vartap doctor --grant tracing
	[ ! -e $TRACEFS/uprobe_events ]
	traces_its_own env
	[ -e $TRACEFS/uprobe_events ]
}

a_user_is_told_both_obstacles() {
	in_machine
	run 1 member "$VARTAP" doctor
	finding uprobes failed
	finding perf_event_paranoid failed
	has out '$ vartap doctor --grant tracing | sudo sh'
	has out '$ sudo sysctl -w kernel.perf_event_paranoid=2'
	run 1 member "$VARTAP" probe -x ./probed step
	has err 'user 1000 is not root'
}

the_grant_lets_members_trace() {
	in_machine
	member "$VARTAP" doctor --grant tracing >grant.sh
	# shellcheck source=/dev/null
	. ./grant.sh
	run 0 member "$VARTAP" doctor
	finding trial_probe ok
	finding state_folder ok
	finding every_process limited
	traces_its_own member
}

the_grant_gives_no_more() {
	in_machine
	run 1 outsider "$VARTAP" trace step -- ./probed 3
	has err 'user 1001 is not root'
	for file in tracing_on set_event kprobe_events; do
		run 1 member sh -c "true >>$TRACEFS/$file"
		has err 'Permission denied'
	done
	run 1 member "$VARTAP" trace -a -x ./probed step --duration 1s
	has err 'kernel.perf_event_paranoid is 2'
	spawn ./probed wait
	run 1 member "$VARTAP" trace -x ./probed -p "$spawned" step --duration 1s
	has err 'another user'
}

a_member_adds_probes_and_records() {
	in_machine
	on_exit "'$VARTAP' probe -d 'probe_probed:*'"
	run 0 member "$VARTAP" probe -x ./probed 'step number tally->name:string'
	run 0 member "$VARTAP" record -e probe_probed:step -- ./probed 3
	run 0 member "$VARTAP" script
	same "$(grep -c 'probe_probed:step: .* number=[012] .*"steps"' out)" 3
	run 0 member "$VARTAP" probe -d probe_probed:step
	lacks $TRACEFS/uprobe_events probe_probed
}

a_member_uses_the_probes_of_root() {
	in_machine
	on_exit "'$VARTAP' probe -d 'probe_probed:*'"
	run 0 vartap probe -x ./probed 'step%return number $retval'
	run 0 member "$VARTAP" trace -e probe_probed:step__return -- ./probed 3
	matches out 'number=2 .*=3'
}

debians_paranoid_level_needs_sys_admin() {
	in_machine
	set_kernel perf_event_paranoid 3
	run 1 member --inh-caps +perfmon --ambient-caps +perfmon "$VARTAP" trace step -- ./probed 3
	has err 'kernel.perf_event_paranoid is 3'
	traces_its_own member --inh-caps +sys_admin --ambient-caps +sys_admin
}

every_process_opens_as_doctor_says() {
	in_machine
	run 0 member --inh-caps +perfmon --ambient-caps +perfmon "$VARTAP" doctor
	finding every_process ok
	set_kernel perf_event_paranoid 0
	run 0 member "$VARTAP" doctor
	has out '$ sudo sysctl -w kernel.perf_event_paranoid=-1'
	set_kernel perf_event_paranoid -1
	spawn ./probed wait
	run 0 member "$VARTAP" trace -a -x ./probed 'step number' --max-hits 1
	has out 'number=7'
}

little_locked_memory_is_named() {
	in_machine
	set_kernel perf_event_mlock_kb 0
	# shellcheck disable=SC3045 # busybox has it
	ulimit -l 0
	run 1 member "$VARTAP" doctor
	finding locked_memory limited
	has out 'more locked memory than this user may have'
	set_kernel perf_event_mlock_kb 516
	traces_its_own member
}

check an_unmounted_tracefs_is_named_or_mounted
check a_user_is_told_both_obstacles
check the_grant_lets_members_trace
check the_grant_gives_no_more
check a_member_adds_probes_and_records
check a_member_uses_the_probes_of_root
check debians_paranoid_level_needs_sys_admin
check every_process_opens_as_doctor_says
check little_locked_memory_is_named
