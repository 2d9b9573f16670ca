#!/bin/sh
# How each type prints, and what bad pointers and long values give.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/values.sh
. "$ROOT/tests/lib/values.sh"

build() {
	need_root
	cc=${1:-gcc}
	fixture program values/types.c "$cc" -g "${2:--O2}" "${3:--gdwarf-5}"
}

every_type() {
	build "$@"
	shows 'look *s' "*s={tiny=-8, huge=18446744073709551615, \
vast=-1267650600228229401496703205376, is_set=true, letter='q', state=SHUT, access=READ|RUN, \
fee=0.1, price=19.5, header={kind=5, ttl=99, skew=-3, wide=549755813888}, \
grid=[[1, 2, 3], [4, 5, -6]], label=\"label\", word=67305985, bytes=[1, 2, 3, 4], \
handler=negate, name=\"a\\tname\"}"
	shows 'look a=s->header.skew b=s->grid[1][2] c=s->bytes[3] d=squares[near] e=s->name[2]' \
		"a=-3 b=-6 c=4 d=49 e='n'"
}

forced_types() {
	build
	shows 'look a=s->tiny:x8 b=s->tiny:s64 c=s->word:b4@8/32 d=s->word:u8[2] e=s->fee:x32 f=s->state:s' \
		'a=0xf8 b=-8 c=2 d=[1, 2] e=0x3dcccccd f=-1'
}

casts() {
	build
	shows 'look a=((struct link *)opaque)->next->id b=((struct link *)$arg2)->id c=(unsigned char)far' \
		'a=5 b=5 c=245'
	refuses 'look opaque->id' 'a cast gives it another type'
	refuses 'look s->prize' price
}

bad_pointers() {
	build
	shows 'look a=nothing->id b=nothing->last c=stub.next->next->id d=stub.id' \
		'a=<null> b=<null> c=<null> d=0'
	shows 'look a=ring.next->next->id b=wild->id c=wild->next->id d=wild->far:string' \
		'a=5 b=<unreadable> c=<unreadable> d=<unreadable>'
}

edge_of_a_mapping() {
	build
	case $(uname -m) in
	aarch64) wanted='a="b"... b="o"... c=<unreadable>' ;;
	*) wanted='a="brink" b="open"... c=77' ;;
	esac
	shows 'look a=edge_text b=edge_open c=*edge_number d=edge_number[1]' "$wanted d=<unreadable>"
}

windows() {
	build
	shows 'look a=squares[near] b=squares[far] c=squares[599]' 'a=49 b=<outside the window> c=358801'
}

long_values() {
	build
	run 0 vartap trace --json 'look essay essays[0] squares' -- ./program
	matches out '"essay":"e{256}","essays\[0\]":"e{256}","squares":\[0,1,4,'
	has out '"truncated":["essay","essays[0]","squares"]'
	run 0 vartap trace --strsize 1200 'look essays[0]' -- ./program
	matches out '="e{250}e{250}e{250}e{249}"$'
}

many_long_strings() {
	build
	run 0 vartap trace "look $(seq 0 11 | sed 's/.*/essays[&]/' | tr '\n' ' ') near" -- ./program
	same "$(grep -oE '="e{32,}"\.\.\.' out | wc -l)" 12
	has out near=7
}

for compiler in gcc clang; do
	for level in -O0 -O2; do
		check every_type $compiler $level -gdwarf-4
		check every_type $compiler $level -gdwarf-5
	done
done
check forced_types
check casts
check bad_pointers
check edge_of_a_mapping
check windows
check long_values
check many_long_strings
