#!/bin/sh
# Reads that fail, and reads that would do harm.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

build() {
	fixture reads values/reads.c "${1:-gcc}" -g "${2:--O2}" -pthread
	need_root
}

KINDS='number: name="fresh" *p=0
number: name="protected" *p=<unreadable>
number: name="restored" *p=3
number: name="moved" *p=0
number: name="unmapped" *p=<unreadable>
number: name="file" *p=0
number: name="past the file" *p=<unreadable>
number: name="poison" *p=<unreadable>
number: name="kernel" *p=<unreadable>'

numbers() {
	build "$@"
	run 0 vartap trace 'number name *p' -- ./reads
	same "$(hits out)" "$KINDS"
}

blocks_chains_and_globals() {
	build "$@"
	run 0 vartap trace 'whole *block' \
		'walk a=branch->leaf->value b=branch->name:string c=fenced[0]' -- ./reads
	same "$(hits out)" 'whole: *block={a=1, b=0, c=<unreadable>, d=<unreadable>}
walk: a=7 b="steady" c=<unreadable>
walk: a=0 b=<null> c=<unreadable>
walk: a=<unreadable> b="" c=<unreadable>
walk: a=<unreadable> b=<unreadable> c=<unreadable>'
}

random_links() {
	fixture maze values/maze.c "$1" -g "$2"
	need_root
	run 0 vartap trace -q 'enter t=root->text lv=root->left->value rt=root->right->text
		lrv=root->left->right->value llt=root->left->left->text
		rlrv=root->right->left->right->value rrlt=root->right->right->left->text' \
		-- ./maze "$3" 500
	has_lines 500 out
	hits out | diff - err
}

a_return_has_the_marks_of_its_entry() {
	build
	run 0 vartap trace --json 'flip%return v=*p' -- ./reads
	same "$(grep -o '"v":[^,}]*' out | tr '\n' ' ')" '"v":0 "v":null "v":"unreadable" '
}

a_condition_never_sees_a_false_zero() {
	build
	run 0 vartap trace 'number name if *p == 0' -- ./reads
	same "$(hits out | cut -d'"' -f2 | tr '\n' ' ')" 'fresh moved file '
	has err '5 dropped by a condition'
	run 0 vartap trace 'walk v=branch->leaf->value if i == 9 || i == 10' -- ./reads alternate 20
	same "$(hits out)" 'walk: v=0
walk: v=<unreadable>'
}

recordings_keep_the_marks() {
	build
	run 0 vartap record "$@" --probe 'number name *p' -- ./reads
	run 0 vartap script -i perf.data*
	same "$(grep -c '<unreadable>' out) $(grep -c '=0$' out)" '5 3'
}

a_lasting_probe_too() {
	build
	on_exit "vartap probe -q --del 'reads$$:*'"
	run 0 vartap probe -x ./reads "reads$$:number=number name *p"
	run 0 vartap trace -e "reads$$:number" -- ./reads
	same "$(hits out | sed 's/^reads[0-9]*://')" "$KINDS"
}

another_tools_probe_too() {
	build
	line=$(vartap probe -x ./reads -D "reads$$:other=number v=*p")
	on_exit "echo '-:reads$$/other' >>$TRACEFS/uprobe_events"
	echo "$line" >>$TRACEFS/uprobe_events
	run 0 vartap trace -e "reads$$:other" --max-hits 5 -- ./reads
	same "$(hits out | sed 's/<zero or unreadable>/?/; s/.*=//' | tr '\n' ' ')" '0 ? 3 0 ? '
}

# The whole host's faults are sampled. Where they leave gaps, a zero may be marked instead.
every_process_of_a_file() {
	build
	start_trace -v -a -x ./reads 'number name *p'
	./reads
	kill -INT "$tracer"
	wait "$tracer" || true
	if grep -q 'so some zeros are marked' err; then
		same "$(hits out | wc -l)" 9
		same "$(hits out | grep -vxF "$KINDS" | grep -v '=<zero or unreadable>$')" ''
	else
		same "$(hits out)" "$KINDS"
	fi
}

