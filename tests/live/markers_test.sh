#!/bin/sh
# Markers: their arguments, their names, where they are found, and which events -e takes.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

PROVIDER=vt$(printf %04d $(($$ % 10000)))
GROUP=sdt_$PROVIDER

jobs_program() {
	need_root
	fixture jobs markers/jobs.c gcc -O2 -pthread
	rename_provider jobs vtjobs "$PROVIDER"
}

# The hits in FILE, without time and thread.
hits_in() {
	cut -d' ' -f4- "$1"
}

reads_every_form() {
	need_root
	fixture forms markers/forms.c "$@"
	run 0 vartap trace -o hits '%vtforms:*' -- ./forms
	same "$(hits_in hits | grep -v '^far\|^text')" "$(cat out)"
	matches hits 'far: .arg1=(299|<outside the window>)$'
}

marks_what_it_cannot_read() {
	need_root
	fixture forms markers/forms.c gcc -O2 -s
	run 0 vartap trace -o hits %vtforms:globals %vtforms:far -- ./forms
	has hits "globals: \$arg1=<out of reach> \$arg2=<out of reach>"
	has hits "far: \$arg1=<outside the window>"
	run 1 vartap trace "%vtforms:far \$arg2" -- ./forms
	has err "\$arg2"
}

takes_types_and_conditions() {
	need_root
	fixture forms markers/forms.c gcc -O2
	run 0 vartap trace -o hits "%vtforms:text name=\$arg1:string depth=*(int *)\$arg2" \
		"%vtforms:sizes a=\$arg1:x8 if \$arg3 < 0" "%vtforms:parts if \$arg1 > 0" -- ./forms
	same "$(hits_in hits)" 'sizes: a=0xff
text: name="./forms" depth=55'
}

records_unsigned_arguments_in_decimal() {
	need_root
	fixture forms markers/forms.c gcc -O2
	vartap record -e sdt_vtforms:constants ./forms
	run 0 vartap script -i perf.data
	has out 'arg1=7 arg2=-5 arg3=4000000000 arg4=-5000000000'
}

takes_every_spelling() {
	jobs_program
	for name in "%$PROVIDER:release" "%$GROUP:release" "$GROUP:release" "%$PROVIDER:rel*" \
		"%vt[0-9]*:releas?"; do
		run 0 vartap trace "$name" -- ./jobs
		same "$(sed 's/.*=//' out | tr -d '\n')" 0123
		run 0 vartap trace -e "$name" -- ./jobs
		same "$(sed 's/.*=//' out | tr -d '\n')" 0123
	done
}

suggests_a_near_name() {
	jobs_program
	run 1 vartap trace -x ./jobs "%$PROVIDER:relaese" -- ./jobs
	has err "%$PROVIDER:release"
	run 1 vartap trace -e "$GROUP:relaese" -- ./jobs
	has err "%$PROVIDER:release"
}

finds_markers_in_a_library() {
	need_root
	fixture libgated.so markers/gated.c gcc -O2 -DLIBRARY -fPIC -shared
	fixture gated markers/gated.c gcc -O2 -DHOST -L. -lgated "-Wl,-rpath,\$ORIGIN"
	run 0 vartap trace %vtgate:pass -- ./gated hit
	same "$(sed 's/.*=//' out | tr -d '\n')" 12
}

finds_markers_anywhere() {
	jobs_program
	run 1 vartap trace -a -e "$GROUP:release" -- true
	has err "-x FILE"

	mkfifo input
	exec 8<>input
	spawn sh -c 'exec ./jobs flood <input >said'
	wait_until grep -qs ready said
	run 0 vartap trace -a -e "$GROUP:release" -- sh -c ./jobs
	same "$(grep -c release out)" 4
	run 0 vartap trace -a "%$PROVIDER:release" -- sh -c ./jobs
	same "$(grep -c release out)" 4

	on_exit "vartap probe -d '$GROUP:*'"
	run 0 vartap probe "$GROUP:end"
	kill "$spawned"
	wait "$spawned" || true
	run 0 vartap trace -a -e "$GROUP:release" -- sh -c ./jobs
	same "$(grep -c release out)" 4
}

own_events() {
	kernel_probes | sed -n "s|^p:$GROUP/\([a-z_0-9]*\) .*|\1|p" | sort | tr '\n' ' '
}

