#!/bin/sh
# vartap probe against perf probe: the same lines and layout, and events that each can use.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

GROUP=asperf$$

perf() {
	command perf --no-pager --buildid-dir "$PWD/cache" "$@"
}

# agree ARGUMENT...: on standard output. perf's returns are uretprobes.
agree() {
	perf probe -x ./ledger "$@" >wanted
	[ -s wanted ] || fail "perf printed nothing for: $*"
	same "$(vartap probe --return-mode kernel -x ./ledger "$@")" "$(cat wanted)"
}

start() {
	need perf
	fixture ledger probe/ledger.c gcc -g "$1"
}

optimised_definitions() {
	start -O2
	while read -r spec; do
		agree -D "$spec"
	done <<-'END'
		post
		post account amount memo
		post memo:string account->history[1] account->parent->id account->balance
		post amount:x32 b=account->balance:u account->owner:string
		post account->history:s16[4] account->code:string
		post %di $comm +8(%di):u32 \5 n=%si:s32
		post:9 total
		bank:pay=post amount
		post%return $retval
		post%return r=$retval:s32
		post%return $retval:s32
		post@ledger.c amount
	END
}

unoptimised_definitions() {
	start -O0
	for spec in post post+4 'main argc argv' 'post:5 total' \
		"ledger.c:$(line_of probe/ledger.c 'int refund')"; do
		agree -D "$spec"
	done
}

listings() {
	start -O0
	for range in post:2 post:2-5 post:4+2 post@ledger.c:9 \
		"ledger.c:$(line_of probe/ledger.c 'MARK call')"; do
		agree -L "$range"
	done
	agree -V post --filter '!total' # which vartap marks as not stored yet
	agree -V post:5 --externs --filter '!refund & !__*'
	agree -V post --filter nosuch
	agree -F '*in*st | main'
}

start_live() {
	need_root
	start -O2
	on_exit "vartap probe -d '$GROUP:*'"
}

# add_with TOOL: the lines of its report, and then of each tool's list.
# perf wants an event's name to be unique among all groups.
add_with() {
	[ "$1" = perf ] && mode='' || mode=--return-mode=kernel
	"$1" probe ${mode:+"$mode"} -x ./ledger -a "$GROUP:a$$=post amount account->id memo:string" \
		-a "$GROUP:b$$=post@ledger.c:9" -a "$GROUP:c$$=post%return \$retval" 2>&1 |
		grep -v "a uretprobe replaces" | head -n 4
	perf probe -l "$GROUP:*"
	vartap probe -l "$GROUP:*"
	"$1" probe -d "$GROUP:*" 2>&1
}

reports_and_lists() {
	start_live
	add_with perf >by_perf
	add_with vartap >by_vartap
	same "$(cat by_vartap)" "$(cat by_perf)"
	same "$(sed -n 8,10p by_vartap)" "$(sed -n 5,7p by_vartap)"
	has by_vartap "Removed event: $GROUP:c$$__return"
}

perf_records_our_events() {
	start_live
	vartap probe -x ./ledger "$GROUP:pay$$=post amount account->id account->grade batch memo:string account->rate"
	perf record -q -N -o perf.data -e "$GROUP:pay$$" ./ledger 1
	perf script -i perf.data >out
	has out 'amount=10 id=-4 grade=5 batch=0x7 memo_string="rent" rate_raw=0x4004000000000000'
}

check optimised_definitions
check unoptimised_definitions
check listings
check reports_and_lists
check perf_records_our_events
