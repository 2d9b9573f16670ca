#!/bin/sh
# `vartap trace`: values, targets, conditions, and what is left behind.
# shellcheck disable=SC2016 # specs hold $ words
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

PSM=/usr/lib/libpsm1/libpsm_infinipath.so.1.16
PSM_SPEC='psmi_mpool_get mp->mp_num_obj mp->mp_num_obj_inuse'

service() {
	need_root
	fixture service trace/service.c gcc -g -O2 -pthread
}

psm_host() {
	need_root
	need $PSM
	cp $PSM libpsm_infinipath.so.1
	fixture host trace/psm_host.c gcc -g -O2 $PSM -Wl,-rpath,'$ORIGIN'
}

has_five_pool_hits() {
	same "$(hits out)" "$(for n in 0 1 2 3 4; do
		echo "psmi_mpool_get: mp->mp_num_obj=1024 mp->mp_num_obj_inuse=$n"
	done)"
	has err '5 hits, 0 lost'
}

stripped_library() {
	psm_host
	run 0 vartap trace "$@" "$PSM_SPEC" -- ./host
	has_five_pool_hits
}

maps_library() {
	grep -q "$PWD/libpsm" "/proc/$1/maps"
}

stripped_library_in_a_running_host() {
	psm_host
	spawn ./host go
	host=$spawned
	wait_until maps_library $host
	start_trace -p $host "$PSM_SPEC"
	touch go
	wait "$tracer"
	has_five_pool_hits
	has err 'the target has exited'
}

# values COMPILER FLAG...
values() {
	need_root
	fixture service trace/service.c "$@" -pthread
	run 0 vartap trace \
		'handle attempt request->path n=request->peer.ports[2] request->parent->id backlog served' \
		'handle%return $retval' -- ./service
	same "$(hits out | sed -n '1,2p;5,6p')" \
		'handle: attempt=1 request->path="/odd" n=8001 request->parent->id=7 backlog=4242 served=0
handle__return: $retval=4252
handle: attempt=3 request->path="/odd" n=8003 request->parent->id=7 backlog=4242 served=3
handle__return: $retval=-2'
	has err 'served 10'
	has err '8 hits, 0 lost'
}

parameters_by_default() {
	service
	run 0 vartap trace handle -- ./service
	hits out >lines
	same "$(grep -cE '^handle: request=0x[0-9a-f]+ attempt=[1-4]$' lines)" 4
}

json() {
	service
	need jq
	run 0 vartap trace --json 'got=handle id=request->id request->path request->parent->parent->id:u32' \
		'handle%return' -- ./service
	same "$(head -n 1 out | jq -c '[.event, .func, .comm, .pid == .tid, .values, .missing]')" \
		'["got","handle","service",true,{"id":10,"request->path":"/odd","request->parent->parent->id":null},{"request->parent->parent->id":"null"}]'
	same "$(sed -n 2p out | jq -c '[.return, .duration_ns > 0, .values.attempt, .values["$retval"]]')" \
		'[true,true,1,4252]'
}

# condition CONDITION ATTEMPTS [FEATURES_OFF]
condition() {
	service
	VARTAP_DISABLE=${3:-} run 0 vartap trace "handle attempt if $1" 'tick' -- ./service
	same "$(hits out | sed 's/.*=//' | tr -d '\n')" "$2"
}

kernel_drops_what_it_can() {
	service
	run 0 vartap trace -v -m 1 'spin round if round >= 99998' -- ./service burst
	same "$(hits out)" 'spin: round=99998
spin: round=99999'
	has err 'the kernel keeps only'
	has err '2 hits, 0 lost'
}

losses_add_up() {
	service
	run 0 vartap trace -m 1 'spin round' -- ./service burst
	lost=$(sed -n 's/.* hits*, \([0-9]*\) lost/\1/p' err)
	same $(($(wc -l <out) + lost)) 100000
}

old_kernel() {
	service
	VARTAP_DISABLE=$1 run 0 vartap trace 'handle request->path backlog' 'handle%return attempt $retval' -- ./service
	same "$(hits out | sed -n '3,4p')" 'handle: request->path="/even" backlog=4242
handle__return: attempt=2 $retval=4262'
	has err '8 hits, 0 lost'
}

# targets HITS OPTION...
targets() {
	service
	wanted=$1
	shift
	start_gated ./service gated everywhere
	start_trace "$@" "$target" 'handle attempt'
	touch go
	wait "$tracer"
	has err "$wanted hits, 0 lost"
}

launched_with_threads_and_children() {
	service
	run 0 vartap trace 'handle attempt' -- ./service everywhere
	same "$(awk '{ print $3 }' out | sort -u | wc -l)" 3
	has err '12 hits, 0 lost'
}

every_process_that_runs_the_file() {
	service
	start_trace -x ./service "$@" --max-hits 8 'handle attempt'
	./service 2>/dev/null
	./service 2>/dev/null
	wait "$tracer"
	same "$(awk '{ print $3 }' out | sort -u | wc -l)" 2
	has err '8 hits, 0 lost'
}

