#!/bin/sh
# vartap watch, and watches in stat and record.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$(dirname "$0")/../lib/trace.sh"

writers() {
	need_root
	[ $# != 0 ] || set -- gcc -O2
	fixture writers globals/writers.c "$@" -g -pthread
	vartap watch limit -- ./writers >out 2>err || ! grep -q 'has no hardware' err ||
		skip 'no hardware watchpoints'
}

# Each hit's value and writer.
written() {
	sed -n 's/^[0-9.]* [^ ]* [0-9/]* [a-z_0-9]*: \(.* by [^ ]*\).*/\1/p' out | xargs
}

start_watch() {
	spawn "$VARTAP" watch -p "$target" "$@" >out 2>err
	watcher=$spawned
	wait_until grep -q '^vartap: tracing\|^  ' err
	has err tracing
}

threads_and_forks_are_followed_until_an_exec() {
	writers "$@"
	same "$(written)" "limit=-1 by set_limit limit=2 by set_limit limit=3 by set_limit"
	has out "writers.c:$(line_of globals/writers.c 'the store')"
}

an_exec_is_noticed_on_old_kernels() {
	writers gcc -O2 -no-pie
	run 0 env VARTAP_DISABLE=remove-on-exec "$VARTAP" watch 'limit if limit == 3' -- ./writers
	same "$(written)" "limit=3 by set_limit"
}

paths_are_resolved_in_a_running_process() {
	writers "$@"
	start_gated ./writers wait
	start_watch 'config->flags[1]' 'p=config->port' 'slots[1]' ratio
	touch go
	wait "$watcher"
	has out "config->flags[1]='A' by configure"
	has out 'p=443 by configure'
	has out 'slots[1]=-65 by configure'
	has out 'ratio=<not in a register> by configure'
}

only_what_the_registers_show_is_given() {
	writers
	run 0 vartap watch turns -- ./writers
	matches out 'turns=5 by take_turns'
	same "$(grep -c 'turns=[^<]' out)" 1
	matches out 'turns=<not in a register> by (__)?(GI___)?(libc_)?read'
}

a_pause_reads_the_rest() {
	[ "$(uname -m)" = x86_64 ] || skip 'only on x86-64'
	writers
	start_gated ./writers wait
	start_watch --pause --pause-limit 2000 turns ratio
	touch go
	wait "$watcher"
	has out 'ratio=32.5 by configure'
	has out 'turns=6 by take_turns'
}

a_pause_ends_at_its_limit() {
	[ "$(uname -m)" = x86_64 ] || skip 'only on x86-64'
	writers
	start_gated ./writers wait
	start_watch --pause --pause-limit 0.000001 ratio
	touch go
	wait "$watcher"
	has out 'ratio=<out of time> by configure'
}

missing_values_name_the_remedy() {
	[ "$(uname -m)" = x86_64 ] || skip 'only on x86-64'
	writers
	run 0 vartap watch limit ratio -- ./writers
	same "$(grep -c -- '--pause' err)" 1
	has err "'ratio' are in no register"
	start_gated ./writers wait
	start_watch --pause limit turns ratio
	touch go
	wait "$watcher"
	has err 'takes two for each watch'
}

a_pause_gives_no_other_threads_value() {
	writers
	start_gated ./writers race
	start_watch --pause --max-rate 0 ratio
	touch go
	wait "$watcher"
	has_lines 1000 out
	same "$(grep -vc '/\([0-9]*\) ratio: ratio=\(\1\|<[a-z ]*>\) ' out)" 0
}

an_exclusive_store_passes_while_output_is_blocked() {
	writers
	fixture exclusive globals/exclusive.c gcc -g -O2
	start_gated ./exclusive
	mkfifo pipe
	exec 8<>pipe
	dd if=/dev/zero of=pipe bs=4096 count=16 2>/dev/null
	spawn "$VARTAP" watch --max-rate 0 -p "$target" turns >pipe 2>err
	watcher=$spawned
	wait_until grep -q tracing err
	touch go
	wait_until grep -q pipe_w "/proc/$watcher/wchan"
	touch again
	wait_until has_ended "$target"
	spawn cat pipe >out
	wait "$watcher"
}

an_exclusive_store_is_let_through() {
	writers
	run 0 vartap watch turns -- ./writers
	if [ "$(uname -m)" = aarch64 ]; then
		has err 'removed the watch on turns'
	else
		lacks err removed
		has out turns
	fi
}

json_has_the_writer_and_its_stack() {
	writers
	run 0 vartap watch --json -g --filter 'limit == 2' limit -- ./writers
	has_lines 1 out
	line=$(line_of globals/writers.c 'the store')
	matches out "\"func\":\"set_limit\",\"file\":\"[^\"]*writers.c\",\"line\":$line,\"values\":\{\"limit\":2\}"
	matches out "\"stack\":\[\{\"func\":\"set_limit\",[^}]*\"line\":$line,.*\"in_thread\""
}

reads_are_told_from_writes() {
	writers
	run 0 vartap watch --reads limit -- ./writers
	has out 'limit=3 access=write by set_limit'
	has out 'access=read by main'
}

an_address_can_be_watched() {
	writers gcc -O2 -no-pie
	address=0x$(nm writers | sed -n 's/^0*\(.*\) B limit$/\1/p')
	run 0 vartap watch "n=$address:s32" -- ./writers
	has out 'n=-1 by set_limit'
	run 0 vartap trace -e "mem:$address:w" -- ./writers
	has out '=0xffffffff by set_limit'
}

stat_and_record_take_a_watch() {
	writers
	run 0 vartap stat --watch limit -o counts -- ./writers
	matches counts '^ *3 +watch:limit'
	run 0 vartap stat -e watch:limit --by func -o counts -- ./writers
	matches counts '3 .*set_limit'
	run 0 vartap record -g --watch limit --probe configure -- ./writers
	run 0 vartap script --json
	matches out '"func":"set_limit".*"values":\{"limit":2\}.*"in_thread"'
	has out '"event":"configure"'
}

the_guard_removes_a_flood() {
	writers
	start_gated ./writers flood
	start_watch --filter 'limit != 7' limit
	touch go
	wait "$watcher"
	has err 'no probe is left'
	kill -0 "$target"
}

mistakes_are_explained() {
	writers
	run 1 vartap watch slots -- ./writers
	has err "'slots' is too large to watch: it has 32 bytes"
	run 1 vartap watch 'unset->port' -- ./writers
	has err 'a pointer on the way to it is null'
	run 1 vartap watch limit+1 -- ./writers
	has err 'has no address'
	# shellcheck disable=SC2046 # more than any processor has
	run 1 vartap watch $(seq -f 'w%g=limit' 17) -- ./writers
	has err 'no free hardware watchpoint'
	run 2 vartap watch limit
	has err '-p PID'
}

check threads_and_forks_are_followed_until_an_exec gcc -O2
check threads_and_forks_are_followed_until_an_exec clang -O0 -static
check an_exec_is_noticed_on_old_kernels
check paths_are_resolved_in_a_running_process gcc -O2
check paths_are_resolved_in_a_running_process clang -O1
check only_what_the_registers_show_is_given
check a_pause_reads_the_rest
check a_pause_ends_at_its_limit
check missing_values_name_the_remedy
check a_pause_gives_no_other_threads_value
check an_exclusive_store_passes_while_output_is_blocked
check an_exclusive_store_is_let_through
check json_has_the_writer_and_its_stack
check reads_are_told_from_writes
check an_address_can_be_watched
check stat_and_record_take_a_watch
check the_guard_removes_a_flood
check mistakes_are_explained
