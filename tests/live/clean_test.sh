#!/bin/sh
# vartap clean removes the probes of dead runs, and only those. The probes here are never opened.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

pid_namespace_of() {
	readlink "/proc/$1/ns/pid" | tr -dc 0-9
}

start_of() {
	sed 's/.*) //' "/proc/$1/stat" | cut -d' ' -f20
}

# group_of PID [PID_IN_ITS_NAMESPACE]: the group that this process would use if it were vartap.
group_of() {
	echo "vartap_$(pid_namespace_of "$1")_${2:-$1}_$(start_of "$1")"
}

# plant GROUP: an event with two sites.
plant() {
	echo 'only the inode matters' >>file
	on_exit "echo '-:$1/left' >>$TRACEFS/uprobe_events"
	echo "p:$1/left $PWD/file:0" >>$TRACEFS/uprobe_events
	echo "p:$1/left $PWD/file:4" >>$TRACEFS/uprobe_events || true
}

# A read of uprobe_events can skip a line while another run deletes its own.
is_planted() {
	[ -d "$TRACEFS/events/$1/left" ]
}

stays() {
	run 0 vartap clean
	is_planted "$1" || fail "the probe is gone"
}

# Any run that starts meanwhile may sweep it up first, so the output cannot be relied on.
goes() {
	run 0 vartap clean
	! is_planted "$1" || fail "the probe is still there"
	[ "$(grep -c "$1" out)" = 0 ] || same "$(grep "$1" out)" "Removed event: $1:left"
}

is_zombie() {
	grep -q '^State:.Z' "/proc/$1/status"
}

run_that_died() {
	need_root
	spawn sleep 600
	group=$(group_of "$spawned")
	plant "$group"
	stays "$group"
	kill -9 "$spawned"
	wait "$spawned" || true
	goes "$group"
}

run_whose_pid_was_reused() {
	need_root
	group=vartap_$(pid_namespace_of $$)_$$_$(($(start_of $$) - 5))
	plant "$group"
	goes "$group"
}

run_that_is_a_zombie() {
	need_root
	spawn sh -c 'sleep 600 & echo $! >child; exec sleep 600'
	wait_until test -s child
	wait_until grep -q sleep "/proc/$spawned/comm"
	group=$(group_of "$(cat child)")
	plant "$group"
	kill -9 "$(cat child)"
	wait_until is_zombie "$(cat child)"
	goes "$group"
}

run_in_another_pid_namespace() {
	need_root
	need unshare
	[ "$(pid_namespace_of $$)" = 4026531836 ] || skip "needs the outermost pid namespace"
	# shellcheck disable=SC2016
	spawn unshare -p -f sh -c 'read -r outer _ </proc/self/stat; echo $outer >inner; exec sleep 600'
	wait_until test -s inner
	on_exit "kill -9 $(cat inner)"
	group=$(group_of "$(cat inner)" 1)
	plant "$group"
	stays "$group"
	kill -9 "$(cat inner)"
	wait "$spawned" || true
	goes "$group"
}

run_out_of_sight_is_left_alone() {
	need_root
	need unshare
	spawn sleep 600
	group=$(group_of "$spawned")
	plant "$group"
	run 0 unshare -p -f --mount-proc "$VARTAP" clean
	is_planted "$group" || fail "the probe is gone"
}

other_groups_are_left_alone() {
	need_root
	for group in "vartap_clean_$$" "vartap_$(pid_namespace_of $$)_$$" \
		"vartap_$(pid_namespace_of $$)_$$_1_x"; do
		plant "$group"
		stays "$group"
	done
}

# Beside another tracer with many probes, reading that list can take many seconds.
a_run_reads_no_list_of_probes() {
	need_root
	need strace
	fixture shop demo/shop.c gcc -g -O2
	run 0 strace -f -e trace=openat -o calls "$VARTAP" trace 'charge units' charge%return -- ./shop
	has calls 'uprobe_events", O_WRONLY'
	lacks calls 'uprobe_events", O_RDONLY'
}

arguments_are_refused() {
	run 2 vartap clean everything
	has err "clean takes no arguments"
}

check run_that_died
check run_whose_pid_was_reused
check run_that_is_a_zombie
check run_in_another_pid_namespace
check run_out_of_sight_is_left_alone
check other_groups_are_left_alone
check a_run_reads_no_list_of_probes
check arguments_are_refused
