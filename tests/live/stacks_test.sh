#!/bin/sh
# Stacks in trace and record, the report in all its forms, switches, and the Chrome trace.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

build() {
	need_root
	[ $# != 0 ] || set -- gcc -O2
	fixture callers stacks/callers.c "$@" -g -pthread
}

build_with_frame_pointers() {
	build gcc -O2 -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer "$@"
}

# stacks: the functions of each hit in ./out that lie in the fixture, innermost first, a hit a line.
stacks() {
	awk '/^[^ ]/ { if (NR > 1) print line; line = ""; next }
	     /truncated/ { line = line " ..." }
	     /signal handler/ { line = line " SIGNAL"; next }
	     /callers\.c:|callers(\.so)?\)/ && $1 !~ /^_/ { sub(/\+0x.*/, "", $1); line = line " " $1 }
	     END { print line }' out | cut -c2-
}

# unwinds WAY WANTED [COMPILER FLAG...]
unwinds() {
	way=$1 wanted=$2
	shift 2
	build "$@"
	fixture libcallers.so stacks/callers.c gcc -g -O2 -DLIBRARY -fPIC -shared
	run 0 vartap trace -g -x ./callers leaf -- ./callers "$way"
	same "$(stacks | head -n 1)" "$wanted"
}
check unwinds plain 'leaf folded middle plain main'
check unwinds nested 'leaf recurse recurse recurse recurse nested main'
check unwinds realigned 'leaf realigned main'
check unwinds signal 'leaf handler SIGNAL interrupted main'
check unwinds sorted 'leaf compare sorted main'
check unwinds thread 'leaf worker'
check unwinds fork 'leaf forked main'
check unwinds exec 'leaf recurse recurse recurse recurse nested main'
check unwinds dlopen 'leaf call_back loaded main'
check unwinds fatal 'leaf quit fatal main'
check unwinds jumped 'leaf hop skip jumped main'
check unwinds jumped 'leaf hop skip jumped main' clang -O2

# musl has no frame information and keeps no frame pointers.
code_is_read_where_nothing_describes_it() {
	build musl-gcc -O2 -static
	run 0 vartap trace -g -x ./callers leaf -- ./callers signal
	stacks | grep '^leaf handler SIGNAL raise interrupted main'
}
check code_is_read_where_nothing_describes_it

frames_have_lines() {
	build
	run 0 vartap trace -g --json -x ./callers leaf -- ./callers plain jumped
	for function in folded middle plain hop; do
		matches out "\"func\":\"$function\",\"file\":\"[^\"]*callers.c\",\"line\":$(
			line_of stacks/callers.c "here: $function"
		),\"dso\":\"$PWD/callers\""
	done
	lacks out truncated
}
check frames_have_lines

frame_pointers_stand_in_for_frame_information() {
	need objcopy
	build_with_frame_pointers
	objcopy -R .eh_frame -R .eh_frame_hdr --strip-debug callers
	run 0 vartap trace -g -x ./callers recurse -- ./callers nested
	same "$(stacks | tail -n 1)" 'recurse recurse recurse recurse nested main'
}
check frame_pointers_stand_in_for_frame_information

a_cut_stack_says_so() {
	build
	run 0 vartap trace -g -x ./callers leaf -- ./callers deep
	stacks | grep -qxE 'leaf( recurse){5,9} \.\.\.'
	has err 'dwarf,65528'
	run 0 vartap trace --call-graph dwarf,32768 -x ./callers leaf -- ./callers deep
	stacks | grep -qxE 'leaf( recurse){21} deep main'
	run 0 vartap trace -g --max-stack 2 -x ./callers leaf -- ./callers deep
	same "$(stacks)" 'leaf recurse ...'
	run 2 vartap trace --call-graph lbr -x ./callers leaf -- ./callers
	has err "no mode 'lbr'"
}
check a_cut_stack_says_so

