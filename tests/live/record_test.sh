#!/bin/sh
# record, script and evlist on a real kernel: perf's runbooks, and files that end badly.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

GROUP=record_test_$$
PSM_NAME=libpsm_infinipath.so.1
PSM=/usr/lib/libpsm1/$PSM_NAME.16

prepare() {
	need_root
	fixture "${1:-code}" recordings/recorded.c gcc -g -O0 -pthread
}

script() {
	vartap script "$@" </dev/null
}

# has_hits TEXT: whether perf.data, open or closed, has it yet.
has_hits() {
	script 2>/dev/null | grep -qF -- "$1"
}

# values FILE: perf's text without what comes before the values.
values() {
	sed 's/^[^(]*([0-9a-f <-]*) *//' "$1"
}

runbook_of_a_library() {
	need_root
	need $PSM
	cp $PSM $PSM_NAME
	fixture host trace/psm_host.c gcc -g -O2 $PSM
	on_exit "$VARTAP probe -d '$GROUP:*'"
	vartap probe -x ./$PSM_NAME "$GROUP:nobj=psmi_mpool_get mp->mp_num_obj"
	vartap probe -x ./$PSM_NAME "$GROUP:nused=psmi_mpool_get mp->mp_num_obj_inuse"
	spawn "$VARTAP" record -e "$GROUP:nobj" -e "$GROUP:nused" -a
	wait_until test -s perf.data
	LD_LIBRARY_PATH=$PWD ./host
	kill -INT "$spawned"
	wait "$spawned"
	run 0 script
	same "$(cat err)" ''
	matches out "^ +host +[0-9]+ \[[0-9]{3}\] +[0-9.]+:  $GROUP:nobj: \([0-9a-f]+\) mp_num_obj=0x400$"
	same "$(sed -n 's/.* mp_num_obj_inuse=//p' out | xargs)" '0x0 0x1 0x2 0x3 0x4'
	same "$(grep -c :nobj out)" 5

	spawn "$VARTAP" stat -a -e "$GROUP:nobj" -I 1000 2>counts
	wait_until grep -q "$GROUP:nobj" counts
	LD_LIBRARY_PATH=$PWD ./host
	kill -INT "$spawned"
	wait "$spawned"
	same "$(awk -v event="$GROUP:nobj" '$3 == event { n += $2 } END { print n }' counts)" 5
	has counts 'mp->mp_num_obj: last=1024 min=1024 mean=1024 max=1024 sum=5120'
}

runbook_of_python_handlers() {
	prepare "code$$"
	need python3
	on_exit "$VARTAP probe -d 'probe_code$$:*'"
	vartap probe -x ./code$$ --add='add_with_sleep:0 sleep_us'
	vartap probe -x ./code$$ --add='add_with_sleep%return'
	vartap record -e "probe_code$$:add_with_sleep" -e "probe_code$$:add_with_sleep__return" ./code$$
	script -g python
	run 0 script -s perf-script.py
	same "$(sed -n '1p;$p' out)" "in trace_begin
in trace_end"
	same "$(sed -n 's/.*__add_with_sleep .*sleep_us=//p' out | xargs)" '100 200 300'
	same "$(grep -c '__add_with_sleep__return .*__probe_func=.*__probe_ret_ip=' out)" 3
}

runbook_of_a_timed_run() {
	prepare "my_prog$$"
	on_exit "$VARTAP probe -d 'probe_my_prog$$:*'"
	vartap probe -x ./my_prog$$ -a 'isprime a'
	spawn ./my_prog$$ forever
	vartap record -e "probe_my_prog$$:isprime" -aR sleep 1
	run 0 script
	matches out "probe_my_prog$$:isprime: \([0-9a-f]+\) a=[0-9]+$"
	same "$(vartap evlist </dev/null)" "probe_my_prog$$:isprime"
}

a_recording_stands_alone_and_says_what_trace_says() {
	prepare
	# shellcheck disable=SC2016
	set -- 'ship order order->customer order->price order->state *order' \
		'add_with_sleep%return a $retval'
	vartap trace --json "$1" "$2" -- ./code >live
	vartap record --probe "$1" --probe "$2" ./code
	rm code
	run 0 script --json
	for file in live out; do
		sed -E 's/^.*"event"/"event"/; s/"0x[0-9a-f]{4,}"/P/; s/"duration_ns":[0-9]+/D/' \
			$file >$file.kept
	done
	same "$(cat out.kept)" "$(cat live.kept)"
	has out '"order->customer":"ada","order->price":19.5,"order->state":"PAID"'
	has out '"missing":{"order->customer":"null"'
	has out '"duration_ns":'
	run 0 script --pretty
	has out 'order->customer="ada" order->price=19.5 order->state=PAID'
	run 0 script --csv
	has out ',ada,19.5,PAID,'
	has out ',0x0,<null>,<null>,<null>,'
}

