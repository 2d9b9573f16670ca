#!/bin/sh
# vartap print.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$(dirname "$0")/../lib/trace.sh"

start_settings() {
	need_root
	fixture settings globals/settings.c gcc -O2 -g
	start_gated ./settings "$@"
}

# prints EXPR VALUE
prints() {
	run 0 vartap print -p "$target" "$1"
	same "$(cat out)" "$1=$2"
}

an_idle_process_is_read() {
	need_root
	fixture settings globals/settings.c "$@" -g
	start_gated ./settings
	prints settings.limit -5
	prints 'settings.ratio*2' 0.5
	prints settings.mode SAFE
	prints settings.name '"north"'
	prints 'settings.ports[0..2]' '[80, 443]'
	prints 'settings.none->depth' '<null>'
	prints 'settings.chain->next->next->next->next->next->next->next->next->next->depth' 9
	run 0 vartap print -p "$target" settings.handler settings.chain
	has out replace
	has out '<links>'
	run 0 vartap print -p "$target" --scope replace calls
	same "$(cat out)" calls=41
}

formats_have_their_keys() {
	start_settings
	run 0 vartap print -p "$target" --json --strsize 2 n=settings.limit settings.name '*settings.none'
	matches out "^\{\"time_ns\":[0-9]+,\"pid\":$target,\"values\":\{\"n\":-5,\"settings.name\":\"no\","
	has out '"missing":{"*settings.none":"null"},"truncated":["settings.name"]}'
	run 0 vartap print -p "$target" --csv -I 1 --interval-count 2 'settings.limit settings.limit:x8'
	same "$(cut -d, -f2- out | xargs)" "pid,settings.limit,settings.limit:x8 $target,-5,0xfb $target,-5,0xfb"
}

a_library_is_searched() {
	start_settings
	run 0 vartap print -p "$target" optind
	same "$(cat out)" optind=1
	has err 'in the library'
}

a_busy_counter_is_shown_and_nothing_is_torn() {
	start_settings busy
	run 0 vartap print -p "$target" -I 1 --interval-count 100 ticks size=window.end-window.start
	same "$(grep -cE ' ticks=[0-9]+ size=(10|<changing>)$' out)" 100
	cut -d' ' -f2 out | cut -d= -f2 | sort -c -n
}

an_exec_ends_the_run() {
	start_settings
	spawn "$VARTAP" print -p "$target" -I 5 settings.limit >out 2>err
	printer=$spawned
	wait_until test -s out
	kill -USR1 "$target"
	wait "$printer"
	same "$(cut -d' ' -f2 out | uniq)" settings.limit=-5
	has err 'no longer has the file loaded'
}

a_plan_needs_no_debug_info() {
	need_root
	fixture settings globals/settings.c gcc -O2 -g
	run 0 vartap print -x ./settings --export plan settings.name 'settings.chain->next->depth'
	strip settings
	start_gated ./settings
	run 0 vartap print -p "$target" --plan plan
	same "$(xargs <out)" 'settings.name=north settings.chain->next->depth=1'
	run 2 vartap trace -p "$target" --plan plan
	has err 'vartap print --plan'
	sed '0,/^  step/s/^  step \([0-9]*\) 0/  step \1 9999/' plan >damaged
	run 1 vartap print -p "$target" --plan damaged
	has err damaged
}

mistakes_are_explained() {
	start_settings
	run 1 vartap print -p "$target" setings
	has err "did you mean"
	run 1 vartap print -p "$target" settings.limt
	has err "has no member"
	run 1 vartap print -p "$target" own
	has err 'belongs to a thread'
	run 2 vartap print -p "$target" %ax
	run 2 vartap print settings
	run 1 setpriv --reuid 65534 "$VARTAP" print -p "$target" settings
	has err 'run as root'
}

check an_idle_process_is_read gcc -O2
check an_idle_process_is_read clang -O0 -no-pie
check formats_have_their_keys
check a_library_is_searched
check a_busy_counter_is_shown_and_nothing_is_torn
check an_exec_ends_the_run
check a_plan_needs_no_debug_info
check mistakes_are_explained
