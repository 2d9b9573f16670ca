#!/bin/sh
# stat, latency and list against the real perf: its layouts, its flags and its recordings.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# perf wants an event's name to be unique among all groups, so those hold the pid too.
GROUP=stat$$

set_up() {
	need perf
	need_root
	fixture worker stats/worker.c gcc -g -O0 -pthread
	export LC_ALL=C PERF_BUILDID_DIR="$PWD/cache"
	on_exit "perf probe -d '$GROUP:*'"
	perf probe -q -x ./worker -a "$GROUP:nap$$=nap" -a "$GROUP:handle$$=handle"
}

# Times differ from run to run, and perf pads its lines.
shape() {
	sed -E -e 's/ +$//' -e 's/[0-9]\.[0-9]{9}/T/' -e 's/,[0-9]+,100\.00/,R,100.00/' \
		-e 's/started on .*/started on/' -e 's/(runtime" : )[0-9]+/\1R/' \
		-e 's/(metric-unit" : ).*/\1/' "$1"
}

prints_as_perf_does() {
	set_up
	perf stat -e "$GROUP:nap$$,$GROUP:handle$$" "$@" -o theirs ./worker
	vartap stat -e "$GROUP:nap$$,$GROUP:handle$$" "$@" -o ours ./worker
	[ "${1:-}" != -j ] || sed -i -e '/^#/d' -e '/^$/d' theirs
	matches theirs '20'
	same "$(shape ours)" "$(shape theirs)"
}

every_flag_is_known() {
	need perf
	perf "$1" -h 2>&1 | sed -n 's/^    \(-., \|    \)\(--[a-z-]*\).*/\2/p' >flags
	[ "$(wc -l <flags)" -ge 5 ] || fail "no flags in perf's help"
	while read -r flag; do
		vartap "$1" "$flag" 1 --help >out 2>err </dev/null || true
		lacks err 'unknown option'
	done <flags
}

lists_as_perf_does() {
	need perf
	need_root
	perf list 'sched:sched_w*' >theirs
	has theirs sched:sched_wakeup
	same "$(vartap list 'sched:sched_w*')" "$(grep '^  sched:' theirs)"
}

# record EVENTS ARGUMENT: perf's own recording of the fixture.
record() {
	perf record -q -B -N --no-bpf-event -e "$1" -o perf.data ./worker "$2"
}

pairs_perfs_returns() {
	set_up
	perf probe -q -x ./worker -a "$GROUP:wait$$=nap:0 sleep_us" -a "$GROUP:wait$$=nap%return" \
		-a "$GROUP:down$$=descend" -a "$GROUP:down$$=descend%return"
	record "$GROUP:wait$$*,$GROUP:down$$*" jump
	perf script -i perf.data --ns -F time,event | grep ":wait" | tr -d .: |
		awk 'NR % 2 { start = $1; next } { print $1 - start }' >theirs
	run 0 vartap latency -i perf.data --each --json "wait$$"
	same "$(sed -n 's/.*"duration_ns":\([0-9]*\).*/\1/p' out)" "$(cat theirs)"
	has out '"values":{"sleep_us":60000}'
	# After the longjmp, nothing says which of three entries the one return belongs to.
	run 0 vartap latency -i perf.data "down$$"
	matches out "^down$$ +3 +3 "
	run 0 vartap stat -i perf.data -e "wait$$"
	has err '# sleep_us: last=60000 min=1000 mean=15750 max=60000 sum=63000'
}

check prints_as_perf_does
check prints_as_perf_does -x,
check prints_as_perf_does -I 100000
check prints_as_perf_does -x, -I 100000 --summary
check prints_as_perf_does -j
check every_flag_is_known stat
check every_flag_is_known list
check lists_as_perf_does
check pairs_perfs_returns
