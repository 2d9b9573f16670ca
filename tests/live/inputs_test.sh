#!/bin/sh
# The options that work alike on a live run and on a recording, in every command.
# shellcheck disable=SC2016 # specs hold $ words
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	need_root
	fixture worker stats/worker.c gcc -g -O0 -pthread
}

record_worker() {
	set_up
	run 0 vartap record "$@" --probe 'handle units' --probe 'nap sleep_us' \
		--probe 'nap%return $retval' ./worker
}

# column FILE HEADING: that column of a CSV file, on one line.
column() {
	awk -F, -v name="$2" 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) n = i; next }
		{ printf "%s ", $n }' "$1"
}

script_chooses_events_and_filters() {
	record_worker
	run 0 vartap script --csv -e nap
	same "$(column out sleep_us)" '1000 1000 1000 60000 '
	run 0 vartap script --csv -e handle --filter 'units > 6' -e nap --filter 'sleep_us > 1000'
	same "$(column out event)" 'handle handle nap '
	run 0 vartap script --csv --filter 'units < -1'
	same "$(column out units)" '-2 -2 '
	run 0 vartap script --csv --max-hits 2 -e handle -c helper
	same "$(column out units)" '-2 -1 '
	run 1 vartap script -e handel
	has err 'did you mean handle?'
	run 1 vartap script --filter 'unist > 1'
	has err 'units'
}

summaries_choose_among_a_recordings_hits() {
	record_worker
	tid=$(vartap script --csv -c helper --max-hits 1 | tail -n 1 | cut -d, -f3)
	run 0 vartap stat -i perf.data -x, -e handle -t "$tid"
	same "$(cut -d, -f1 err)" 10
	run 0 vartap stat -i perf.data -x, -e handle --comms helper --filter 'units >= 0'
	same "$(cut -d, -f1 err)" 8
	run 0 vartap latency -i perf.data --json --max-hits 3
	has out '"calls":3,'
	run 0 vartap report -n -e handle --filter 'units == 3' --sort units
	matches out '100.00% +2 +3'
}

options_say_which_input_they_are_for() {
	record_worker
	for option in -a --no-inherit '-m 16' '--strsize 9' '--duration 1s' '--exec worker'; do
		# shellcheck disable=SC2086 # an option and its value
		run 2 vartap latency -i perf.data $option
		has err "so ${option%% *} does not apply"
	done
	run 2 vartap stat --comms worker --probe nap ./worker
	has err '--comms chooses among the hits of a recording'
	run 2 vartap script --show-task-event5
	lacks err 'did you mean --show-task-events'
	run 2 vartap stat -p $$ 'nap sleep_us'
	has err "write --probe 'nap sleep_us'"
}

latency_shows_a_recordings_stacks() {
	record_worker -g
	run 0 vartap latency -i perf.data -g --over 50ms
	matches out 'nap__return: sleep_us=60000 '
	matches out '^    do_round '
	record_worker
	run 1 vartap latency -i perf.data -g --each
	has err 'holds no stacks'
}

trace_has_every_format() {
	set_up
	need python3
	run 0 vartap trace --csv -o hits.csv --reltime 'nap sleep_us' -- ./worker
	same "$(column hits.csv sleep_us)" '1000 1000 1000 60000 '
	matches hits.csv '^0,'
	run 0 vartap trace --chrome -o hits.json 'nap%return' -- ./worker
	same "$(python3 -c 'import json; print(sum(e["ph"] == "X"
		for e in json.load(open("hits.json"))["traceEvents"]))')" 4
}

a_switch_names_a_return_as_its_spec_does() {
	set_up
	run 0 vartap trace --csv -o hits.csv --switch-off end 'end=nap%return' 'nap sleep_us' -- ./worker
	same "$(column hits.csv event)" 'nap '
}

max_hits_counts_what_a_switch_lets_through() {
	set_up
	run 0 vartap trace --csv -o hits.csv --max-hits 2 --switch-on nap handle 'nap sleep_us' -- ./worker
	same "$(column hits.csv sleep_us)" '1000 1000 '
}

max_hits_leaves_a_trees_callees_out() {
	set_up
	run 0 vartap latency --json --tree --max-hits 2 nap -- ./worker
	matches out '^\{"func":"nap",.*"calls":2,"unpaired":0,.*"func":"usleep","calls":2,'
}

# All naps lie inside do_round, so a switch that waited for its return would let none through.
latency_does_not_time_a_named_switch() {
	set_up
	run 0 vartap latency --json --switch-on go go=do_round nap -- ./worker
	matches out '^\{"func":"nap",.*"calls":4,'
	lacks out do_round
}

a_recordings_ends_are_named_as_its_events_are() {
	set_up
	run 0 vartap record --probe 'nap sleep_us' --probe 'nap%return $retval' \
		--probe 'end=nap_briefly%return' ./worker
	run 0 vartap latency -i perf.data --json --from nap --to end
	has out '"calls":1,"unpaired":3,'
	run 0 vartap latency -i perf.data --json --from nap --to nap__return --filter '$retval == 60'
	has out '"calls":1,"unpaired":3,'
	run 1 vartap latency -i perf.data --from nap --to nap_briefly
	has err "no event 'nap_briefly'"
}

