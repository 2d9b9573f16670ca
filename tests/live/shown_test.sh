#!/bin/sh
# Values, names and stacks that are easy to show wrongly.
# shellcheck disable=SC2016 # specs hold $ words
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

set_up() {
	need_root
	fixture oddities recordings/oddities.c gcc -g -O0 -static
}

a_signed_field_of_a_tracepoint_is_signed() {
	set_up
	[ -d $TRACEFS/events/syscalls ] || skip "needs the tracepoints of system calls"
	event=syscalls:sys_exit_openat
	run 0 vartap trace -e $event --filter 'ret < 0' -- ./oddities open
	same "$(grep -c ' ret=-2$' out)" 3
	run 0 vartap record -e $event ./oddities open
	run 0 vartap script --json --filter 'ret == -2'
	same "$(grep -c '"ret":-2' out)" 3
	need perf
	perf record -q -e $event ./oddities open
	run 0 vartap stat -i perf.data
	has err '# ret: last=-2 min=-2 mean=-2 max=-2 sum=-6'
}

# perf itself prints 65527 from its own file.
a_negative_short_keeps_its_sign() {
	set_up
	need perf
	on_exit "vartap probe -d 'shown$$:*'"
	vartap probe -q -x ./oddities "shown$$:weigh=weigh delta"
	perf record -q -e "shown$$:weigh" ./oddities
	run 0 vartap script
	has out 'delta=-9'
	run 0 vartap record -e "shown$$:weigh" ./oddities
	run 0 perf script
	has out 'delta=-9'
}

large_numbers_keep_their_digits() {
	set_up
	run 0 vartap stat --probe 'weigh id *wide' ./oddities
	id=1844674407370955061 wide=34028236692093846346337460743176821145
	has err "min=${id}4 mean=${id}4 max=${id}5 sum=55340232221128651843"
	has err "min=${wide}4 mean=${wide}4 max=${wide}5 sum=1020847100762815390390123822295304634363"
}

text_cannot_reorder_or_break_a_line() {
	set_up
	run 0 vartap trace 'say text' -- ./oddities
	has out '"abc\xe2\x80\xaedef\xe2\x80\xa8"'
	run 0 vartap trace --json 'say text' -- ./oddities
	has out '"abc\u202edef\u2028"'
}

a_long_key_leaves_the_columns_in_line() {
	set_up
	run 0 vartap latency say --by text -- ./oddities
	matches out '^say text="a key so long.*of it"$'
	same "$(sed '/^$/q' out | grep -v 'so long' | awk 'NF { print length }' | sort -u | wc -l)" 1
}

# folded_functions_are_marked COMPILER LINKER
folded_functions_are_marked() {
	need_root
	need "ld.$2"
	fixture folded recordings/folded.c "$1" -g -O2 -ffunction-sections "-fuse-ld=$2" -Wl,--icf=all
	run 0 vartap trace box_size -- ./folded
	same "$(grep -c 'box_size \[shared with song_length\]:' out)" 2
	run 0 vartap trace --json 'song_length%return $retval' -- ./folded
	same "$(grep -c '"shared_with":\["box_size"\]' out)" 2
	run 0 vartap trace -g note -- ./folded
	lacks out 'shared with'
	lacks out 'remark'
	same "$(grep -cE '^    (box_size\|song_length|song_length\|box_size) ' out)" 2
}

the_mark_goes_wherever_a_hit_goes() {
	need_root
	need ld.lld
	fixture folded recordings/folded.c clang -g -O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all
	vartap probe -x ./folded --export plan 'box_size%return'
	strip folded
	run 0 vartap record --plan plan ./folded
	for command in script 'script --pretty' 'latency -i perf.data' 'stat -i perf.data -o -'; do
		# shellcheck disable=SC2086 # a command and its options
		run 0 vartap $command
		has out '[shared with song_length]'
	done
	run 0 vartap script --csv
	matches out ',song_length$'
	need perf
	run 0 perf script
	has out '[shared with song_length]'
}

cpp_names_are_readable_and_marked() {
	need_root
	need ld.lld
	fixture folded recordings/folded.cc clang++ -g -O1 -ffunction-sections -fuse-ld=lld -Wl,--icf=all
	run 0 vartap trace 'Box::*' 'describe%return $arg2' -- ./folded
	has out ' size [shared with Song::length]:'
	for event in Box Box_dtor operator_call describe__return; do
		has out " $event:"
	done
}

deferred_callchains_are_joined() {
	need_root
	fixture deferring recordings/deferring.c gcc -g -O0 -w
	./deferring >whole || skip "needs deferred callchains, which came in Linux 6.19"
	run 0 vartap script -i whole --json
	lacks err lost
	grep -F '"dso":"[kernel.kallsyms]"' out >in_kernel
	matches in_kernel 'kallsyms\]"\},\{"func":"read_zeros".*"churn".*"main"'
	lacks in_kernel stack_truncated
	./deferring lossy >partial
	run 0 vartap script -i partial --json
	has out 'kallsyms]"}],"stack_truncated":true'
}

check a_signed_field_of_a_tracepoint_is_signed
check a_negative_short_keeps_its_sign
check large_numbers_keep_their_digits
check text_cannot_reorder_or_break_a_line
check a_long_key_leaves_the_columns_in_line
check folded_functions_are_marked clang lld
check folded_functions_are_marked gcc gold
check the_mark_goes_wherever_a_hit_goes
check cpp_names_are_readable_and_marked
check deferred_callchains_are_joined