a_racing_pointer_gives_no_false_value() {
	build
	run 0 vartap trace 'walk i a=shared->value b=shared->leaf->value' -- ./reads race "$1"
	same "$(hits out | grep -cE ' a=(7|<[a-z ]*>) b=(7|<[a-z ]*>)$')" "$1"
}

a_thread_may_change_cpu() {
	build
	run 0 vartap trace 'walk i v=branch->leaf->value' -- ./reads migrate 4000
	same "$(grep -c '[13579] v=0$' out) $(grep -c '[02468] v=<unreadable>$' out)" '2000 2000'
}

# Each null string faults for every word, so the ring of faults fills long before that of the hits.
lost_faults_leave_zeros_marked() {
	build
	start_gated ./reads gated alternate 6000
	mkfifo pipe
	spawn sh -c 'exec <pipe; until [ -f done ]; do sleep 0.05; done; exec cat' >out
	spawn "$VARTAP" trace -p "$target" --max-rate 0 \
		'walk i v=branch->leaf->value s=branch->name:string' >pipe 2>err
	tracer=$spawned
	wait_until grep -q tracing err
	touch go
	wait "$tracer"
	wait_until grep -q ' i=5999 ' out
	has out '<zero or unreadable>'
	same "$(grep -c '[02468] v=0 ' out) $(grep -c '[13579] v=<unreadable>' out)" '0 0'
}

unobserved_zeros_are_marked() {
	build
	export VARTAP_DISABLE=page-faults
	run 0 vartap trace 'number *p' 'whole *block' -- ./reads
	same "$(hits out | sed 's/<zero or unreadable>/?/g; s/^[^=]*=//' | tr '\n' ' ')" \
		'? ? 3 ? ? ? ? <unreadable> <unreadable> {a=1, b=0, c=?, d=?} '
}

launch() {
	spawn "$VARTAP" trace "$@" >out 2>err
	tracer=$spawned
}

# until_seen FILE TEXT: lets the program of the current trace run that long.
until_seen() {
	wait_until grep -qF "$2" "$1"
	touch enough
	wait "$tracer"
}

a_flood_of_faults_is_not_sampled() {
	build
	start_gated nice -n -20 ./reads gated flood
	start_trace -p "$target" --max-rate 0 'walk i v=branch->leaf->value'
	touch go
	wait_until grep -q 'too many page faults' err
	wait_until grep -q '<zero or unreadable>' out
	touch calm
	wait_until sh -c 'tail -n 1 out | grep -q "v=<unreadable>"'
	until_seen out 'v=0'
	same "$(grep -c '[02468] v=0$' out) $(grep -c '[13579] v=<unreadable>' out)" '0 0'
}

untouched_pages_are_left_alone() {
	build
	launch 'text s' -- ./reads untouched
	wait_until sh -c '[ "$(grep -c untouched out)" -ge 1000 ]'
	until_seen out '<not read: untouched pages>'
	has err --follow-pointers
	lacks err 'followed again'
	# The old probe may still read while the new one is set up, which marks those hits too.
	[ "$(sed -n 's/ pages$//p' err)" -lt "$(wc -l <out)" ]
}

touched_pages_are_read_again() {
	build
	launch 'text s' -- ./reads touched
	wait_until grep -q 'followed again' err
	wait_until sh -c 'tail -n 1 out | grep -q "s=\"\""'
	until_seen out 's=""'
}

some_pages_are_always_read() {
	build
	run 0 vartap trace "$@" 600
	same "$(grep -c 's=""$' out)" 600
}