the_file_is_private_and_the_earlier_one_is_kept() {
	prepare
	umask 0
	vartap record --probe 'isprime a' ./code
	vartap record --probe 'greet delta' --filter 'delta < 0' ./code
	same "$(stat -c %a perf.data)" 600
	script >new
	same "$(values new)" 'delta=-4'
	same "$(script -i perf.data.old | wc -l)" 9

	run 1 vartap record --probe no_such_function ./code
	same "$(script)" "$(cat new)"
	run 1 vartap record -o no/such/folder --probe isprime -x ./code touch started
	[ ! -e started ] || fail "the command ran"
}

a_link_of_another_user_is_not_followed() {
	prepare
	echo precious >victim
	ln -s victim perf.data
	chown -h 65534 perf.data
	run 1 vartap record --probe isprime ./code
	same "$(cat victim)" precious
}

perf_chooses_cpus_in_a_saved_stream() {
	prepare
	need perf
	run 0 vartap record -o - --probe 'isprime a' ./code
	mv out piped
	vartap script -i - --save perf.data <piped
	same "$(script --json)" "$(script --json -i piped)"
	cpu=$(script --json | sed -n '1s/.*"cpu":\([0-9]*\).*/\1/p')
	same "$(perf script -C "$cpu")" "$(script -C "$cpu" -i piped)"
	script -i piped --max-hits 2 --save perf.data
	same "$(script | wc -l)" 2
	run 2 vartap script -i perf.data --save perf.data
}

the_command_keeps_its_status_and_stays_out_of_a_pipe() {
	prepare
	run 3 vartap record -o - -x ./code --probe 'isprime a' sh -c './code; echo chatter; exit 3'
	has err chatter
	mv out piped
	same "$(script -i piped | wc -l)" 9
	same "$(vartap record -q -o - --probe 'isprime a' ./code | vartap script | wc -l)" 9
}

a_killed_recorder_leaves_a_file_that_opens() {
	prepare
	spawn ./code forever
	spawn "$VARTAP" record -p "$spawned" -x ./code --probe 'isprime a'
	on_exit "$VARTAP clean"
	wait_until has_hits isprime
	script >before 2>/dev/null
	kill -9 "$spawned"
	wait "$spawned" || true
	run 0 script
	has err 'perf.data was not closed'
	same "$(head -n "$(wc -l <before)" out)" "$(cat before)"
}

a_full_disk_leaves_a_file_that_opens() {
	prepare
	mkdir small
	mount -t tmpfs -o size=64k none small || skip "needs to mount a tmpfs"
	on_exit "umount small"
	spawn ./code forever
	run 1 vartap record -o small/perf.data -p "$spawned" -x ./code --probe 'isprime a'
	has err 'No space left'
	run 0 script -i small/perf.data
	has err 'was not closed'
	[ "$(wc -l <out)" -gt 300 ] || fail "too few hits in 64 KB"
	lacks $TRACEFS/uprobe_events "$PWD/code"
}

max_size_ends_the_run() {
	prepare
	spawn ./code forever
	run 0 vartap record --max-size 20K -p "$spawned" -x ./code --probe 'isprime a'
	has err 'reached --max-size'
	written=$(sed -n 's/.*wrote \([0-9]*\) hits.*/\1/p' err)
	size=$(wc -c <perf.data)
	[ $((size > 18000 && size <= 20480)) = 1 ] || fail "$size bytes"
	run 0 script
	same "$(wc -l <out) $(cat err)" "$written "
	run 2 vartap record --max-size 1K -x ./code --probe 'isprime a' touch started
	has err 'no room for hits'
	same "$(wc -c <perf.data) $(find . -name '*.old' -o -name started)" "$size "
}

the_highest_frequency_is_the_kernels() {
	prepare
	run 0 vartap record -F max -e cpu-clock true
	run 2 vartap record -F often true
	has err "or max, not 'often'"
}

every_hit_is_kept_or_counted_as_lost() {
	prepare
	vartap record -m 1 --probe 'isprime a' ./code burst 20000
	script --show-lost-events >out
	same "$(awk '/PERF_RECORD_LOST/ { n += $NF - 1 } END { print n + NR }' out)" 40000
}

a_damaged_file_gives_what_is_whole() {
	prepare
	vartap record --probe 'isprime a' ./code burst 500
	script >whole
	head -c 50000 perf.data >cut.data
	run 1 script -i cut.data
	matches err 'cut.data is damaged at byte (49[0-9]{3}|50000)'
	[ "$(wc -l <out)" -gt 400 ] || fail "too few hits"
	same "$(cat out)" "$(head -n "$(wc -l <out)" whole)"

	: >empty
	run 1 script -i empty
	has err 'empty is empty'
	run 1 script -i whole
	has err 'whole is not a perf.data file'
}

