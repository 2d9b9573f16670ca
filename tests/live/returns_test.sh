#!/bin/sh
# Returns, however a call ends, and the overhead guard. Every program must behave as it does alone.
# shellcheck disable=SC2016 # specs hold $ words
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

LIBRARIES=/usr/lib/$(uname -m)-linux-gnu

# unharmed TRACE_ARGUMENT... -- COMMAND...: leaves the hits in ./traced.
unharmed() {
	need_root
	status=0
	(
		while [ "$1" != -- ]; do shift; done
		shift
		"$@"
	) >alone || status=$?
	run $status vartap trace -o traced "$@"
	same "$(cat out)" "$(cat alone)"
}

all_timed() {
	same "$(grep -cE '\([0-9.]+[a-z]+\)$' traced)" "$(wc -l <traced)"
}

# has_unpaired COUNT SPEC COMMAND...
has_unpaired() {
	wanted=$1 spec=$2
	shift 2
	"$VARTAP" latency --json -o summary "$spec" -- "$@" >/dev/null 2>&1 || true
	has summary "\"unpaired\":$wanted,"
}

recursion() {
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed -v 'descend%return depth $retval' -- ./returns deep
	lacks err ' r:vartap'
	same "$(hits traced | awk -F'[= ]' '$3 == $5 && $3 == NR - 1' | wc -l)" 1000
	all_timed
}

longjmp_out() {
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed 'attempt%return n $retval' -- ./returns longjmp
	same "$(hits traced | cut -d' ' -f2- | tr '\n' ' ')" 'n=1 $retval=10 n=3 $retval=30 n=5 $retval=50 '
	all_timed
	has_unpaired 2 attempt ./returns longjmp
}

# fibers MODE COMPILER FLAG...
fibers() {
	mode=$1
	shift
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed 'pause_in%return fiber $retval' -- ./returns "$mode"
	same "$(hits traced)" 'pause_in__return: fiber=0 $retval=100
pause_in__return: fiber=1 $retval=101'
	all_timed
}

tail_calls() {
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed --return-mode exits 'first%return n $retval' 'last%return n' -- ./returns tails
	hits traced >lines
	same "$(grep first lines)" 'first__return: n=1 $retval=1004
first__return: n=-1 $retval=-1'
	same "$(grep -c last lines)" 3
	all_timed
}

tail_call_through_a_pointer() {
	fixture returns returns/returns.c gcc -O2 -g -pthread
	unharmed --return-mode exits 'dispatch%return n' -- ./returns pointer
	lacks err 'cannot be seen'
	same "$(hits traced | grep -c dispatch__return)" 2
	all_timed
}

cold_part() {
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed 'verify%return n $retval' -- ./returns cold
	same "$(hits traced)" 'verify__return: n=1 $retval=1
verify__return: n=-2 $retval=14'
}

loop_at_the_entry() {
	fixture returns returns/returns.c "$@" -g -pthread
	unharmed 'skip_digits text' 'skip_digits%return text $retval' -- ./returns 1234-x
	same "$(hits traced)" 'skip_digits: text="1234-x"
skip_digits__return: $retval="x" on entry: text="1234-x"
skip_digits: text="34-x"
skip_digits__return: $retval="x" on entry: text="34-x"'
}

# Two of the four calls leave through a pointer.
loop_that_is_left_by_a_jump() {
	fixture loops returns/loops.c "$@" -g
	unharmed 'drain n' -- ./loops drain
	same "$(hits traced | tr '\n' ' ')" 'drain: n=31 drain: n=32 drain: n=33 drain: n=34 '
	lacks err loop
	unharmed --return-mode exits 'drain%return n $retval' -- ./loops drain
	same "$(hits traced | tr '\n' ' ')" \
		"$(printf 'drain__return: n=%s $retval=%s ' 31 2 32 2 33 6 34 4)"
}

