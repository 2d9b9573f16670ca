#!/bin/sh
# latency --tree, live and on recordings.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# set_up [COMPILER FLAG...]
set_up() {
	need_root
	need python3
	[ $# -gt 0 ] || set -- gcc -O2
	fixture libstore.so stats/requests.c "$@" -g -DLIBRARY -shared -fPIC
	fixture server stats/requests.c "$@" -g -L. -lstore '-Wl,-rpath,$ORIGIN'
}

# tree ARGUMENT...: leaves the lines of all trees in ./paths.
tree() {
	run 0 vartap latency --json -o json "$@"
	python3 "$ROOT/tests/lib/tree_paths.py" <json >paths
}

# Durations are only ever compared with the least that the fixture's sleeps allow.
takes() {
	took=$(grep -F -- "$1 " paths | head -n 1 | sed 's/.* \([0-9]*\)ms$/\1/')
	[ "${took:-0}" -ge "$2" ] || fail "$1 is under $2 ms in: $(cat paths)"
}

shape() {
	sed -n "s|^$1;\(.*\) [0-9]*ms\$|\1|p" paths
}

is_the_slow_request() {
	same "$(shape /slow)" 'parse_header 4
run_query 2
run_query;store_read 2
run_query;store_read;wait_for_disk 2
*render_page 1
reply 1
reply;send_bytes 1
reply;send_bytes;usleep 1'
	takes '/slow;run_query;store_read;wait_for_disk' 30
	takes '/slow;*render_page' 2
	takes '/slow;reply;send_bytes;usleep' 3
	has paths 'all;parse_header 8 '
	has paths 'all;run_query;store_read 4 '
}

finds_the_callees() {
	set_up "$@"
	tree --tree 'handle_request req->path' -- ./server
	is_the_slow_request
}

prints_slow_calls_as_text() {
	need_root
	fixture server stats/requests.c gcc -g -O2 -DALONE
	run 0 vartap latency --tree=1 --over 29ms 'handle_request req->path' -- ./server
	has out 'req->path="/slow"'
	matches out '^ +total +own +probes +calls$'
	matches out 's +4    parse_header$'
	matches out 's +1    \(pointer\) render_page$'
	matches out 's +8    parse_header$'
	lacks out store_read
	run 0 vartap latency --tree reply -- ./server
	matches out 's +2      usleep$'
}

further_specs_add_functions_and_values() {
	set_up
	tree --tree=1 'handle_request req->path' 'run_query sql' render_page wait_for_disk -- ./server
	has paths '/slow;run_query(select 1) 1 '
	takes '/slow;run_query(select *);store_read;wait_for_disk(30);usleep' 30
	has paths '/slow;*render_page;draw_rows 1 '
	lacks paths outside
	same "$(grep -c '"histogram"' json)" 1
}

a_named_tail_call_has_one_line() {
	set_up
	tree --tree reply send_bytes -- ./server
	same "$(shape all)" 'send_bytes 2
send_bytes;usleep 2'
}

an_inlined_function_has_its_own_calls() {
	set_up
	tree --tree=1 welcome greet -- ./server
	same "$(shape call)" 'parse_header 2
greet 1
greet;draw_rows 1'
}

recursion_is_merged_once() {
	set_up gcc -O1
	tree --tree 'descend levels' -- ./server
	has paths '2;descend(1);descend(0);parse_header 1 '
	has paths 'all 1 '
	has paths 'all;parse_header 1 '
}

a_call_that_is_left_has_no_line() {
	set_up gcc -O0
	tree --tree=1 try_once -- ./server
	has paths 'all;parse_header 1 '
	lacks paths give_up
}

reads_a_recording() {
	set_up
	run 0 vartap record --tree --probe 'handle_request%return req->path' ./server
	tree -i perf.data --tree
	is_the_slow_request
	tree -i perf.data --tree=1 handle_request --filter 'req->path == "/fast"'
	has paths 'all;run_query 2 '
	lacks paths store_read
	run 0 vartap latency -i perf.data
	lacks out parse_header
}

each_goroutine_has_its_tree() {
	need_root
	need python3
	fixture server stats/requests.go go
	tree --tree=2 'main.handle steps' -- ./server
	for steps in 1 2 3 4; do
		has paths "$steps;main.step;time.Sleep $steps "
	done
}

writes_slices_and_a_flame_graph() {
	set_up
	run 0 vartap latency --tree --chrome --flame flame.svg handle_request -- ./server
	python3 - <<-'END'
		import json, xml.etree.ElementTree as xml
		events = json.load(open("out"), parse_float=lambda us: int(us.replace(".", "")))
		slices = [e for e in events["traceEvents"] if e["ph"] == "X"]
		spans = [(e["ts"], e["ts"] + e["dur"]) for e in slices]
		assert not any(a < c < b < d for a, b in spans for c, d in spans), spans
		assert [e["name"] for e in slices].count("parse_header") == 8, slices
		titles = [t.text.split("\n")[0] for t in xml.parse("flame.svg").iterfind(".//{*}title")]
		assert {"handle_request", "wait_for_disk", "(pointer) render_page"} <= set(titles), titles
	END
}

the_guard_takes_the_dear_leaf() {
	set_up
	spawn ./server serve
	wait_until test "/proc/$spawned/exe" -ef server
	"$VARTAP" latency --tree --json -o json -p "$spawned" serve 2>err &
	tracer=$!
	on_exit "kill -9 $tracer"
	wait_until grep -qs '"removed"' json
	kill -INT "$tracer"
	wait "$tracer"
	python3 "$ROOT/tests/lib/tree_paths.py" <json >paths
	has paths 'all;checksum lost mix'
	has err 'removed callees'
	lacks err 'removed probe'
}

# probe_ns NAME: of the last line of that function in ./json.
probe_ns() {
	grep -o "\"func\":\"$1\",[^[]*" json | tail -n 1 | sed 's/.*"probe_ns":\([0-9]*\).*/\1/'
}

a_tail_call_pays_for_its_probe() {
	set_up
	tree --tree=1 reply -- ./server
	[ "$(probe_ns send_bytes)" -gt 0 ] || fail "no share in: $(cat json)"
}

refuses() {
	wanted=$1
	shift
	run 2 vartap "$@" -- true
	has err "$wanted"
}

check finds_the_callees gcc -O2
check finds_the_callees gcc -O0
check finds_the_callees gcc -O2 -fno-plt -fcf-protection
check finds_the_callees clang -O2 -fno-unroll-loops
check prints_slow_calls_as_text
check further_specs_add_functions_and_values
check a_named_tail_call_has_one_line
check an_inlined_function_has_its_own_calls
check a_tail_call_pays_for_its_probe
check recursion_is_merged_once
check a_call_that_is_left_has_no_line
check reads_a_recording
check each_goroutine_has_its_tree
check writes_slices_and_a_flame_graph
check the_guard_takes_the_dear_leaf
check refuses 'a depth from 1' latency --tree=0 f
check refuses '--flame needs --tree' latency --flame x.svg f
check refuses 'not a span' latency --tree --from a --to b
