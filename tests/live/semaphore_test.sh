#!/bin/sh
# Marker semaphores, above all where lld has put theirs in a file page that two segments share.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

MARKER="%vtgate:pass n=\$arg1"

gated() {
	need_root
	need ld.lld
	fixture gated markers/gated.c gcc -O2 "$@"
}

gated_library() {
	need_root
	need ld.lld
	fixture libgated.so markers/gated.c gcc -O2 -DLIBRARY -fPIC -shared -fuse-ld=lld
	fixture gated markers/gated.c gcc -O2 -DHOST -L. -lgated "-Wl,-rpath,\$ORIGIN"
}

numbers() {
	sed -n 's/.* n=\([0-9]*\).*/\1/p' hits | tr '\n' ' '
}

# Starts ./gated with these steps; `go` ends a wait.
start_gated() {
	mkfifo input
	exec 8<>input
	spawn sh -c 'exec ./gated "$@" <input >said' sh report "$@"
	program=$spawned
	wait_until grep -qs semaphore said
}

go() {
	echo >&8
}

attach() {
	spawn "$VARTAP" trace -o hits -p "$program" "$MARKER" 2>err
	tracer=$spawned
	wait_until grep -qi 'tracing' err
}

every_hit_of_a_command() {
	gated "$@"
	run 0 vartap trace -o hits "$MARKER" -- ./gated hit report fork hit report
	same "$(numbers)" "1 2 3 "
	same "$(uniq out)" "semaphore=up strays=0"
}

every_hit_in_a_library() {
	gated_library
	run 0 vartap trace -o hits "$MARKER" -- ./gated hit report
	same "$(numbers)" "1 2 "
	same "$(cat out)" "semaphore=up strays=0"
}

counted_too() {
	gated -fuse-ld=lld
	run 0 vartap stat -x, -e sdt_vtgate:pass ./gated hit hit
	matches err '^3,'
}

a_child_that_execs_is_left_alone() {
	gated -fuse-ld=lld
	run 0 vartap trace -o hits "$MARKER" -- ./gated fork hit exec hit report
	same "$(numbers)" "1 2 "
	same "$(cat out)" "semaphore=down strays=0"
	has err "is not traced there"
}

raised_and_lowered_in_a_process() {
	gated "$@"
	start_gated wait hit report wait report
	attach
	go
	wait_until has_lines 2 said
	kill -INT "$tracer"
	wait "$tracer"
	go
	wait "$program"
	same "$(numbers)" "2 "
	same "$(cat said)" "semaphore=down strays=0
semaphore=up strays=0
semaphore=down strays=0"
}

a_child_of_a_process_that_execs_is_left_alone() {
	gated -fuse-ld=lld
	start_gated wait fork hit exec hit report
	attach
	go
	wait "$tracer"
	same "$(numbers)" "2 "
	same "$(tail -n 1 said)" "semaphore=down strays=0"
}

lowered_in_a_command_that_outlives_the_run() {
	gated -fuse-ld=lld "$@"
	mkfifo input
	exec 8<>input
	on_exit "echo 1<>input"
	vartap trace -o hits --max-hits 1 "$MARKER" -- ./gated report wait report <input >said
	go
	wait_until has_lines 2 said
	same "$(tail -n 1 said)" "semaphore=down strays=0"
}

# refused REASON ARGUMENT...
refused() {
	reason=$1
	shift
	run 1 vartap "$@"
	has err "$reason"
	has err separate-loadable-segments
	same "$(cat out)" ""
}

refused_where_it_cannot_be_safe() {
	gated_library
	refused "any process may start it" trace -a -x ./libgated.so "$MARKER"
	refused "does not load" trace -x ./libgated.so "$MARKER" -- echo ran
	refused "lasting" probe -x ./libgated.so "vtgate$$:pass=%vtgate:pass"
	spawn sleep 60
	refused "no watched process" trace -p "$spawned" -x ./libgated.so "$MARKER"
	export VARTAP_DISABLE=remove-on-exec
	refused "Linux 5.13" trace "$MARKER" -- ./gated report
	export VARTAP_DISABLE=ptrace
	refused "ptrace cannot pause" trace "$MARKER" -- ./gated report
}

refused_when_nothing_protects_the_first_segment() {
	need_root
	need ld.lld
	fixture gated markers/gated.c musl-gcc -O2 -static -fuse-ld=lld -Wl,--no-dynamic-linker \
		-idirafter /usr/include -idirafter "/usr/include/$(uname -m)-linux-gnu"
	refused "never made the earlier one read-only" trace "$MARKER" -- ./gated report
}

a_command_that_cannot_load_fails_as_usual() {
	gated_library
	gcc -shared -o libvtgone.so -x c /dev/null
	gcc -o broken "$ROOT/fixtures/markers/gated.c" -fuse-ld=lld -Wl,--no-as-needed -L. -lvtgone
	run 127 vartap trace "$MARKER" -- ./broken
	has err "libvtgone.so"
}

check every_hit_of_a_command -fuse-ld=bfd
check every_hit_of_a_command -fuse-ld=lld
check every_hit_of_a_command -fuse-ld=lld -no-pie
check every_hit_of_a_command -fuse-ld=lld -static
check every_hit_of_a_command -fuse-ld=lld -Wl,-z,separate-loadable-segments
check every_hit_of_a_command -fuse-ld=lld -Wl,-z,norelro
check every_hit_in_a_library
check counted_too
check a_child_that_execs_is_left_alone
check raised_and_lowered_in_a_process -fuse-ld=bfd
check raised_and_lowered_in_a_process -fuse-ld=lld
check a_child_of_a_process_that_execs_is_left_alone
check lowered_in_a_command_that_outlives_the_run
check lowered_in_a_command_that_outlives_the_run -Wl,-z,norelro
check refused_where_it_cannot_be_safe
check refused_when_nothing_protects_the_first_segment
check a_command_that_cannot_load_fails_as_usual