several_files() {
	service
	fixture shop demo/shop.c gcc -g -O2
	run 0 vartap trace -x ./shop 'charge units' -x ./service 'handle attempt' -- sh -c './shop; ./service'
	same "$(hits out | cut -d: -f1 | uniq -c | tr -s ' \n' ' ')" ' 3 charge 4 handle '
}

path_with_spaces() {
	service
	mkdir 'my #1 dir'
	mv service 'my #1 dir/the app'
	run 0 vartap trace 'handle attempt' -- './my #1 dir/the app'
	has err '4 hits, 0 lost'
}

deleted_or_replaced() {
	service
	fixture other demo/shop.c gcc -g -O2
	start_gated ./service gated serve
	mv other service
	start_trace -p "$target" "$@" 'handle attempt'
	touch go
	wait "$tracer"
	has err '4 hits, 0 lost'
}

older_copy_is_pointed_out() {
	service
	start_gated ./service gated serve
	cp service new
	mv new service
	run 0 vartap trace -x ./service --duration 10ms handle
	has err "use -p $target"
}

separate_debug_file() {
	service
	need objcopy
	objcopy --only-keep-debug service elsewhere.dbg
	objcopy --strip-all service
	run 0 vartap trace "$@" --debug-file elsewhere.dbg 'handle attempt' -- ./service
	has err '4 hits, 0 lost'
	fixture wrong.dbg demo/shop.c gcc -g -O2
	run 1 vartap trace "$@" --debug-file wrong.dbg 'handle attempt' -- ./service
	has err 'another build'
}

output_file() {
	service
	run 0 vartap trace -o hits.txt 'handle attempt' -- ./service
	same "$(wc -l <hits.txt) $(wc -c <out) $(stat -c %a hits.txt)" '4 0 600'
	run 1 vartap trace -o hits.txt 'handle nothing' -- ./service
	same "$(wc -l <hits.txt)" 4
	run 1 vartap trace -o absent/hits.txt handle -- ./service
	lacks err served
	run 1 vartap trace -o /dev/full handle -- ./service
	has err 'No space left'
}

output_follows_no_strangers_link() {
	service
	echo precious >victim
	ln -s victim planted
	chown -h 65534 planted
	run 1 vartap trace -o planted handle -- ./service
	has err 'belongs to another user'
	same "$(cat victim)" precious
}

status_is_the_commands() {
	service
	run 7 vartap trace handle -- ./service fail
}

specs_from_a_file() {
	service
	printf '\357\273\277# a runbook\r\n\r\n  handle attempt if request->path != "#" # why\r\n\ttick \r\n' >specs
	run 0 vartap trace --specs specs -- ./service
	has err '4 hits, 0 lost'
}

# ends HOW [OPTION...]: the probes go, and the program runs on.
ends() {
	service
	how=$1
	shift
	spawn ./service forever 2>target.err
	target=$spawned
	wait_until grep -q service "/proc/$target/comm"
	start_trace -p "$target" "$@" tick 'tick%return'
	if [ "$how" != itself ]; then
		wait_until has_lines 2 out
		[ "$(probes_of "$tracer")" -gt 0 ]
		kill "-$how" "$tracer"
	fi
	status=0
	wait "$tracer" || status=$?
	case $how in
	KILL | SEGV) wait_until has_no_probes "$tracer" ;;
	*) same "$status $(probes_of "$tracer")" '0 0' && matches err '[0-9]+ hits, 0 lost' ;;
	esac
	touch stop
	wait "$target"
	has target.err served
}

closed_pipe() {
	service
	spawn ./service forever
	wait_until grep -q service "/proc/$spawned/comm"
	sh -c 'echo $$ >pid; exec "$@"' sh "$VARTAP" trace -p "$spawned" tick 2>err | head -n 1 >out
	same "$(wc -l <out) $(probes_of "$(cat pid)")" '1 0'
	kill -0 "$spawned"
}

two_runs_at_once() {
	service
	start_gated ./service gated serve
	start_trace -p "$target" 'handle attempt'
	mkdir second
	(cd second && run 0 vartap trace -p "$target" --duration 10ms handle)
	touch go
	wait "$tracer"
	has err '4 hits, 0 lost'
}

# The first run watches every process, and so also the second, which has the file mapped.
code_is_read_without_breakpoints() {
	service
	run 0 vartap probe -x ./service --return-mode exits --export before 'handle%return $retval'
	start_trace -a -x ./service --return-mode exits 'handle%return $retval'
	vartap probe -x ./service --return-mode exits --export during 'handle%return $retval'
	same "$(cat during)" "$(cat before)"
}

# arming_is_announced COMMAND OPTION...
arming_is_announced() {
	service
	start_gated ./service gated serve
	spawn "$VARTAP" "$@" -p "$target" --probe 'handle attempt' >out 2>err
	wait_until grep -q '^vartap: tracing handle' err
	touch go
	wait "$spawned"
	has err '4 hits, 0 lost'
}

