#!/bin/sh
# Calls that end outside their function, and calls that could be taken for each other.
# shellcheck disable=SC2016 # specs hold $ words
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

build_tails() {
	need_root
	fixture libtails.so returns/tails_library.c "$@" -g -shared -fPIC
	fixture tails returns/tails.c "$@" -g -Wl,--unresolved-symbols=ignore-all \
		-Wl,--no-as-needed -L. -ltails
	export LD_LIBRARY_PATH="$PWD"
}

# The hits on one line, each of which must have a duration.
timed_hits() {
	grep -v '([0-9.]*[a-z]*)$' "$1" || true
	hits "$1" | sed 's/__return//; s/on entry: //; s/\$retval=/-> /' | tr '\n' ';'
}

tail_calls() {
	build_tails "$@"
	run 0 vartap trace -o traced 'by_pointer%return n $retval' 'by_plt%return $retval' \
		'callback%return n $retval' 'exported%return $retval' -- ./tails all
	same "$(cat out)" "$(./tails all)"
	same "$(timed_hits traced)" 'by_pointer: n=1 -> 10;by_pointer: n=2 -> 20;by_plt: -> 30;'\
'callback: n=4 -> 40;exported: -> 60;'
	lacks err warning
}

tail_calls_that_come_back() {
	build_tails "$@"
	run 0 vartap trace -o traced --no-inlines 'is_even%return n $retval' -- ./tails all
	same "$(timed_hits traced)" "$(printf 'is_even: n=%s -> %s;' 0 1 2 1 4 1 1 0 3 0)"
}

abandoned_tail_calls_get_no_return() {
	build_tails "$@"
	run 0 vartap trace -o traced 'by_pointer%return n' 'callback%return n' -- ./tails abandon
	same "$(timed_hits traced)" 'by_pointer: n=1;by_pointer: n=2;by_pointer: n=3;callback: n=2;'
}

unseen_returns_are_counted_and_named() {
	build_tails gcc -O2
	run 0 vartap latency --json -o rows -x ./tails compare by_plt -- ./tails all
	matches rows '"func":"compare".*"calls":0,"unpaired":1'
	same "$(grep -c 'cannot be seen' err)" 1
	has err 'unpaired: compare ('
	run 0 vartap stat -x, --probe 'compare%return' -- ./tails all
	has err 'unpaired: compare ('
}

# No trap of theirs may lie in tenfold(), which others call.
uncalled_functions_cost_nothing() {
	build_tails gcc -O2 -no-pie
	run 0 vartap trace -v -o traced -x ./tails 'sharer_*%return n $retval' -- ./tails all
	same "$(timed_hits traced)" 'sharer_first: n=7 -> 70;'
	sed -n 's/.*tails:\(0x[0-9a-f]*\) .*/\1/p' err | while read -r offset; do
		addr2line -f -e tails "$(printf %x $((offset + 0x400000)))" | head -1
	done | sort -u >functions
	same "$(tr '\n' ' ' <functions)" 'main sharer_first sharer_second sharer_third '
}

functions_share_an_exit() {
	build_tails gcc -O2
	run 0 vartap trace -v -o traced -x ./libtails.so 'jumper_*%return n $retval' -- ./tails all
	same "$(timed_hits traced)" 'jumper_one: n=8 -> 9;jumper_three: n=9 -> 13;'
	same "$(grep -o 'libtails.so:0x[0-9a-f]*' err | sort | uniq -d)" ''
}

stored_plans_see_tail_calls() {
	build_tails gcc -O2
	run 0 vartap probe -x ./libtails.so --export plan 'exported%return $retval'
	run 0 vartap trace -o traced --plan plan -- ./tails all
	same "$(timed_hits traced)" 'exported: -> 60;'
	run 0 vartap probe -x ./tails -D 'by_plt%return $retval'
	matches out '^p:probe_tails/by_plt__return .* %[a-z0-9]+$'
}

