#!/bin/sh
# Values in each kind of place, and in each form of debug info.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/values.sh
. "$ROOT/tests/lib/values.sh"

build() {
	need_root
	cc=$1
	shift
	fixture program values/places.c "$cc" -g "$@"
}

at() {
	echo "places.c:$(line_of values/places.c "$1")"
}

# Each function is called twice with other arguments, so that leftovers would show.
arguments() {
	build "$@"
	run 0 vartap trace 'extent_end extent' 'countdown turns mark' 'variadic count' \
		'aligned escapes narrow' 'stacked seventh eighth' 'make_extent%return start $retval' \
		'step amount backlog served' -- ./program
	same "$(values_in out | sed 's/ *([0-9.]* *.*s)$//')" "extent={start=1000, length=1}
start=1 \$retval={start=1, length=-1}
turns=3 mark='x'
count=1
amount=1 backlog=4242 served=0
escapes=17 narrow=-1
seventh=-7 eighth='h'
extent={start=1000, length=2}
start=2 \$retval={start=2, length=-2}
turns=4 mark='x'
count=2
amount=2 backlog=4238 served=4
escapes=18 narrow=-2
seventh=-14 eighth='h'"
}

locals() {
	build "$@"
	run 0 vartap trace "$(at 'all computed') limit twice second" \
		"$(at 'only the entry knows') code order->units order->next->customer" \
		"$(at 'all squared') squares" --max-hits 3 -- ./program
	values_in out >values
	has values 'limit=140 twice=200 second=2'
	has values 'code=41 order->units=7 order->next->customer='
	matches values 'squares=(\[0, 1, 4\]|0x|<optimized out>)'
}

variable_length_array() {
	build "$@"
	shows "$(at 'all squared') squares" 'squares=[0, 1, 4]' 'squares=[0, 1, 4, 9]'
}

rows_of_variable_length() {
	build gcc -O0
	shows "$(at 'with both bounds') cells[1][1] cells[1]" \
		'cells[1][1]=13 cells[1]=[12, 13]' 'cells[1][1]=14 cells[1]=[13, 14, 15]'
}

as_clang_optimises() {
	build clang -O2
	refuses 'halved%return $retval' 'optimized out'
	refuses 'peeked%return $retval' 'optimized out'
	shows 'frameless copy' 'copy={words=[5, 1, 7, 8]}' 'copy={words=[5, 2, 7, 8]}'
	shows 'choose is_on' is_on=false is_on=true
}

string_behind_an_entry_value() {
	build gcc -O2
	shows "$(at 'only the entry knows') order->customer:string" \
		'order->customer="ann"' 'order->customer="ann"'
}

entry_value_in_the_callers_frame() {
	build gcc -O2
	shows "$(at 'frame has it') *extent" '*extent={start=60, length=1}' '*extent={start=60, length=2}'
}

# Both units inline one function of a header, and each has a static of the same name.
statics_after_lto() {
	need_root
	need g++
	for unit in first second; do
		cp "$ROOT/fixtures/values/units.cc" $unit.cc
		g++ -g -O2 -flto -I"$ROOT/fixtures/values" -DUNIT=$unit -c $unit.cc
	done
	g++ -g -O2 -flto -o program first.o second.o
	shows 'note amount own' 'amount=11 own=5' 'amount=12 own=6'
}

argument_by_convention() {
	build gcc -O2
	shows 'upper_half wide' wide=92233720368547758089 wide=92233720368547758089
}

# At every instruction of the prologue, an argument is right or marked.
inside_the_prologue() {
	need objdump
	build "$@"
	set --
	for address in $(objdump -d --no-show-raw-insn --disassemble=aligned program |
		awk '/call/ { exit } /^ +[0-9a-f]+:/ { sub(":", "", $1); print $1 }'); do
		set -- "$@" "0x$address \$params"
	done
	run 0 vartap trace "$@" 'aligned escapes narrow' -- ./program
	values_in out | sed 's/<[a-z ]*>/?/g' >values
	half=$(($(wc -l <values) / 2))
	[ $half -gt 4 ] || fail "too few hits"
	same "$(head -n $half values | grep -vE '^escapes=(17|\?) narrow=(-1|\?)$')" ""
	same "$(tail -n $half values | grep -vE '^escapes=(18|\?) narrow=(-2|\?)$')" ""
}