# refuses STATUS CAUSE NEXT_STEP ARGUMENT...
refuses() {
	service
	wanted=$1 cause=$2 next_step=$3
	shift 3
	echo text >plain.txt
	head -c 3000 service >short
	fixture bare trace/service.c gcc -O2 -pthread
	run "$wanted" sh -c 'echo $$ >pid; exec "$@"' sh "$VARTAP" trace "$@"
	has err "$cause"
	has err "$next_step"
	lacks err served
	same "$(grep -c '^vartap: ' err) $(wc -c <out) $(probes_of "$(cat pid)")" '1 0 0'
}

mistyped_key_starts_nothing() {
	service
	run 1 vartap "$1" --probe 'handle attempt' --by atempt -- ./service
	has err 'did you mean attempt'
	lacks err served
}

refuses_without_privilege() {
	service
	cp "$VARTAP" vartap
	run 1 su -s /bin/sh -c './vartap trace handle -- ./service' nobody
	has err root
	lacks err served
}

help_and_version() {
	run 0 vartap --version
	matches out '^vartap [0-9]+\.[0-9]+\.[0-9]+$'
	run 0 vartap --help
	commands=$(sed -n '/^Commands/,/^$/s/^  \([a-z]*\) .*/\1/p' out)
	same "$(echo "$commands" | wc -l)" 14
	for command in $commands; do
		run 0 vartap "$command" --help
		has out Examples:
	done
	run 2 vartap trcae
	has err 'did you mean trace'
}

check stripped_library -x ./libpsm_infinipath.so.1
check stripped_library -x libpsm_infinipath
check stripped_library
check stripped_library_in_a_running_host
for compiler in gcc clang; do
	for level in -O0 -O2; do
		check values $compiler $level -gdwarf-4
		check values $compiler $level -gdwarf-5
	done
done
check values gcc -O2 -gdwarf-2
check values gcc -O0 -gdwarf-3
check values gcc -O2 -g -gdwarf64
check values gcc -O2 -g -no-pie
check values gcc -O2 -g -static
check values gcc -O2 -g -fuse-ld=gold
check values clang -O2 -g -fuse-ld=lld
check values clang -O2 -g -fuse-ld=lld -no-pie
check values gcc -O2 -g -gz -fcf-protection
check parameters_by_default
check json
check condition 'attempt > 2' 34
check condition '2 >= attempt' 12
check condition 'attempt > -1 && attempt != 2' 134
check condition 'attempt < 5000000000' 1234
check condition '!(attempt == 1 || request->id == 40)' 23
check condition 'attempt & 1' 13
check condition 'request->path ~ "/e*" || attempt == 1' 124
check condition 'served < attempt' 12
check condition '!(request->parent->parent->id == 1)' ''
check condition 'request->peer.ports[2] == 8003' 3 multi-site
check kernel_drops_what_it_can
check losses_add_up
for feature in multi-site immediates arrays lost-count inherit-read; do
	check old_kernel $feature
done
check targets 12 -p
check targets 8 --no-inherit -p
check targets 4 -t
check launched_with_threads_and_children
check every_process_that_runs_the_file
check every_process_that_runs_the_file -a
check several_files
check path_with_spaces
check deleted_or_replaced
check deleted_or_replaced -x ./service
check older_copy_is_pointed_out
check separate_debug_file
check separate_debug_file -x ./service
check output_file
check output_follows_no_strangers_link
check status_is_the_commands
check specs_from_a_file
for signal in INT TERM HUP KILL SEGV; do
	check ends $signal
done
check ends itself --duration 100ms
check ends itself --max-hits 3
check closed_pipe
check two_runs_at_once
check code_is_read_without_breakpoints
check arming_is_announced stat
check arming_is_announced record
check arming_is_announced latency
check refuses 1 'not an ELF' '  ' -x plain.txt handle -- ./service
check refuses 1 'cut short' '  ' -x short handle -- ./service
check refuses 1 'No such file' '  ' -x ./absent handle -- ./service
check refuses 1 'no debug info' '$arg1' 'handle attempt' -- ./bare
check refuses 1 "hadnle" 'did you mean handle' hadnle -- ./service
check refuses 1 "no variable 'atempt'" 'did you mean attempt' 'handle atempt' -- ./service
check refuses 1 "no member 'pth'" 'did you mean path' 'handle request->pth' -- ./service
check refuses 1 'service.c:9999' 'line' service.c:9999 -- ./service
check refuses 1 "no variable 'root'" 'vartap probe' 'handle root' -- ./service
check refuses 1 'no process' '  ' -p 4000000 handle
check refuses 1 "no command 'absent'" './absent' handle -- absent
check refuses 2 'handle request->' '^' 'handle request->' -- ./service
check refuses 2 '$retval exists only' 'handle%return' 'handle $retval' -- ./service
check refuses 1 atempt 'did you mean attempt' 'handle attempt if atempt > 1' -- ./service
check refuses 2 'nobody to watch' '-p PID' handle
check refuses 2 'unknown option --jsno' 'did you mean --json' --jsno handle -- ./service
check refuses 2 'hnadle' 'did you mean' --switch-on hnadle handle -- ./service
check mistyped_key_starts_nothing stat
check mistyped_key_starts_nothing latency
check refuses_without_privilege
check help_and_version