recursion_through_others() {
	fixture loops returns/loops.c gcc -O2 -g
	unharmed 'ping%return depth' -- ./loops deep
	same "$(wc -l <traced)" 100
	unharmed --return-mode kernel 'dive%return depth' -- ./loops deep
	has err 'misses calls that are over 64 deep'
}

unpaired_calls_keep_their_arguments() {
	need_root
	fixture loops returns/loops.c gcc -O2 -g
	run 0 vartap latency --json -o rows --by kind 'risk if kind != 2' -- ./loops risk
	same "$(grep -o '"by".*"unpaired":[0-9]*' rows)" '"by":{"kind":0},"calls":2,"unpaired":0
"by":{"kind":1},"calls":0,"unpaired":2'
}

# Every call but the first begins on one CPU and ends on the other.
calls_that_change_cpu() {
	fixture loops returns/loops.c gcc -O2 -g
	! ./loops move | grep -q cannot || skip 'needs two CPUs'
	unharmed -C 0 -x ./loops 'move_to%return cpu $retval' -- ./loops move
	same "$(hits traced | uniq -c | tr -s ' ')" ' 3 move_to__return: cpu=0 $retval=0'
}

stored_uretprobe_gives_way() {
	need_root
	fixture service trace/service.c gcc -g -O2 -pthread
	run 0 vartap probe -x ./service --return-mode kernel --export plan 'handle%return attempt $retval'
	start_gated ./service gated serve
	start_trace -v -p "$target" --plan plan
	touch go
	wait "$tracer"
	has err 'its uretprobe gives way'
	lacks err ' r:vartap'
	same "$(hits out | sed -n 3p)" 'handle__return: attempt=3 $retval=-2'
}

# The function is one return instruction. Strings put a probe into a kernel event of its own.
one_address_fires_in_order() {
	fixture loops returns/loops.c gcc -O2 -g -fcf-protection=none
	unharmed --return-mode exits --strsize 1000 --context-end 'label%return' 'label%return n' \
		'a=label n' 'b=label text' 'c=label n' --context 'label job=n' -- ./loops label
	same "$(hits traced | tr '\n' ' ')" "$(for n in 1 2; do
		printf '%s ' "a: n=$n job=$n" "b: text=\"label\" job=$n" "c: n=$n job=$n" \
			"label__return: n=$n job=$n"
	done)"
}

# random_conditions SEED: a spec for the entry, where the kernel filters, and one for the return.
random_conditions() {
	awk -v seed="$1" '
		function pick(list, n, items) { n = split(list, items, " "); return items[1 + int(rand() * n)] }
		function comparison(value, constant, op) {
			value = pick("tiny byte half word whole wide huge flag letter word:u8 huge:s16")
			constant = pick("0 1 -1 2 127 128 -128 255 256 65535 -32768 2147483648 " \
				"-2147483648 0xffffffff 0x8000000000000000 0xffffffffffffffff")
			op = pick("== != < <= > >= &")
			return rand() < 0.1 ? value : rand() < 0.3 ? constant " " op " " value : value " " op " " constant
		}
		function condition(depth) {
			if (!depth || rand() < 0.3)
				return (rand() < 0.2 ? "!" : "") "(" comparison() ")"
			return (rand() < 0.3 ? "!(" : "(") condition(depth - 1) " " pick("&& ||") " " condition(depth - 1) ")"
		}
		BEGIN {
			srand(seed)
			for (i = 0; i < 50; i++) {
				text = condition(2)
				print "in" i "=mix whole if " text
				print "out" i "=mix%return whole if " text
			}
		}'
}

kernel_filter_drops_no_wanted_hit() {
	fixture loops returns/loops.c gcc -O0 -g
	random_conditions "$1" >specs
	unharmed -v --specs specs -- ./loops mix
	has err 'the kernel keeps only'
	hits traced | sed -n 's/^in//p' | sort >filtered
	hits traced | sed -n 's/^out\([0-9]*\)__return/\1/p' | sort >unfiltered
	has_lines 100 unfiltered
	diff filtered unfiltered
}