the_direct_caller_is_there_once() {
	build_with_frame_pointers "$1"
	run 0 vartap trace --call-graph fp --exact-site -x ./callers recurse+0 leaf+0 -- ./callers nested
	same "$(stacks)" 'recurse nested main
recurse recurse nested main
recurse recurse recurse nested main
recurse recurse recurse recurse nested main
leaf recurse recurse recurse recurse nested main'
}
check the_direct_caller_is_there_once -O2
check the_direct_caller_is_there_once -O0

# returns_show_no_trampoline CALL_GRAPH RETURN_MODE
returns_show_no_trampoline() {
	build_with_frame_pointers
	run 0 vartap trace --call-graph "$1" --return-mode "$2" -x ./callers recurse recurse%return -- \
		./callers nested
	lacks out uprobes
	same "$(stacks | sed -n '4,5p;8p')" 'recurse recurse recurse recurse nested main
recurse recurse recurse recurse nested main
recurse nested main'
}
check returns_show_no_trampoline dwarf kernel
check returns_show_no_trampoline dwarf exits
check returns_show_no_trampoline fp exits

names_are_demangled() {
	need_root
	fixture shapes stacks/names.cc g++ -g -O2
	run 0 vartap trace -g -x ./shapes measure -- ./shapes
	matches out '^    shapes::Box<int>::area .*\(inlined\)$'
	matches out '^    shapes::Box<int>::twice '
	run 0 vartap trace -g --no-demangle -x ./shapes measure -- ./shapes
	has out _ZNK6shapes3BoxIiE5twiceEv
}
check names_are_demangled

record_leaves() {
	build
	vartap record -q -g -o perf.data -x ./callers --probe 'leaf bytes tag' ./callers "$@"
}

report_counts_self_and_children() {
	record_leaves plain nested
	run 0 vartap report --stdio -n
	matches out '^# Children +Self +Samples +Command +Shared Object +Symbol$'
	matches out '^ +100.00% +100.00% +4 +callers +callers +\[\.\] leaf$'
	matches out '^ +25.00% +0.00% +0 .* recurse$'
	matches out '^ +50.00% +0.00% +0 .* folded \(inlined\)$'
	has out '|--75.00%--plain'
	run 0 vartap report -q --no-children --percent-limit 30 --max-stack 3
	same "$(cat out)" '   100.00%  callers  callers        [.] leaf
            |
            ---leaf
               |
                --50.00%--folded (inlined)
                          middle
                          [truncated]'
	run 0 vartap report -q -g none -t , --sort srcline --percent-limit 50
	has out "50.00%,0.00%,callers.c:$(line_of stacks/callers.c 'here: middle')"
	lacks out 25.00%
}
check report_counts_self_and_children

report_sorts_and_weighs_by_values() {
	record_leaves plain
	run 0 vartap report -q --no-children -g none -t ' ' --sort bytes --weight bytes
	same "$(cat out)" '70.00% 700 700
20.00% 200 200
10.00% 100 100'
	run 0 vartap report --folded --weight bytes
	same "$(sed 's/;_start.*;main;/;main;/' out)" 'callers;main;plain;leaf 700
callers;main;plain;middle;folded;leaf 300'
	run 2 vartap report --sort byts
	has err 'did you mean bytes'
	run 0 vartap report --weight tag
	has err 'left out 3 hits'
}
check report_sorts_and_weighs_by_values

hostile_names_stay_text() {
	need python3 objcopy
	build
	name=$(printf '</title><script>"&;]]>\033\377\357\277\277')
	objcopy --strip-debug --redefine-sym "plain=$name" callers
	vartap record -q -g -o perf.data -x ./callers --probe "leaf tag=\$arg2:string" ./callers plain
	run 0 vartap report --sort tag --title "$name" --folded --flame flame.svg
	same "$(wc -l <out)" 2
	has out ';main;</title><script>"&:]]>\x1b\xff'
	vartap script --chrome >trace.json
	python3 - <<-'END'
		import json, xml.dom.minidom
		svg = xml.dom.minidom.parse("flame.svg")
		assert len(svg.getElementsByTagName("script")) == 1
		titles = [t.firstChild.data for t in svg.getElementsByTagName("title")]
		assert any(t.startswith('</title><script>"&;]]>') for t in titles), titles
		assert any(t.startswith('"</text><script>') for t in titles), titles
		hit = json.load(open("trace.json", encoding="utf-8"))["traceEvents"][-1]
		assert hit["args"]["tag"].startswith('</text><script>"&;\n'), hit
		assert hit["args"]["$stack"][1].startswith("</title>"), hit
	END
}
check hostile_names_stay_text

