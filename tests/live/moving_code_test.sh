#!/bin/sh
# Programs that copy their code, debuggers' breakpoints, and files that change during a run.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

build() {
	need_root
	fixture mover hosts/mover.c "$@" -g
}

build_node() {
	build gcc -O2 -DNODE -rdynamic
}

a_mover_is_refused() {
	build "$@"
	run 1 vartap trace serve -- ./mover move serve
	has err 'can move its code'
	same "$(cat out)" ''
	run 1 vartap trace -x ./mover serve -- sh -c './mover move serve'
	has err 'can move its code'
	run 1 vartap trace -a -x ./mover serve -- true
	has err 'can move its code'
	run 1 vartap probe -n -x ./mover serve
	has err 'can move its code'
	start_gated ./mover wait move serve
	run 1 vartap trace -p "$target" serve
	has err 'can move its code'
}

the_user_can_vouch_that_code_stays() {
	build gcc -O2
	run 0 vartap trace --code-stays 'serve n' -- ./mover serve
	has out 'serve: n=1'
}

a_mapping_elsewhere_is_no_move() {
	build "$@"
	run 0 vartap trace 'serve n' -- ./mover move serve
	has out 'serve: n=2'
}

a_preloaded_mover_is_refused() {
	build gcc -O2 -DUNSEEN
	fixture libmove.so hosts/mover.c gcc -O2 -shared -fPIC -DLARGE
	LD_PRELOAD=$PWD/libmove.so run 1 vartap trace serve -- ./mover serve
	has err 'of libmove.so'
}

a_stripped_static_mover_is_refused() {
	need "$1"
	build "$@" -static
	address=$(nm mover | sed -n 's/ T serve$//p')
	strip mover
	run 1 vartap trace "0x$address" -- ./mover move serve
	has err 'can move its code'
}

a_plugin_that_the_program_names_is_refused() {
	build gcc -O2 '-DPLUGIN="./libmove.so"'
	fixture libmove.so hosts/mover.c gcc -O2 -shared -fPIC
	run 1 vartap trace serve -- ./mover load move serve
	has err 'of libmove.so'
}

a_plugin_that_comes_unannounced_ends_the_probes() {
	build gcc -O2 '-DPLUGIN=getenv("PLUGIN")'
	fixture libmove.so hosts/mover.c gcc -O2 -shared -fPIC
	export PLUGIN=./libmove.so
	start_gated ./mover wait load wait move serve >said
	start_trace -p "$target" serve
	touch go
	wait_until has_ended "$tracer"
	has err 'has loaded a library that can move its code'
	touch go
	wait "$target"
	has said 'served 10'
}

a_moved_site_is_an_error_and_the_rest_is_traced() {
	build gcc -O2
	start_gated ./mover move wait serve
	run 1 vartap trace -p "$target" serve
	has err 'no longer lies in the mapping'
	start_trace -p "$target" "mover.c:$(line_of hosts/mover.c 'printf("served') i"
	touch go
	wait "$tracer"
	has out 'i=3'
}

# If the program is held up after its move, vartap may take the copy out in time.
a_death_by_sigtrap_is_explained() {
	build gcc -O2 -DUNSEEN
	run 133 vartap trace -x ./mover serve -- sh -c 'ulimit -c 0; ./mover move serve && kill -TRAP $$'
	has err 'died of SIGTRAP'
}

a_copied_breakpoint_is_taken_out() {
	build gcc -O2 -DUNSEEN
	start_gated ./mover wait move wait serve >said
	start_trace -p "$target" serve
	rm waiting
	touch go
	wait_until test -f waiting
	[ "$1" = soon ] || kill -INT "$tracer"
	wait_until grep -q 'has taken them out' err
	touch go
	wait "$target"
	has said 'served 8'
}

node_is_refused_only_with_its_setting() {
	build_node
	run 1 vartap trace serve -- ./mover --use-largepages=on serve
	has err 'the command has --use-largepages'
	NODE_OPTIONS='--trace-gc --use-largepages=on' run 1 vartap trace serve -- ./mover serve
	has err 'the command has --use-largepages'
	run 0 vartap trace -x ./mover 'serve n' -- sh -c './mover serve; ./mover --use-largepages=off serve'
	same "$(hits out)" 'serve: n=1
serve: n=2'
}