stat_takes_stacks_as_it_is_told() {
	set_up
	run 0 vartap stat --json --probe nap --by stack --call-graph dwarf,16384 --max-stack 2 ./worker
	has err '"count":4,"by":{"stack":["nap","do_round"'
	lacks err '"main"'
	run 2 vartap stat --probe nap --call-graph dwarf ./worker
	has err 'need --by caller or --by stack'
}

files_in_utf16_are_named_as_such() {
	set_up
	need python3 iconv
	vartap probe -x ./worker --export - nap | iconv -t UTF-16 >plan
	run 1 vartap trace --plan plan -- ./worker
	has err 'plan is in UTF-16'
	echo pass | iconv -t UTF-16 >handler.py
	run 1 vartap script -i "$ROOT/fixtures/released/worker.data" -s handler.py
	has err 'save it as UTF-8'
}

top_keeps_the_busiest_rows() {
	record_worker
	run 0 vartap stat --probe 'handle units' --by 'job->size,job->owner' --top 1 ./worker
	matches err '^ +8 .*job->size=LARGE'
	matches err '^ +12 .*:handle  \(other\)$'
	has err '# units: last=7 min=2 mean=4.5 max=7 sum=54'
	run 0 vartap stat -i perf.data --top 1 -x,
	same "$(cut -d, -f1,3 err | tr '\n' ' ')" '20,probe_worker:handle 8,(other) '
	run 0 vartap latency --top 1 --json nap handle nap_briefly -- ./worker
	matches out '^\{"func":"nap",.*"calls":4,'
	matches out '^\{"func":"\(other\)",.*"other":true,"calls":21,'
}

# within FILE BEFORE AFTER: its first time of day lies between the two, and in the zone of TZ.
within() {
	shown=$(grep -oE '[0-9-]{10}T[0-9:]{8}\.[0-9]{6}-05:30' "$1" | head -n 1)
	[ -n "$shown" ] || fail "no time of day in: $(cat "$1")"
	if [ "$(date -d "$shown" +%s)" -lt "$2" ] || [ "$(date -d "$shown" +%s)" -gt "$3" ]; then
		fail "$shown is not from $2 to $3"
	fi
}

wall_gives_times_of_day() {
	export TZ=XXX5:30
	before=$(date +%s)
	record_worker
	vartap trace --wall -o text nap -- ./worker
	vartap trace --wall --json -k raw -o json nap -- ./worker
	vartap latency --wall --each -o calls nap -- ./worker
	after=$(date +%s)
	vartap script --wall >shown
	vartap script --wall --csv >csv
	vartap stat -i perf.data --wall -I 10 -o counts
	for file in text json calls shown csv counts; do
		within $file "$before" "$after"
	done
	matches json '^\{"time_ns":[0-9]+,"time":"'
}

wall_reads_perfs_clock() {
	set_up
	need perf
	export TZ=XXX5:30
	before=$(date +%s)
	perf record -q -k monotonic -e page-faults -c 1 ./worker
	vartap script --wall >shown
	within shown "$before" "$(date +%s)"
	perf record -q -e page-faults -c 1 ./worker
	run 1 vartap script --wall
	has err 'perf record -k monotonic'
}

symfs_hides_no_binary() {
	record_worker -g
	mkdir copies
	run 0 vartap report --symfs copies --folded
	has out 'main;do_round;nap'
	mv worker copies/
	run 0 vartap report --symfs copies --folded
	has out 'main;do_round;nap'
}

a_failed_export_keeps_the_old_plan() {
	set_up
	vartap probe -x ./worker --export plan nap
	cp plan good
	run 1 sh -c "ulimit -f 1; exec '$VARTAP' probe -x ./worker --export plan '* \$params'"
	cmp plan good
	same "$(echo plan*)" plan
}

handlers_get_the_attr_and_the_raw_bytes() {
	record_worker
	need python3
	cat >handler.py <<-'END'
		import struct
		def probe_worker__nap(name, context, cpu, s, ns, pid, comm, chain, ip, sleep_us, sample):
		    print(struct.unpack_from("I", sample["attr"])[0],
		          struct.unpack_from("Qq", sample["raw_buf"], 8) == (ip, sleep_us))
	END
	run 0 vartap script -s handler.py --max-hits 1 -e nap
	same "$(cat out)" '2 True'
}

check script_chooses_events_and_filters
check summaries_choose_among_a_recordings_hits
check options_say_which_input_they_are_for
check latency_shows_a_recordings_stacks
check trace_has_every_format
check a_switch_names_a_return_as_its_spec_does
check max_hits_counts_what_a_switch_lets_through
check max_hits_leaves_a_trees_callees_out
check latency_does_not_time_a_named_switch
check a_recordings_ends_are_named_as_its_events_are
check stat_takes_stacks_as_it_is_told
check files_in_utf16_are_named_as_such
check top_keeps_the_busiest_rows
check wall_gives_times_of_day
check wall_reads_perfs_clock
check symfs_hides_no_binary
check a_failed_export_keeps_the_old_plan
check handlers_get_the_attr_and_the_raw_bytes
