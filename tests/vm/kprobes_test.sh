#!/bin/sh
# Kernel probes. Reading the kernel's symbols takes seconds here, so each run checks many things.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

prepare() {
	fixture caller kernel/caller.c gcc -g -O2 -pthread
	in_machine
}

no_kprobe_is_left() {
	[ -z "$(cat $TRACEFS/kprobe_events)" ]
}

has_kprobe() {
	! no_kprobe_is_left
}

# The ioctl is given a word, a zero, and three pointers that are bad in different ways.
values_come_in_order_with_a_programs() {
	prepare
	run 0 vartap trace -x ./caller 'save text' -x kernel \
		'vfs_write count buf:string file->f_pos name=file->f_path.dentry->d_name.name:string' \
		'vfs_write%return $retval after(*pos) after(*buf)' 'do_sys_openat2%return filename $retval if $retval < 0' \
		'security_file_ioctl word=*(long*)arg name=file->f_path.dentry->d_name.name:string if cmd == 0x7777' \
		-- ./caller calls
	same "$(grep -v 'openat2.*"/' out | cut -d ' ' -f 4- | sed 's/ ([0-9.]*.s)$//; /ioctl/s/ name=.journal.$//')" \
		'save: text="hello"
vfs_write: count=5 buf="hello" file->f_pos=0 name="journal"
vfs_write__return: $retval=5 after(*pos)=5 after(*buf)=<out of reach>
save: text="goodbye"
vfs_write: count=7 buf="goodbye" file->f_pos=5 name="journal"
vfs_write__return: $retval=7 after(*pos)=12 after(*buf)=<out of reach>
do_sys_openat2__return: $retval=-2 on entry: filename="no-such-file"
security_file_ioctl: word=4242
security_file_ioctl: word=0
security_file_ioctl: word=<null>
security_file_ioctl: word=<unreadable>
security_file_ioctl: word=<unreadable>'
	no_kprobe_is_left
}

a_query_is_charged_with_its_syncs() {
	prepare
	spawn ./caller serve
	wait_until test -e ready
	run 0 vartap latency -p "$spawned" --max-hits 5 \
		--context '%postgresql:query__start q=$arg1:string' -x kernel vfs_fsync_range --by q
	matches out '^vfs_fsync_range q="COMMIT" +[45] '
	lacks out SELECT
}

interrupts_get_no_context_and_an_exec_returns() {
	prepare
	run 0 vartap record --max-rate 0 -x ./caller --context '%postgresql:query__start q=$arg1:string' \
		-e timer:hrtimer_expire_entry -x kernel --probe hrtimer_interrupt \
		--probe 'exec=__*64_sys_execve%return' -- ./caller work
	run 0 vartap script --json
	matches out '"interrupt":"hardirq".*"event":"hrtimer_interrupt"'
	matches out '"interrupt":"hardirq".*"event":"hrtimer_expire_entry"'
	lacks out '"event":"hrtimer.*VACUUM'
	matches out '"comm":"caller","group":"probe","event":"exec.*"duration_ns"'
}

a_debug_file_gives_lines_and_locals() {
	fixture stand_in kernel/vmlinux.c gcc -g -O2 -fcf-protection=none -Wl,--build-id=sha1
	prepare
	run 1 vartap trace --vmlinux stand_in -x kernel vfs_write -- ./caller calls
	matches err 'is not the running kernel'
	# shellcheck disable=SC2046 # two addresses
	./stand_in $(grep -E -m 2 ' (_stext|vfs_write)$' /proc/kallsyms | cut -d ' ' -f 1) >vmlinux
	line=$(grep -n 'the first line with code' "$ROOT/fixtures/kernel/vmlinux.c" | cut -d : -f 1)
	run 0 vartap trace --vmlinux vmlinux -x kernel "at=vmlinux.c:$line text twice" -- ./caller calls
	same "$(cut -d ' ' -f 4- out)" 'at: text="hello" twice=10
at: text="goodbye" twice=14'
}

# The last address is a hole in the kernel's half on both processors.
lasting_ones_are_listed_recorded_and_deleted() {
	prepare
	on_exit "echo -:theirs/sync >>$TRACEFS/kprobe_events"
	echo 'p:theirs/sync vfs_fsync' >>$TRACEFS/kprobe_events
	run 0 vartap probe -a 'odd=security_file_ioctl word=*(long*)arg if cmd == 0x7777' \
		-a 'ovl_fill_super sb->s_flags'
	run 0 vartap probe -l
	matches out 'probe:ovl_fill_super +\(on overlay:ovl_fill_super with s_flags\)'
	matches out 'theirs:sync +\(on vfs_fsync\)'
	run 0 vartap record -e probe:odd -- ./caller calls
	run 0 vartap script
	same "$(sed 's/.* word=//' out | tr '\n' ' ')" '4242 0 <null> <unreadable> <unreadable> '
	run 0 vartap probe -d '*'
	same "$(cat $TRACEFS/kprobe_events)" 'p:theirs/sync vfs_fsync'
}

the_guard_removes_a_hot_one_and_a_kill_the_rest() {
	prepare
	mkfifo err
	exec 4<>err
	spawn "$VARTAP" trace -o /dev/null -x kernel 'hot=*sys_getppid' vfs_fsync -- ./caller spin 2>err
	timeout 60 grep -q -m 1 'removed probe hot' <&4
	has_kprobe
	kill -9 "$spawned"
	wait_until no_kprobe_is_left
}

# Only 2,048 of the calls fit in the kretprobe.
missed_returns_are_counted() {
	prepare
	run 0 vartap latency --max-rate 0 -x kernel pipe_read -- ./caller crowd 2100
	matches err 'pipe_read__return: the kernel skipped [1-9][0-9]* returns'
	matches out '^pipe_read +20[0-9][0-9] +[1-9][0-9]* '
}

check values_come_in_order_with_a_programs
check a_query_is_charged_with_its_syncs
check interrupts_get_no_context_and_an_exec_returns
check a_debug_file_gives_lines_and_locals
check lasting_ones_are_listed_recorded_and_deleted
check the_guard_removes_a_hot_one_and_a_kill_the_rest
check missed_returns_are_counted