# records NAME WANTED [LEFT_OUT]: WANTED has an EVENT=SITE for each hit.
records() {
	before=$(own_events)
	run 0 vartap record -e "$GROUP:$1" ./jobs
	same "$(vartap script | sed -n "s/.*$GROUP:\(release[_0-9]*\): .*=\(.\)$/\1=\2/p" | xargs)" "$2"
	same "$(own_events)" "$before"

	n=$(vartap evlist | grep -c "$GROUP")
	if [ "$n" = 1 ]; then
		lacks err "occurrences"
	else
		has err "Warning: Recording on $n occurrences of $GROUP:$1"
	fi
	if [ -n "${3:-}" ]; then
		has err "leaves $3 of them out"
	else
		lacks err "of them out"
	fi
}

record_reuses_the_events_that_exist() {
	jobs_program
	on_exit "vartap probe -d '$GROUP:*'"
	all="release=0 release_1=1 release_2=2 release_3=3"
	records release "$all"
	records 'rel*' "$all"

	run 0 vartap probe -x ./jobs "$GROUP:release"
	records release_1 release_1=1 3
	records release release=0 3
	records 'rel*' "$all"
	records 'release_*' "release_1=1 release_2=2 release_3=3" 1

	run 0 vartap probe -d "$GROUP:release" -d "$GROUP:release_2"
	records release "$all"
	records 'release*' "release_1=1 release_3=3" 2
	records '*' "release_1=1 release_3=3" 2
}

# Such as perf makes: with no state of vartap's behind it.
record_reuses_a_foreign_event() {
	jobs_program
	site=$(vartap probe -x ./jobs -D "$GROUP:release" | sed -n 's/.*release_2 \([^ ]*\) .*/\1/p')
	on_exit "vartap probe -d '$GROUP:*'"
	printf 'p:%s/third %s arg1=\\2:s32\n' "$GROUP" "$site" >>$TRACEFS/uprobe_events
	run 0 vartap record -e "$GROUP:release" ./jobs
	same "$(vartap script | sed "s/.*$GROUP:\([a-z_0-9]*\): .*=/\1=/" | xargs)" \
		"release=0 release_1=1 third=2 release_2=3"
}

record_looks_past_events_on_another_copy() {
	jobs_program
	cp jobs older
	on_exit "vartap probe -d '$GROUP:*'"
	run 0 vartap probe -x ./older "$GROUP:release"
	run 0 vartap record -e "$GROUP:release" ./jobs
	same "$(vartap script | sed 's/.*=//' | xargs)" "0 1 2 3"
}

stripped_program() {
	need_root
	fixture jobs markers/jobs.c gcc -O2 -pthread -rdynamic -s
}

reads_a_stripped_program_by_its_symbols() {
	stripped_program
	run 0 vartap trace "job_step%return n=\$arg1:s64 r=\$retval:s64 if \$arg1 == 101" \
		'release_all current_title:string jobs_begun jobs_limit low=jobs_limit:u8' -- ./jobs
	has out 'job_step__return: n=101 r=-101 '
	has out 'release_all: current_title="first" jobs_begun=-2 jobs_limit=-77 low=179'
}

borrows_types() {
	stripped_program
	fixture types markers/jobs.c "$@"
	run 0 vartap trace --types types "job_run job=*(struct job *)\$arg1 if ((struct job *)\$arg1)->number == 101" \
		-- ./jobs
	same "$(hits_in out)" 'job_run: job={number=101, title="read"}'
	run 1 vartap trace "job_run ((struct job *)\$arg1)->number" -- ./jobs
	has err --types
}

needs_no_cast_with_debug_info() {
	need_root
	fixture jobs markers/jobs.c gcc -O2 -g -pthread
	run 0 vartap trace 'job_run job->title:string current_title:string if job->number == 101' -- ./jobs
	same "$(hits_in out)" 'job_run: job->title="read" current_title="first"'
}

for compiler in gcc clang; do
	check reads_every_form $compiler -O0
	check reads_every_form $compiler -O2
done
check reads_every_form gcc -O2 -fno-pie -no-pie
check marks_what_it_cannot_read
check takes_types_and_conditions
check records_unsigned_arguments_in_decimal
check takes_every_spelling
check suggests_a_near_name
check finds_markers_in_a_library
check finds_markers_anywhere
check record_reuses_the_events_that_exist
check record_reuses_a_foreign_event
check record_looks_past_events_on_another_copy
check reads_a_stripped_program_by_its_symbols
check borrows_types gcc -g -c
check borrows_types clang -g -c
check borrows_types gcc -g -gz -pthread
check needs_no_cast_with_debug_info
