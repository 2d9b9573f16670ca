#!/bin/sh
# Each call and each pass of a line counts once, whatever the compiler made of it.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# hits EVENT: how many there are in ./out.
hits() {
	grep -c " $1[:_]" out || :
}

# values EVENT NAME: the value at each hit, on one line.
values() {
	sed -n "s/.* $1[:_].* $2=\([^ ]*\).*/\1/p" out | tr '\n' ' '
}

clones_count_once() {
	need_root
	fixture clones places/clones.c "$@" -g
	run 0 vartap trace 'a=postage' 'b=inspect' 'c=stamp' \
		"d=clones.c:$(line_of places/clones.c '18 rounds')" \
		"e=clones.c:$(line_of places/clones.c 'stamped')" \
		'f=declare;*customs(value)*' 'g=inspect:0' -- ./clones
	has out 'sum 834'
	same "$(hits a) $(hits b) $(hits c) $(hits d) $(hits e) $(hits f) $(hits g)" '2 4 7 18 7 1 4'
}

a_merged_tail_is_no_call() {
	need_root
	fixture merged places/merged.c gcc "$@" -g
	run 0 vartap trace 'a=deliver' 'b=deliver%return' -- ./merged
	has out 'cost 19'
	same "$(hits a) $(hits b)" '6 6'
	# Of the six calls, only the last three sleep.
	run 0 vartap trace 'deliver%return slept=1 if duration_ns > 2ms' -- ./merged
	[ "$(hits deliver)" -ge 3 ] || fail "a call ended before its sleep: $(cat out)"
}

values_are_those_before_the_statement() {
	need_root
	fixture moments places/moments.c gcc "$@" -g
	run 0 vartap trace 'a=from_end index' 'd=look_up row' \
		"b=moments.c:$(line_of places/moments.c 'one step') level" \
		"c=moments.c:$(line_of places/moments.c 'takes one') next" -- ./moments
	has out '61 40 60'
	same "$(values a index)$(values b level)" '-3 3 '
	same "$(values c next)" '0 1 2 '
	same "$(values d row)" '2 2 '
}

a_loop_after_an_if_is_hit() {
	need_root
	fixture moments places/moments.c gcc -O0 -g
	run 0 vartap trace "a=moments.c:$(line_of places/moments.c 'the test') next" -- ./moments
	same "$(values a next)" '0 1 2 3 '
}

reshaped_calls_count_once() {
	need_root
	fixture shapes places/shapes.c "$1" -Os -g
	run 0 vartap trace "a=$2" "b=$2%return" -- ./shapes
	has out 'total 4,'
	same "$(hits a) $(hits b)" "$3 $3"
}

padding_fills_no_slot() {
	need_root
	fixture shapes places/shapes.c gcc -O2 -g
	run 0 vartap trace pack -- ./shapes
	has out 'price 10'
	grep -qE "item=<|price='.n'" out || fail "a wrong item: $(cat out)"
}

a_spill_slot_is_not_the_value() {
	need_root
	fixture spilled places/spilled.c clang -O2 -g
	run 0 vartap trace "a=spilled.c:$(line_of places/spilled.c 'both are spilled') \$vars" -- ./spilled
	has out 'last=41 '
	grep -qE 'count=(42|<optimized out>) rest=("spilled"|<optimized out>)' out ||
		fail "a wrong value: $(cat out)"
}

a_slot_is_not_read_before_its_spill() {
	need_root
	fixture spilled places/spilled.c gcc -Os -g
	run 0 vartap trace seed -- ./spilled
	grep -qE 'from=(41|<not stored yet>)$' out || fail "a wrong value: $(cat out)"
}

a_duplicate_without_a_marker_counts() {
	need_root
	fixture merged places/merged.c gcc -O2 -g
	run 0 vartap trace 'a=sort_out size' 'b=sort_out%return' -- ./merged
	same "$(hits a) $(hits b)" '5 5'
	same "$(values a size | sed 's/<optimized/9/g')" '0 1 9 9 9 '
}

exits_follow_parts_and_tail_calls() {
	need_root
	fixture clones places/clones.c "$@" -g
	# shellcheck disable=SC2016
	run 0 vartap trace --return-mode exits 'a=postage%return r=$retval' \
		'b=declare%return r=$retval' 'c=inspect%return r=$retval' -- ./clones
	has out 'sum 834'
	same "$(values a r)" '300 450 '
	same "$(values b r)" '-1 203 '
	# An inlined copy has a return too, but no result.
	results=$(values c r | sed 's/<optimized[^ ]* \(out> \)*/- /g')
	case $results in
	'0 41 0 43 ' | '- - 0 43 ') ;;
	*) fail "inspect returned $results" ;;
	esac
}