a_later_node_with_the_setting_is_spared() {
	build_node
	run 0 vartap trace -o hits "$@" -x ./mover 'serve n' -- sh -ec './mover serve
		./mover --use-largepages=on serve; NODE_OPTIONS=--use-largepages=on ./mover - - serve'
	same "$(xargs <out)" 'served 2 served 4 served 6'
	same "$(hits hits)" 'serve: n=1'
	has err 'with --use-largepages'
}

a_later_node_is_spared_while_vartap_is_stopped() {
	build_node
	start_trace -a -x ./mover serve
	kill -STOP "$tracer"
	./mover serve >said
	./mover --use-largepages=on serve >>said
	same "$(xargs <said)" 'served 2 served 4'
}

without_fanotify_node_needs_a_process() {
	build_node
	VARTAP_DISABLE=fanotify run 1 vartap trace -a -x ./mover serve -- true
	has err 'use -p'
}

a_debuggers_breakpoint_is_refused() {
	need gdb
	build gcc -O2 -DUNSEEN
	start_gated ./mover wait serve >said
	spawn gdb -nx -batch -p "$target" -ex 'set breakpoint always-inserted on' -ex 'break *serve' \
		-ex 'shell touch set' -ex continue -ex delete -ex continue >gdb.out 2>&1
	wait_until test -f set
	run 1 vartap trace --exact-site -p "$target" serve
	has err 'a debugger has a breakpoint at serve'
	touch go
	wait_until grep -q 'served 4' said
}

a_replaced_file_is_said() {
	build gcc -O2 -DUNSEEN
	run 0 vartap trace -x ./mover serve -- sh -c './mover serve; cp mover new; mv new mover; ./mover serve'
	has err 'was replaced during the run'
}

an_overwritten_file_loses_its_probes() {
	fixture other hosts/probed.c gcc -g -O0 -static
	build gcc -O2 -DUNSEEN
	start_trace -a -x ./mover serve
	touch mover
	dd if=other of=mover conv=notrunc 2>/dev/null
	wait_until has_ended "$tracer"
	same "$(grep -c 'was overwritten' err)" 1
}

check a_mover_is_refused gcc -O0
check a_mover_is_refused clang -O2 -DREFILL
check a_mover_is_refused gcc -O2 -DREFILL -fno-plt
check a_mover_is_refused gcc -O2 -DWRAPPED
check a_mover_is_refused gcc -O2 -static
check a_mover_is_refused gcc -O0 -DINLINE
check a_mover_is_refused gcc -O2 -DINLINE -DREFILL
check a_mover_is_refused clang -O2 -DINLINE
check a_stripped_static_mover_is_refused gcc -O2
[ "$(uname -m)" != x86_64 ] || check a_stripped_static_mover_is_refused musl-gcc -O2
check a_plugin_that_the_program_names_is_refused
check a_plugin_that_comes_unannounced_ends_the_probes
check a_mapping_elsewhere_is_no_move gcc -O2 -DELSEWHERE
check a_mapping_elsewhere_is_no_move clang -O2 -DELSEWHERE
check a_mapping_elsewhere_is_no_move gcc -O0 -DTRAMPOLINES
check a_mapping_elsewhere_is_no_move clang -O2 -DTRAMPOLINES
check the_user_can_vouch_that_code_stays
check a_preloaded_mover_is_refused
check a_moved_site_is_an_error_and_the_rest_is_traced
check a_death_by_sigtrap_is_explained
check a_copied_breakpoint_is_taken_out soon
check a_copied_breakpoint_is_taken_out at_the_end
check node_is_refused_only_with_its_setting
check a_later_node_with_the_setting_is_spared
check a_later_node_with_the_setting_is_spared -a
check a_later_node_is_spared_while_vartap_is_stopped
check without_fanotify_node_needs_a_process
check a_debuggers_breakpoint_is_refused
check a_replaced_file_is_said
check an_overwritten_file_loses_its_probes
