#!/bin/sh
# What other kernels would mishandle never reaches this one.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

build() {
	need_root
	need objdump
	[ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
	fixture awkward hosts/awkward.c "$@" -g
}

at() {
	echo "awkward.c:$(line_of hosts/awkward.c "$1")"
}

# The instructions that the run in ./err probed. In this file, offsets are addresses.
probed_instructions() {
	sed -n 's|.* p:vartap_[^ ]* [^ ]*:0x\([0-9a-f]*\).*|\1|p' err >offsets
	[ -s offsets ] || fail "no probes in: $(cat err)"
	objdump -d awkward >code
	while read -r offset; do
		grep "^ *$offset:" code
	done <offsets >probed
}

a_five_byte_nop_is_never_probed() {
	build "$@"
	run 0 vartap trace -v "$(at '/* a nop */') n" 'padded n' 'padded%return n' -- ./awkward
	same "$(hits out | grep -c ': n=[012]$')" 9
	probed_instructions
	lacks probed '0f 1f 44 00 00'
	address=$(sed -n '/<padded>:/,/ret/s/^ *\([0-9a-f]*\):.0f 1f 44 00 00.*/\1/p' code)
	run 1 vartap trace "0x$address" -- ./awkward
	has err '5-byte nop'
}

code_for_shadow_stacks_gets_no_probe_on_a_call() {
	build "$@" -fcf-protection
	run 0 vartap trace -v 'calls_at_once n=$arg1:s32' 'calls_at_once%return $retval' \
		"$(at '/* after a store */') total" -- ./awkward
	same "$(hits out | grep -c 'n=[012]$\|retval=[135]$\|total=[024]$')" 9
	probed_instructions
	lacks probed 'call '
}

a_host_with_shadow_stacks_refuses_calls() {
	build gcc -O2 -fcf-protection=none
	run 0 vartap probe -x ./awkward --export plan "$(at '/* after a call */')"
	export VARTAP_DISABLE=call-probes
	run 0 vartap trace -v "$(at '/* after a store */') total" -- ./awkward
	probed_instructions
	lacks probed 'call '
	run 1 vartap trace "$(at '/* after a call */')" -- ./awkward
	has err 'shadow stack'
	run 1 vartap trace --plan plan -- ./awkward
	has err 'shadow stack'
	run 1 vartap probe -n -x ./awkward "$(at '/* after a call */')"
	has err 'shadow stack'
}

a_plans_probe_steps_off_a_call() {
	build gcc -O2 -fcf-protection=none
	run 0 vartap probe -x ./awkward --export plan "$(at '/* after a store */') total"
	VARTAP_DISABLE=call-probes run 0 vartap trace -v --plan plan -- ./awkward
	same "$(hits out | sed 's/.*=//' | xargs)" '0 2 4'
	probed_instructions
	lacks probed 'call '
}

# The bytes of the largest record that the run in ./err defined, with the kernel's own.
largest_record() {
	awk '/ p:vartap_/ { n = 24
		for (i = 1; i <= NF; i++)
			if ($i ~ /^w[0-9]+=/) n += 8 * (match($i, /\[[0-9]+\]$/) ? substr($i, RSTART + 1) : 1)
		if (n > most) most = n
	} END { print most + 0 }' err
}

# stays_small ARGUMENT...
stays_small() {
	run 0 vartap trace -v "$@" -- ./awkward "$long"
	[ "$(largest_record)" -gt 2048 ] || fail "the record is small anyway"
	VARTAP_DISABLE=large-records run 0 vartap trace -v "$@" -- ./awkward "$long"
	[ "$(largest_record)" -le 2048 ] || fail "a record of $(largest_record) bytes"
}

records_stay_small_where_they_must() {
	build gcc -O2
	long=$(printf '%03000d' 0)
	stays_small 'show *all'
	has out 'g="g", h="last"}'
	run 0 vartap probe -x ./awkward --export plan 'show *all text'
	stays_small --plan plan
	matches out 'g="g", h="last"} text="0{100,}"\.\.\.'
	VARTAP_DISABLE=large-records run 0 vartap probe -x ./awkward -D 'show text:string'
	has out ':x8[64]'
}

old_kernels_do_not_exclude_the_kernel() {
	build gcc -O2
	need strace
	VARTAP_DISABLE=user-hits run 0 strace -f -v -e trace=perf_event_open -o calls "$VARTAP" trace padded -- ./awkward
	grep 'PERF_TYPE_TRACEPOINT.* sample_period=1,' calls >uprobes
	lacks uprobes exclude_kernel=1
	same "$(hits out | wc -l)" 3
}

for compiler in 'gcc -O0' 'gcc -O2' 'clang -O2'; do
	# shellcheck disable=SC2086 # a compiler and its flag
	check a_five_byte_nop_is_never_probed $compiler
	# shellcheck disable=SC2086
	check code_for_shadow_stacks_gets_no_probe_on_a_call $compiler
done
check a_host_with_shadow_stacks_refuses_calls
check a_plans_probe_steps_off_a_call
check old_kernels_do_not_exclude_the_kernel
check records_stay_small_where_they_must
