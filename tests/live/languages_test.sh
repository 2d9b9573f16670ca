#!/bin/sh
# The values of C++, Rust and Go.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/values.sh
. "$ROOT/tests/lib/values.sh"

cxx() {
	need_root
	fixture program values/classes.cc "$@" -g -std=c++17
	shows 'shop::Cart::add count items this->tag prices opened' \
		'count=77 items=4 this->tag=900 prices=[3, 1] opened=9' \
		'count=78 items=4 this->tag=901 prices=[3, 1, 4] opened=9'
	shows 'shop::Cart::add prices[2] notes[0] notes' \
		'prices[2]=<outside the window> notes[0]="short" notes=["short", "one that is too long to be kept inside"]' \
		'prices[2]=4 notes[0]="short" notes=["short", "one that is too long to be kept inside"]'
	# In a Trolley the virtual base is not where a Cart has it, so its pointers cannot be followed.
	shows 'shop::Cart::add name' 'name="cart"' 'name=<out of reach>'
}

cxx_view_and_index() {
	need_root
	fixture program values/classes.cc g++ -O0 -g -std=c++17
	shows 'shop::Cart::add why prices[at]' 'why="becau" prices[at]=1' \
		'why="so" prices[at]=<outside the window>'
}

cxx_as_clang_describes_it() {
	need_root
	[ "$(uname -m)" = x86_64 ] || skip "the fixture fills x86-64's argument registers"
	fixture program values/classes.cc clang++ "$1" -g -std=c++17
	shows 'shop::Till::ring late limit chosen' 'late="late" limit=-7 chosen=0x8'
}

rust() {
	need_root
	fixture program values/kinds.rs rustc -g -C opt-level="$1"
	shows 'kinds::look text *owned numbers *words' \
		'text="héllo" *owned="owned" numbers=[1, -2, 3] *words=["a", "bc"]'
	run 0 vartap trace 'kinds::pick *shape *maybe' -- ./program
	has out '*shape=Dot *maybe=None'
	has out '*shape=Line(-4) *maybe=Some('
	has out '*shape=Square{side=9}'
	run 0 vartap trace 'kinds::crowd $params' -- ./program
	matches out 'boxed="box" late=(\[7, 8, 9\]|<unsupported>)$'
	[ "$1" = 0 ] || return 0
	run 0 vartap trace 'kinds::crowd%return $retval' -- ./program
	has out '$retval="A"'
}

go_values() {
	need_root
	fixture program values/kinds.go go "$@"
	shows 'main.(*Till).Add *t note prices tags prices[1] prices[3] opened' \
		'*t={name="front", total=100} note="note" prices=[3, -1, 4] tags=["a", "bc"] prices[1]=-1 prices[3]=<outside the window> opened=10'
	run 0 vartap trace 'main.(*Till).Add%return note $retval' -- ./program
	has out '$retval={r0=119, r1="ote"} on entry: note="note"'
	shows 'main.weigh g' 'g={tiny=1, middle=2, short=3, wide=4, last=5}'
}

check cxx g++ -O0
check cxx g++ -O2 -fno-ipa-sra
check cxx g++ -O0 -gdwarf-4 -fdebug-types-section
check cxx clang++ -O0 -fstandalone-debug
check cxx_view_and_index
check cxx_as_clang_describes_it -O0
check cxx_as_clang_describes_it -O2
check rust 0
check rust 2
check go_values
check go_values '-gcflags=-N -l'