dropped_result_is_no_number() {
	need_root
	fixture clones places/clones.c "$@" -g
	# shellcheck disable=SC2016
	vartap trace 'a=weigh%return r=$retval' -- ./clones >out 2>&1 || :
	has out 'optimized out'
}

# right_or_marked PROGRAM FUNCTION RESULT...: each call gives its result, or a mark.
right_or_marked() {
	# shellcheck disable=SC2016
	vartap trace "a=$2"'%return r=$retval' -- "$1" >out 2>err || has err 'optimized out'
	shift 2
	sed -n 's/.* a[:_].* r=\(.*\) (.*/\1/p' out >results
	while read -r result; do
		[ "$result" = '<optimized out>' ] || same "$result" "$1"
		shift
	done <results
}

# shellcheck disable=SC2016
unread_rust_results_are_right_or_marked() {
	need_root
	fixture unread places/unread.rs rustc -g "$@"
	right_or_marked ./unread unread::parse 'Ok(2)' 'Err("even 2")'
	right_or_marked ./unread unread::next 'Some(41)' 'Some(42)'
	right_or_marked ./unread unread::double 2 4
	run 0 vartap trace 'a=unread::measure%return depth=$retval.depth' -- ./unread
	same "$(values a depth)" '5 10 '
}

# shellcheck disable=SC2016
a_static_functions_result_in_memory_is_read() {
	need_root
	fixture leftover places/leftover.c "$@" -g
	run 0 vartap trace 'measure%return $retval' -- ./leftover
	has out '$retval={width=7, height=21, depth=35}'
}

# The kernel lists the traps of several events interleaved.
traps_of_several_events_add_up() {
	need_root
	fixture leftover places/leftover.c gcc -O2 -g
	run 0 vartap trace 'main argv[0]' 'sort_parcel%return' 'measure%return' -- ./leftover
	has err '8 hits, 0 lost'
	lacks err 'neither read nor lost'
}