inlined_copies() {
	need_root
	fixture inlined returns/inlined.c "$@" -g
	run 0 vartap trace --json -o traced 'rest%return' 'check%return' 'drain%return' drain \
		-- ./inlined
	same "$(cat out)" "$(./inlined)"
	lacks err warning
	same "$(grep -c '"check__return".*duration_ns' traced) $(grep -c '"check__return"' traced)" '3 3'
	same "$(grep -c '"drain__return".*duration_ns' traced) $(grep -c '"drain"' traced)" '3 6'
	# The copies sleep 0, 1, 2 and 3 ms, and the host's 300 ms between the last two are in neither.
	same "$(grep rest__return traced | grep -o '"duration_ns":[0-9]*' | cut -d: -f2 |
		awk '$1 >= (NR - 1) * 1000000 && $1 < 300000000' | wc -l)" 4
}

inlined_copies_have_arguments_but_no_result() {
	need_root
	fixture inlined returns/inlined.c gcc -O2 -g
	run 0 vartap trace -o traced 'rest%return ms' -- ./inlined
	same "$(timed_hits traced)" 'rest: ms=0;rest: ms=1;rest: ms=2;rest: ms=3;'
	run 1 vartap trace 'rest%return $retval' -- ./inlined
	has err 'an inlined copy leaves its result'
	run 1 vartap trace 'check%return $retval' -- ./inlined
	has err 'returns nothing'
}

# paired_rightly LEAST: no return in ./traced has another call's argument.
paired_rightly() {
	same "$(hits traced | awk -F'[= ]' '$3 ~ /^[0-9]/ && $3 != $5')" ''
	[ "$(hits traced | grep -c 'n=[0-9]')" -ge "$1" ] || fail "too few are paired: $(cat traced)"
}

coroutines_on_one_stack() {
	need_root
	fixture strangers returns/strangers.c "$@" -g
	run 0 vartap trace -o traced 'echo%return n $retval' -- ./strangers stack
	same "$(hits traced | wc -l)" 27
	paired_rightly 24
}

hits_and_losses_add_up() {
	need_root
	fixture strangers returns/strangers.c gcc -O2 -g
	"$VARTAP" trace -m 64K 'echo%return n $retval' -- ./strangers overflow 2>err |
		{ wait_until test -f finished && cat; } >traced
	paired_rightly 1
	same "$(awk '/ hits, [1-9][0-9]* lost/ { print $2 + $4 }' err)" 10000
	lacks err 'neither read nor lost'
}

processes_outside_the_pid_namespace() {
	need_root
	unshare -pf --mount-proc true || skip 'cannot make a pid namespace'
	fixture strangers returns/strangers.c gcc -O2 -g
	spawn unshare -pf --kill-child --mount-proc "$VARTAP" trace -x ./strangers --max-hits 2 \
		-o traced 'echo%return n $retval' 2>err
	wait_until grep -q tracing err
	./strangers overlap
	wait "$spawned"
	paired_rightly 2
	same "$(grep -c ' <unknown> 0/0 ' traced)" 2
}

counting_needs_no_entry() {
	need_root
	fixture strangers returns/strangers.c gcc -O0 -g
	run 0 vartap stat -v -x, --probe 'echo%return if $retval >= 300' -- ./strangers stack
	matches err '^9,,probe_strangers:echo__return'
	same "$(grep -c ' p:vartap' err)" 1
	has err 'the kernel keeps only'
}

missing_values_in_conditions_are_counted() {
	need_root
	fixture strangers returns/strangers.c gcc -O2 -g
	run 0 vartap trace 'echo%return n if *(char *)n == 1 && n > 1' -- ./strangers overlap
	has err '0 hits, 0 lost, 1 dropped by a condition whose value was missing'
	run 0 vartap trace -m 4M 'echo n if *(char *)n == 1' -- ./strangers overflow
	matches err '0 hits, 0 lost, (9998|10000) dropped'
}

for compiler in gcc clang; do
	check tail_calls $compiler -O2
	check tail_calls_that_come_back $compiler -O2
	check abandoned_tail_calls_get_no_return $compiler -O2
	for level in -O0 -O2; do
		check inlined_copies $compiler $level
		check coroutines_on_one_stack $compiler $level
	done
done
check tail_calls gcc -O2 -fno-plt -fcf-protection
check tail_calls clang -Os -no-pie -fno-pie
check inlined_copies gcc -Os
check unseen_returns_are_counted_and_named
check uncalled_functions_cost_nothing
check functions_share_an_exit
check stored_plans_see_tail_calls
check inlined_copies_have_arguments_but_no_result
check counting_needs_no_entry
check hits_and_losses_add_up
check processes_outside_the_pid_namespace
check missing_values_in_conditions_are_counted