no_hits_are_explained() {
	fixture loops returns/loops.c gcc -O2 -g
	cp loops copy
	unharmed -x ./loops drain -- ./copy drain
	has err './copy does not load'
	spawn ./copy hot
	wait_until grep -q copy "/proc/$spawned/comm"
	run 0 vartap trace -x ./loops -p "$spawned" --duration 1ms drain
	has err "the target had not loaded $PWD/loops"
	run 0 vartap trace -x ./loops --duration 1ms drain
	has err "no process runs $PWD/loops"
	run 0 vartap trace -x ./copy --duration 1ms drain
	lacks err 'no process'
}

exceptions() {
	fixture throw returns/throw.cc "$@" -g
	unharmed -v 'admit%return guests $retval' -- ./throw
	lacks err ' r:vartap'
	same "$(hits traced)" 'admit__return: guests=1 $retval=10
admit__return: guests=3 $retval=30'
	has_unpaired 1 admit ./throw
}

goroutines() {
	fixture move returns/move.go go
	unharmed 'main.climb%return n $retval' -- ./move
	same "$(hits traced | awk -F'[= ]' '$5 == $3 * ($3 + 1) / 2' | wc -l)" 1204
	all_timed
}

uretprobe_only_on_request() {
	fixture shop demo/shop.c gcc -g -O2
	unharmed -v 'charge%return units $retval' -- ./shop
	lacks err ' r:vartap'
	hits traced >by_default
	unharmed -v --return-mode kernel 'charge%return units $retval' -- ./shop
	has err ' r:vartap'
	has err 'replaces the return address'
	same "$(hits traced)" "$(cat by_default)"
	has by_default 'units=2 $retval=3900'
}

both_modes_print_alike_in_script() {
	need_root
	fixture shop demo/shop.c gcc -g -O2 -no-pie
	for mode in kernel exits; do
		run 0 vartap record -o $mode.data --return-mode $mode --probe 'charge%return $retval' ./shop
		vartap script -i $mode.data | sed 's/.*charge__return: //' >$mode.txt
	done
	matches exits.txt '^\([0-9a-f]+ <- [0-9a-f]+\) arg1=3900$'
	same "$(cat exits.txt)" "$(cat kernel.txt)"
}

call_that_began_earlier() {
	need_root
	fixture service trace/service.c gcc -g -O2 -pthread
	start_gated ./service gated serve
	start_trace -p "$target" --return-mode exits 'main%return argc $retval'
	touch go
	wait "$tracer"
	matches out 'main__return: argc=<[a-z ]+> \$retval=0$'
}

# sweep LIBRARY LEAST_HITS COMMAND...: every entry and return of a private copy.
sweep() {
	library=$1 least=$2
	shift 2
	need "$LIBRARIES/$library"
	cp "$LIBRARIES/$library" .
	export LD_LIBRARY_PATH="$PWD"
	unharmed -m 32M -x "./$library" '* $arg1' '*%return $arg1' --no-inlines -- "$@"
	has err ' 0 lost'
	[ "$(grep -c __return: traced)" -ge "$least" ] || fail "only $(wc -l <traced) hits"
}

sweep_lua() {
	fixture lua stacks/lua_host.c gcc -g -O2 -llua5.4
	sweep liblua5.4.so.0 5000 ./lua '
		local co = coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i) end error("done") end)
		for i = 1, 4 do print(pcall(co)) end
		print(pcall(string.rep), ("%5.2f"):format(math.pi), (("a,b"):gsub(",", ";")))
		local t = { 3, 1, 2 }; table.sort(t); print(table.concat(t, " "))'
}

sweep_libstdcxx() {
	fixture throw returns/throw.cc g++ -g -O2
	sweep libstdc++.so.6 500 ./throw
}

start_hot() {
	need_root
	fixture service trace/service.c gcc -g -O2 -pthread
	start_gated ./service gated hot
	touch go
}

ticks_beyond() {
	[ "$(grep -c ' tick: ' out)" -gt "$1" ]
}