# The file keeps its inode, so only the build-id can tell.
a_changed_binary_is_noticed() {
	need "$1"
	build
	HOME=$PWD "$1" record -q -e cpu-clock -F 499 --call-graph dwarf -o perf.data ./callers busy
	mkdir -p "old$PWD"
	cp callers "old$PWD"
	fixture other stacks/callers.c gcc -g -O0 -pthread
	cat other >callers
	run 0 vartap report --folded
	same "$(grep -c 'callers has changed.*build-id' err)" 1
	has out '[callers]'
	lacks out ';main;'
	run 0 vartap report --folded --symfs old
	has out ';burn '
}
check a_changed_binary_is_noticed "$VARTAP"
check a_changed_binary_is_noticed perf

record_samples_the_cpu() {
	build
	vartap record -q -g -o perf.data ./callers busy
	run 0 vartap report --folded
	matches out ';main;busy;burn [0-9]+$'
	matches out ';main;busy;clock_gettime;(__vdso_clock_gettime|__kernel_clock_gettime|\[vdso\])'
}
check record_samples_the_cpu

kernel_frames_are_named() {
	build
	[ -d $TRACEFS/events/sched/sched_process_fork ] || skip "needs the scheduler's tracepoints"
	grep -q '^f.* _stext$' /proc/kallsyms || skip "needs the addresses in /proc/kallsyms"
	vartap record -q -g -o perf.data -e sched:sched_process_fork ./callers fork
	run 0 vartap report --folded
	matches out ';main;forked;.*;kernel_clone(;.*)? 1$'
}
check kernel_frames_are_named

switches_choose_hits() {
	build
	set -- -x ./callers 'on=nested' 'off=realigned' 'leaf tag' -- \
		./callers plain nested realigned sorted nested sorted
	run 0 vartap trace --switch-on on --switch-off off "$@"
	same "$(sed 's/.* leaf: tag=//' out | xargs)" 'deep deep sort'
	run 0 vartap trace --switch-off off --show-on-off-events "$@"
	same "$(awk '{ print $4 }' out | xargs)" 'leaf: leaf: leaf: on: leaf: off:'
	run 2 vartap trace --switch-on lef "$@"
	has err 'did you mean leaf'
}
check switches_choose_hits

switches_work_on_recordings() {
	build
	set -- -q -o perf.data -x ./callers --probe g:on=nested --probe 'leaf tag' \
		./callers plain nested sorted
	vartap record "$@"
	run 0 vartap report -q --switch-on g:on -t ' ' --sort tag
	same "$(xargs <out)" '50.00% deep 50.00% sort'
	run 0 vartap script --switch-off on
	same "$(wc -l <out)" 3
	vartap record --switch-on on "$@"
	run 0 vartap script
	same "$(wc -l <out)" 2
}
check switches_work_on_recordings

chrome_has_slices_and_counters() {
	need python3
	build
	vartap record -q -o perf.data -x ./callers --probe 'middle%return bytes' \
		--probe 'leaf bytes' ./callers plain
	vartap script --chrome >trace.json
	python3 - <<-'END'
		import json
		events = json.load(open("trace.json"))["traceEvents"]
		def of(phase):
		    return [e for e in events if e["ph"] == phase]
		assert [(e["name"], e["args"]["bytes"]) for e in of("X")] == [("middle", 100), ("middle", 200)]
		for call, hit in zip(of("X"), of("i")):
		    assert call["ts"] < hit["ts"] < call["ts"] + call["dur"]
		assert [e["args"]["bytes"] for e in of("C") if e["name"] == "leaf"] == [100, 200, 700]
		assert {e["args"]["name"] for e in of("M")} == {"callers"}
	END
}
check chrome_has_slices_and_counters
