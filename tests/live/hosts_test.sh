#!/bin/sh
# vartap in an empty root, and its targets in containers.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

DEBUG_FILE=root/usr/lib/debug/.build-id/01/23456789abcdef.debug

set_up() {
	need_root
	need unshare
	mkdir root
	fixture root/probed hosts/probed.c gcc -g -O2 -static -Wl,--build-id=0x0123456789abcdef
}

# Sets $target. The container's files are on a mount that only it can see.
start_container() {
	mkdir inside
	spawn unshare -m -p -f sh -ec 'read -r outer _ </proc/self/stat; echo $outer >pid
		mount -t tmpfs none inside; cp -a root/. inside; exec chroot inside /probed wait'
	wait_until test -s pid
	target=$(cat pid)
	on_exit "kill -9 $target"
	wait_until test -e "/proc/$target/root/ready"
}

sees_the_target() {
	run 0 vartap trace "$@" 'step number' --max-hits 1 --duration 20s
	matches out " probed $target/$target step: number=7\$"
}

# split_debug_info FILE
split_debug_info() {
	need objcopy
	mkdir -p "$(dirname $DEBUG_FILE)"
	objcopy --only-keep-debug root/probed "$1"
	objcopy --strip-all root/probed
}

it_traces_alone_in_a_read_only_root() {
	set_up
	mkdir root/proc root/sys
	cp "$VARTAP" root/vartap
	run 0 unshare -m -p -f sh -ec 'mount --bind root root; mount -o remount,bind,ro root
		mount -t proc proc root/proc; mount --rbind /sys root/sys
		exec chroot root /vartap trace "step%return number \$retval" -- /probed 3'
	matches out ' probed [0-9]{1,2}/[0-9]{1,2} step__return: number=2 .retval=3 '
}

it_reaches_into_a_container() {
	set_up
	start_container
	sees_the_target -p "$target"
	sees_the_target --target-ns "$target" -x /probed
	rm "/proc/$target/root/probed"
	sees_the_target -p "$target"
}

it_finds_debug_info_in_the_container() {
	set_up
	split_debug_info $DEBUG_FILE
	start_container
	sees_the_target -p "$target"
}

no_link_leads_out_of_the_container() {
	set_up
	split_debug_info probed.debug
	ln -s "$PWD/probed.debug" $DEBUG_FILE
	start_container
	run 1 vartap trace -p "$target" 'step number' --max-hits 1
	sees_the_target -p "$target" --debug-file probed.debug
}

check it_traces_alone_in_a_read_only_root
check it_reaches_into_a_container
check it_finds_debug_info_in_the_container
check no_link_leads_out_of_the_container