a_break_fires_for_no_other_path() {
	need_root
	fixture leftover places/leftover.c gcc "$@" -g
	for which in first second third fourth fifth; do
		if vartap trace "a=leftover.c:$(line_of places/leftover.c "/* $which")" \
			-- ./leftover >out 2>err; then
			same "$(hits a)" 1
		else
			matches err 'has no (code|instruction of its own)'
		fi
	done
	run 0 vartap trace "a=leftover.c:$(line_of places/leftover.c '/* always')" -- ./leftover
	same "$(hits a)" 6
}

# In Debian's Lua, this line ends a block, and an instruction of the epilogue precedes its own.
a_line_with_later_instructions_has_a_site() {
	cp -L "$(cc -print-file-name=liblua5.4.so.0)" . || skip 'needs liblua5.4-0'
	run 0 vartap probe -x ./liblua5.4.so.0 -D lparser.c:498
	has out adjust_assign
}

cxx_names() {
	need_root
	fixture names places/names.cc "$@" -g
	run 0 vartap trace 'a=depot::Crate::load' 'b=load(const std::string &)' \
		'c=Crate::load(const char *, size_t)' 'd=depot::Crate::Crate' 'e=depot::Crate::~Crate' \
		'f=Crate::operator()' 'g=Crate::operator*=' 'h=Barrel::print' 'i=Shelf::put' \
		'j=depot::Shelf<unsigned long>::put' 'k=count' 'l=depot::sweep' \
		'm=_ZN5depot5countEi' -- ./names
	same "$(for event in a b c d e f g h i j k l m; do hits $event; done | tr '\n' ' ')" \
		'3 1 1 2 1 1 1 1 2 1 1 1 1 '
	run 1 vartap trace 'Crate::load(double)' -- ./names
	has err 'depot::Crate::load(int)'
}

ifunc_means_its_implementations() {
	need_root
	fixture libchosen.so places/chosen.c "$@" -shared -fPIC
	"$1" -DPROGRAM -o chosen "$ROOT/fixtures/places/chosen.c" ./libchosen.so
	# shellcheck disable=SC2016
	run 0 vartap trace -x ./libchosen.so 'convert v=$arg1:s32' 'exchange v=$arg1:s32' -- ./chosen
	has out 'sum 296'
	same "$(values convert v)" '11 12 13 14 15 '
	same "$(values exchange v)" '100 '
}

statics_versions_and_aliases() {
	need_root
	need "$1"
	echo 'OLD { global: open_gate; unlock; }; NEW { global: open_gate; local: gate_*; } OLD;' >versions
	cp "$ROOT/fixtures/places/gates.c" north.c
	cp north.c south.c
	"$@" -g -fPIC -DNORTH -c north.c
	"$@" -g -shared -fPIC -o libgates.so north.o south.c -Wl,--version-script=versions
	"$1" -DPROGRAM -o gates north.c ./libgates.so
	run 0 vartap trace -x ./libgates.so 'a=latch n' 'b=latch@north.c n' 'c=latch@south.c n' \
		'd=open_gate n' 'e=open_gate@OLD n' 'f=open_gate@NEW n' 'unlock n' -- ./gates
	same "$(for event in a b c d e f unlock; do values $event n && echo; done)" \
		"$(printf '%s \n' '1 2 3' '1 3' 2 '1 2 3' '1 3' 2 '1 3')"
	run 1 vartap trace -x ./libgates.so latch@east.c -- ./gates
}

inside_an_instruction_is_refused() {
	need_root
	[ "$(uname -m)" = x86_64 ] || skip 'needs x86-64'
	fixture odd places/x86_64.S gcc
	run 1 vartap trace 'thousand+1' -- ./odd
	has err 'not the start of an instruction'
	has err 'thousand+5'
	run 0 vartap trace 'a=thousand+5' -- ./odd
	same "$(hits a)" 1
}

go_stack_growth_counts_once() {
	need_root
	fixture growth places/growth.go go
	run 0 vartap trace 'a=main.dig depth' 'b=main.(*Mine).Work depth' 'c=main.last' \
		'd=main.dig%return' "e=growth.go:$(line_of places/growth.go '300 times')" -- ./growth
	has out 'ore 45150'
	same "$(values a depth)" "$(seq 300 -1 0 | tr '\n' ' ')"
	same "$(values b depth)$(hits c) $(hits d) $(hits e)" '300 2 301 300'
}

# A class's name rules units out, but not one whose debug info has no types.
a_class_picks_its_method_in_every_unit() {
	need_root
	source=$ROOT/fixtures/places/scoped.cc
	g++ -O2 -g -DUNIT=with_types -c -o with.o "$source"
	g++ -O2 -g1 -DUNIT=without_types -c -o without.o "$source"
	g++ -O2 -g -DMAIN -o scoped "$source" with.o without.o
	run 0 vartap trace a=Kettle::fill b=Bath::fill 'c=Kettle::f*' -- ./scoped
	same "$(hits a) $(hits b) $(hits c)" '2 3 2'
}

a_copy_leaves_a_function_its_name() {
	cat >twins.c <<-EOF
		volatile int n;
		static inline __attribute__((always_inline)) void step(void) { n++; }
		int main(void) { step(); n = 5; step(); }
		void step_1(void) { n--; }
	EOF
	gcc -g -o twins twins.c
	run 0 vartap probe -x ./twins -D 'step*'
	same "$(cut -d ' ' -f 1 out | cut -d / -f 2 | xargs)" 'step step_2 step_1'
}

rust_names() {
	need_root
	fixture mill places/mill.rs rustc -g "$@"
	run 0 vartap trace 'a=mill::stones::grind sacks' 'b=stones::sift' 'c=sift<u8>' \
		'd=Wheel::oil drops' 'e=mill::stones::Wheel::turn' -- ./mill
	has out '26 7'
	same "$(values a sacks)$(hits b) $(hits c) $(values d drops)$(hits e)" '4 2 1 12 1'
}

for compiler in gcc clang; do
	for flags in -O0 -O2 '-O3 -flto'; do
		[ "$compiler $flags" = 'clang -O3 -flto' ] && flags="$flags -fuse-ld=lld"
		# shellcheck disable=SC2086
		check clones_count_once $compiler $flags
		# shellcheck disable=SC2086
		check exits_follow_parts_and_tail_calls $compiler $flags
	done
	check dropped_result_is_no_number $compiler -O2
	check a_static_functions_result_in_memory_is_read $compiler -O2
done
check unread_rust_results_are_right_or_marked -O
check a_line_with_later_instructions_has_a_site
check traps_of_several_events_add_up
check a_break_fires_for_no_other_path -O1
check a_break_fires_for_no_other_path -O2
check a_class_picks_its_method_in_every_unit
check a_merged_tail_is_no_call -O2
check a_merged_tail_is_no_call -Os
check a_duplicate_without_a_marker_counts
check reshaped_calls_count_once gcc restore 2
check reshaped_calls_count_once clang clear 1
check a_loop_after_an_if_is_hit
check padding_fills_no_slot
check a_slot_is_not_read_before_its_spill
check a_spill_slot_is_not_the_value
check values_are_those_before_the_statement -O0
check values_are_those_before_the_statement -O2
check a_copy_leaves_a_function_its_name
check cxx_names g++ -O2
check cxx_names clang++ -O0
check ifunc_means_its_implementations gcc -O0 -g
check ifunc_means_its_implementations gcc -O2 -s
check ifunc_means_its_implementations clang -O2 -s
check statics_versions_and_aliases gcc -O2
check statics_versions_and_aliases clang -O0
check inside_an_instruction_is_refused
check go_stack_growth_counts_once
check rust_names -O