a_pager_is_not_read() {
	fixture pager values/pager.c "$1" -g "$2" -pthread
	need_root
	[ -z "${VARTAP_TEST_VM:-}" ] && mode=user || mode=kernel
	./pager "$mode" 2>/dev/null || skip 'needs userfaultfd'
	run 0 vartap trace 'fill missing size' -- ./pager "$mode"
	matches out 'missing=<not read: userfaultfd> size=[1-9]'
	has err 'has code that sets up a userfaultfd'
	run 0 vartap trace 'fill size if missing[0] == 1' -- ./pager "$mode"
	has err '0 hits, 0 lost, 1 dropped'
	run 0 vartap trace --pause 'fill errno if missing[0] == 1' -- ./pager "$mode"
	has err '0 hits, 0 lost, 1 dropped'
	run 0 vartap trace --follow-pointers 'fill missing' -- ./pager user
	has out 'missing=<unreadable>'
}

a_later_userfaultfd_is_noticed() {
	fixture pager values/pager.c gcc -g -O2 -DBARE
	need_root
	launch 'greet text' -- ./pager
	wait_until grep -q '"hello"' out
	touch open
	until_seen out '<not read: userfaultfd>'
	has err 'has a userfaultfd'
}

# A node of the zero device, under another name, stands for one that has registers.
start_with_device() {
	need unshare
	spawn unshare -m sh -c 'mount -t tmpfs none /dev && mknod /dev/registers c 1 5 &&
		exec ./reads gated device'
	target=$spawned
	wait_until test -f waiting
	touch go
}

a_device_is_not_read() {
	build
	start_with_device
	start_trace -p "$target" 'text s'
	wait_until grep -q '"hello"' out
	touch map
	wait_until grep -q '<not read: device mapping>' out
	has err 'has mapped the device /dev/registers'
	run 0 vartap trace -p "$target" --max-hits 1 'text s'
	has out '<not read: device mapping>'
	run 0 vartap trace -p "$target" --max-hits 1 --follow-pointers 'text s'
	has out '"hello"'
	touch enough
	wait "$tracer"
}

has_breakpoints() {
	awk '$2 ~ /-/ { is_code = $2 == "r-xp" && /reads$/ } is_code && /^Anonymous:/ { n += $2 }
		END { exit !n }' "/proc/$target/smaps"
}

has_no_breakpoints() {
	! has_breakpoints
}

a_device_is_noticed_while_output_is_blocked() {
	build
	start_with_device
	mkfifo pipe
	exec 8<>pipe
	dd if=/dev/zero of=pipe bs=4096 count=16 2>/dev/null
	spawn "$VARTAP" trace -p "$target" 'text s' >pipe 2>err
	wait_until grep -q tracing err
	sleep 0.5
	has_breakpoints
	touch map
	wait_until has_no_breakpoints
	spawn cat pipe >out
	wait_until grep -aq '<not read: device mapping>' out
	wait_until grep -q 'was off for .* stopped following pointers' err
	touch enough
}

for build in 'gcc -O0' 'gcc -O2' 'clang -O0' 'clang -O2'; do
	# shellcheck disable=SC2086
	{
		check numbers $build
		check blocks_chains_and_globals $build
		check a_pager_is_not_read $build
	}
done
check random_links gcc -O2 1
check random_links clang -O0 2
check a_return_has_the_marks_of_its_entry
check a_condition_never_sees_a_false_zero
check recordings_keep_the_marks
check recordings_keep_the_marks --overwrite
check a_lasting_probe_too
check another_tools_probe_too
check every_process_of_a_file
check a_racing_pointer_gives_no_false_value 5000
check a_thread_may_change_cpu
check lost_faults_leave_zeros_marked
check unobserved_zeros_are_marked
check a_flood_of_faults_is_not_sampled
check untouched_pages_are_left_alone
check touched_pages_are_read_again
check some_pages_are_always_read 'text s' -- ./reads private
check some_pages_are_always_read --follow-pointers 'text s' -- ./reads untouched
check a_later_userfaultfd_is_noticed
check a_device_is_not_read
check a_device_is_noticed_while_output_is_blocked
