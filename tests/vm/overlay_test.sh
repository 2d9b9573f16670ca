#!/bin/sh
# Containers on overlayfs. Older kernels show a layer's inode in /proc/PID/maps, not the overlay's.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

# enter MOUNT_OPTION: sets $target. The upper layer has a file system of its own.
enter() {
	fixture whole hosts/probed.c gcc -g -O2 -static
	in_machine
	mkdir lower top merged
	cp whole lower/probed
	spawn unshare -m sh -ec 'mount -t tmpfs none top; mkdir top/upper top/work
		mount -t overlay -o "lowerdir=lower,upperdir=top/upper,workdir=top/work,$0" none merged
		exec chroot merged /probed wait' "$1"
	target=$spawned
	wait_until test -e "/proc/$target/root/ready"
}

sees_a_stack() {
	run 0 vartap trace -g --max-hits 1 --duration 20s "$@" 'step number'
	has out 'step: number=7'
	matches out '^    main .*probed.c'
	lacks err Warning
}

the_running_file_is_probed() {
	enter "$1"
	sees_a_stack -p "$target"
	sees_a_stack --target-ns "$target" -x /probed
	cp probed "/proc/$target/root/new"
	mv "/proc/$target/root/new" "/proc/$target/root/probed"
	sees_a_stack -p "$target"
}

# A change of mode copies the file to the upper layer, while the process runs the lower one.
a_copied_up_file_is_reached_through_its_layer() {
	enter "$1"
	chmod 700 "/proc/$target/root/probed"
	run 1 vartap trace -p "$target" --duration 5s step
	has err 'before overlayfs copied it up'
	sees_a_stack -p "$target" -x "$PWD/lower/probed"
}

a_copy_up_during_the_run_is_said() {
	enter "$1"
	run 0 vartap trace -a --target-ns "$target" -x /probed step -- chmod 700 "/proc/$target/root/probed"
	has err 'changed on overlayfs'
}

check the_running_file_is_probed xino=off
check the_running_file_is_probed xino=on
check a_copy_up_during_the_run_is_said xino=off
check a_copied_up_file_is_reached_through_its_layer xino=off