has_one_line() {
	[ "$(probes_of "$tracer")" = 1 ]
}

# guard SPEC [OPTION...]: the hot probe goes, and the other one repeats nothing, and loses nothing
# unsaid.
guard() {
	start_hot
	spec=$1
	shift
	start_trace -p "$target" -m 32M "$@" "$spec" 'tick round'
	wait_until grep -q 'removed probe spin: [0-9]* hits a second' err
	wait_until ticks_beyond $(($(grep -c ' tick: ' out) + 500))
	wait_until has_one_line
	touch stop
	wait "$tracer"
	lacks err 'removed probe tick'
	sed -n 's/.* tick: round=//p' out >rounds
	same "$(awk 'NR > 1 && $1 <= last { print } { last = $1 }' rounds)" ''
	# On an overloaded machine the supervisor may act first, and that gap must be owned up to.
	gaps=$(awk 'NR > 1 && $1 > last + 1 { n++ } { last = $1 } END { print n + 0 }' rounds)
	[ "$gaps" -le "$(grep -c 'tick was off' err)" ] || fail "$gaps gaps: $(cat err)"
}

guard_ends_a_run_with_nothing_left() {
	start_hot
	run 0 vartap trace -p "$target" 'spin round if round < 0'
	has err 'no probe is left'
}

guard_adds_up_a_glob() {
	need_root
	fixture loops returns/loops.c gcc -O2 -g
	spawn ./loops hot
	start_trace -p "$spawned" -x ./loops 'hot_* if $arg1 == 1'
	wait_until grep -q 'removed probes* hot_' err
	touch stop
	wait "$tracer"
}

guard_while_counting() {
	start_hot
	spawn "$VARTAP" stat -p "$target" --probe spin --probe tick -x, 2>err
	wait_until grep -q 'removed probe spin' err
	touch stop
	wait "$spawned"
	matches err '^[1-9][0-9]*,,probe_service:tick'
	lacks err 'removed probe tick'
}

# spared TARGET_OPTION...: for longer than the guard takes to act.
guard_spares() {
	need_root
	fixture service trace/service.c gcc -g -O2 -pthread
	if [ "$1" = launched ]; then
		on_exit 'touch stop; sleep 0.1'
		run 0 vartap trace --duration 1500ms 'spin round if round < 0' -- ./service hot
	else
		start_hot
		run 0 vartap trace --duration 1500ms -p "$target" --max-rate 0 'spin round if round < 0'
	fi
	lacks err removed
}

for build in 'gcc -O0' 'gcc -O2' 'clang -O0' 'clang -O2'; do
	# shellcheck disable=SC2086 # a compiler and its flag
	set -- $build
	check recursion "$@"
	check longjmp_out "$@"
	check fibers fibers "$@"
	check fibers moving "$@"
	check tail_calls "$@"
	check cold_part "$@"
	check loop_at_the_entry "$@"
done
check loop_at_the_entry gcc -Os
check loop_at_the_entry clang -Os
check loop_that_is_left_by_a_jump gcc -Os
check loop_that_is_left_by_a_jump clang -Os
check recursion_through_others
check stored_uretprobe_gives_way
check one_address_fires_in_order
check kernel_filter_drops_no_wanted_hit 1
check kernel_filter_drops_no_wanted_hit 2
check no_hits_are_explained
check unpaired_calls_keep_their_arguments
check calls_that_change_cpu
check tail_calls clang -Os
check tail_call_through_a_pointer
check exceptions g++ -O1
check exceptions clang++ -O2
check goroutines
check uretprobe_only_on_request
check both_modes_print_alike_in_script
check call_that_began_earlier
check sweep_lua
check sweep_libstdcxx
check guard 'spin round'
check guard 'spin round if round < 0'
check guard 'spin round if round < 0' --max-rate 20000
check guard_ends_a_run_with_nothing_left
check guard_adds_up_a_glob
check guard_while_counting
check guard_spares launched
check guard_spares lifted