shrink_wrapped() {
	build gcc -O2
	run 0 vartap trace "$(at 'the early way out') \$vars" -- ./program
	has out 'scratch=<not stored yet>'
}

untracked_by_gcc() {
	build gcc -O2
	run 0 vartap trace 'untracked $params' "$(at 'after the call') \$params" -- ./program
	same "$(values_in out | grep -cE '^first=(7[12]|<[a-z ]*>) second=(80|<[a-z ]*>) third=(90|<.*>)$')" 4
	has out 'first=71 second=80 third=90'
}

out_of_a_probes_reach() {
	build gcc -O2
	shows 'charge $params' 'rate=<in a vector register: needs --pause> units=4' 'rate=<in a vector register: needs --pause> units=4'
	refuses 'charge%return $retval' 'vector register'
	refuses 'step shard' thread-local
}

kernel_forms() {
	[ "$(uname -m)" = x86_64 ] || skip "the spec names x86-64's registers"
	build gcc -O2
	shows 'stacked a=%di:s32 b=$arg2:u8 c=$stack1:s64 d=+8(%sp):s32 e=$arg7:s64 f=\5 g=$comm' \
		'a=1 b=2 c=-7 d=-7 e=-7 f=5 g="program"' 'a=2 b=2 c=-14 d=-14 e=-14 f=5 g="program"'
}

copy_relocation() {
	need_root
	fixture libquota.so values/shared.c gcc -g -O2 -DLIBRARY -shared -fPIC
	gcc -no-pie -fno-pic -o program "$ROOT/fixtures/values/shared.c" -L. -lquota -Wl,-rpath,"$PWD"
	run 0 vartap trace -x ./libquota.so 'spend quota' -- ./program
	has out quota=55
}

# shipped FORM: debug info as distributions and build systems leave it.
shipped() {
	need objcopy
	case $1 in
	zstd | zlib-gnu)
		build gcc -O2
		objcopy --compress-debug-sections="$1" program
		;;
	dwz)
		need dwz
		build gcc -O2
		cp program twin
		dwz -m "$PWD/common.debug" program twin
		;;
	*)
		need_root
		need "$1"
		"$@" -g -O2 -c "$ROOT/fixtures/values/places.c"
		"$@" -g -O2 -o program places.o
		;;
	esac
	run 0 vartap trace 'extent_end extent.start' "$(at 'all computed') base" 'step backlog' \
		'forget order->next->units' -- ./program
	same "$(values_in out | head -n 4)" 'base=100
extent.start=1000
backlog=4242
order->next->units=2'
}

for compiler in gcc clang; do
	for flags in -O0 -O2 '-O0 -gdwarf-4 -fstack-protector-all' '-O2 -gdwarf-4 -fstack-protector-all'; do
		# shellcheck disable=SC2086 # several flags
		check arguments $compiler $flags
		# shellcheck disable=SC2086
		check inside_the_prologue $compiler $flags
	done
	check locals $compiler -O0
	check variable_length_array $compiler -O0
	check shipped $compiler -gsplit-dwarf
done
check locals gcc -O2
check locals gcc -O2 -gdwarf-4
check variable_length_array gcc -O2
check arguments gcc -O0 -fomit-frame-pointer
check arguments clang -O0 -fomit-frame-pointer
check arguments gcc -O2 -no-pie
check arguments gcc -O2 -fuse-ld=gold
check arguments clang -O2 -fuse-ld=lld
check rows_of_variable_length
check as_clang_optimises
check string_behind_an_entry_value
check entry_value_in_the_callers_frame
check statics_after_lto
check argument_by_convention
check shrink_wrapped
check untracked_by_gcc
check out_of_a_probes_reach
check kernel_forms
check copy_relocation
check shipped zstd
check shipped zlib-gnu
check shipped dwz
check shipped gcc -gsplit-dwarf -gdwarf-4
check shipped gcc -fdebug-types-section
check shipped gcc -fdebug-types-section -gdwarf-4
check shipped gcc -flto