strings_are_data() {
	prepare
	vartap record --probe 'greet name=name:string' ./code hostile
	for view in --ns --pretty --json --csv; do
		run 0 script $view
		same "$(grep -c greet out)" 7
		same "$(tr -d '\n -~\303\251' <out | wc -c)" 0
	done
	has out ",'=cmd|"
	has out ",\"'@SUM(1,2)\""
	has out ",\"'=\\x1b[1m,"

	need python3
	script --json | python3 -c 'import json, sys; [json.loads(line) for line in sys.stdin]'
	echo 'raise SystemExit("imported from the current folder")' >json.py
	cat >exact.py <<-'EOF'
		seen = []
		def trace_unhandled(name, context, fields):
		    seen.append(fields["name"])
		def trace_end():
		    assert seen[0] == b"\033[2J\033]0;title\007", seen
		    assert seen[1] == 'line\nbreak "quoted" back\\slash', seen
		    assert seen[4] == b"\xff\xfe caf\xc3\xa9 \xc2\x9b", seen
		    print(len(seen))
	EOF
	same "$(script -s exact.py)" 7
	script -g python
	run 0 script -s perf-script.py
	lacks out "$(printf '\033')"
	[ ! -e owned ] || fail "a string ran as code"
}

python_gets_values_by_type() {
	prepare
	need python3
	vartap record --probe 'g:s=ship in=order->codes[2] order->price order->at' ./code
	cat >show.py <<-'EOF'
		import sys
		from Core import autodict
		from Util import nsecs
		def g__s(name, context, cpu, secs, ns, pid, comm, chain, ip, code, price, at, sample):
		    assert nsecs(secs, ns) == sample["sample"]["time"]
		    assert sample["symbol"] == "ship" and sample["dso"].endswith("/code")
		    print(sys.argv[1], code, price, at, sample["missing"].get("price"))
		def trace_end():
		    sys.exit(4)
	EOF
	run 4 script -s show.py word
	same "$(cat out)" "word -9 19.5 {'x': 1, 'y': -2} None
word None None None null"
	script -g python
	run 0 script -s perf-script.py
	has out 'in_=-9'
	rm code
	run 0 script -s perf-script.py
	same "$(cat err)" ''

	echo 'def g__s(*arguments): 1 / 0' >broken.py
	run 1 script -s broken.py
	has err ZeroDivisionError
	run 1 env PATH=/nonexistent "$VARTAP" script -i perf.data -s show.py
	has err 'needs python3'
	has err '--json'
}

no_reader_overwrites_its_recording() {
	prepare
	vartap record --probe 'isprime a' ./code
	cp perf.data kept
	for call in 'script -o' 'script -g python -o' 'report -o' 'report --flame' 'stat -o'; do
		# shellcheck disable=SC2086
		run 2 vartap $call ./perf.data -i perf.data
		has err 'would overwrite the recording'
	done
	cmp kept perf.data
}

# On a machine with or without hardware counters.
asking_for_cycles_stops_nothing() {
	prepare
	run 0 vartap record -e cycles:u ./code
	run 0 vartap evlist -i perf.data
	matches out '^(cycles|cpu-clock):u$'
	run 0 vartap stat -x, -e cycles --probe isprime ./code
	matches err '^9,,probe_code:isprime,'
}

csv_headings_differ() {
	prepare
	vartap record --probe 'isprime pid=a a' ./code
	same "$(script --csv | head -n 1)" time_ns,pid,tid,cpu,comm,event,func,duration_ns,values.pid,a
}

flags_that_vartap_lacks_are_refused_by_name() {
	run 2 vartap record -z -e x true
	has err '-z (--compression-level) is not supported'
	run 2 vartap record -c 10 --probe f true
	has err 'every hit of a probe'
	run 2 script --itrace=i
	has err '--itrace is not supported'
	run 2 script -F comm,brstack
	has err "'brstack'"
	run 2 script -g perl
	run 2 script --time 10%/11
	run 2 script --time 10%/1 -i -
	run 2 vartap report --header
	has err "perf's --header is not supported"
	run 2 vartap record -e cycles:pp true
	has err modifiers
	run 2 script --json --csv
	run 1 script
	has err 'cannot open perf.data'
}

check runbook_of_a_library
check runbook_of_python_handlers
check runbook_of_a_timed_run
check a_recording_stands_alone_and_says_what_trace_says
check the_file_is_private_and_the_earlier_one_is_kept
check a_link_of_another_user_is_not_followed
check perf_chooses_cpus_in_a_saved_stream
check the_command_keeps_its_status_and_stays_out_of_a_pipe
check a_killed_recorder_leaves_a_file_that_opens
check a_full_disk_leaves_a_file_that_opens
check max_size_ends_the_run
check the_highest_frequency_is_the_kernels
check every_hit_is_kept_or_counted_as_lost
check a_damaged_file_gives_what_is_whole
check strings_are_data
check csv_headings_differ
check no_reader_overwrites_its_recording
check asking_for_cycles_stops_nothing
check python_gets_values_by_type
check flags_that_vartap_lacks_are_refused_by_name
