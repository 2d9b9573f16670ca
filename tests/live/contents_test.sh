#!/bin/sh
# The types of the standard libraries of C++, Go and Rust, shown by what they hold.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/values.sh
. "$ROOT/tests/lib/values.sh"

build_cxx() {
	need_root
	fixture program values/contents.cc "$@" -g -std=c++20
}

cxx_by_content() {
	build_cxx "$@"
	run 0 vartap trace 'review b' -- ./program
	has out 'hotel="Astoria", street="a street whose name is too long to stay inside", sign="vacancy", nights=[4, 5, 6], party=[{name="ann", age=30}, {name="bo", age=4}], meals=[true, false, true], code=[7, 8, 9], paid=[4, 5], prefix=[7, 8], key={first=12, second="brass"}, bill=(3, "eur", 1.5)'
	has out 'discount=31, wish="quiet", pet={name="rex", age=2}, tips=[17, 18], seat=77, views=2, open=true'
	has out 'discount=nullopt, wish=nullopt, pet=nullopt, tips=[nullopt, 18], seat="aisle"'
	has out 'wait=1.5s, stay=250ms, limit=<too large>, made=5000000000, rates={size=1}, floors={size=2}, extras={size=3}, calls={size=4}, line={size=301}, waiting={size=5}, none=[]'
	shows 'review a=b.host->name c=*b.payer d=b.room->class e=b.last->age f=b.bill.1 g=b.code[1] h=b.meals[2] i=len(b.extras)+b.views' \
		'a="di" c={name="cy", age=51} d=Suite e=51 f="eur" g=8 h=true i=5' \
		'a=<null> c={name="cy", age=51} d=Room e=51 f="eur" g=8 h=true i=5'
	shows 'review b.meals[1..9]' 'b.meals[1..9]=[false, true]' 'b.meals[1..9]=[false, true]'
	shows 'review a=*b.discount c=b.pet->age d=len(b.wish) e=b.seat.0 f=b.seat.index g=b.discount+1' \
		'a=31 c=2 d=5 e=77 f=0 g=32' \
		'a=<not in scope> c=<not in scope> d=<not in scope> e=<not in scope> f=1 g=<not in scope>'
	shows 'review b.seat if b.discount == 31 || b.wish == "quiet" || b.seat == 77' 'b.seat=77'
	shows 'review b.seat if !b.discount && b.pet == nil && b.host == nil && b.seat == "aisle" && b.wait > 1s' \
		'b.seat="aisle"'
}

constrained_constructors() {
	build_cxx g++ -O0
	run 0 vartap trace 'issue%return n $retval' 'reissue%return n $retval' -- ./program
	same "$(values_in out | sed 's/ (.*//')" 'n=2 $retval={number=102}
n=2 $retval={number=202}'
}

cxx_internals_are_never_stale() {
	build_cxx g++ -O0
	shows 'review a=b.discount._M_payload._M_payload._M_value c=b.discount._M_payload._M_engaged d=b.seat._M_u._M_first._M_storage e=b.wait.__r' \
		'a=31 c=true d=77 e=1500' 'a=<not in scope> c=false d=<not in scope> e=1500'
}

hints_lead_to_the_content() {
	build_cxx g++ -O0
	refuses 'review b.discount.value' '*b.discount is what it holds'
	refuses 'review b.views.count' 'b.views is what it holds'
	refuses 'review b.seat+1' 'from b.seat.0 to b.seat.1'
	refuses 'review b.bill[0]' 'from b.bill.0 to b.bill.2'
	refuses 'review len(b.seat)' 'has no length'
}

every_view_has_the_content() {
	build_cxx g++ -O0
	spec='review d=b.discount s=b.seat t=b.bill w=b.wait c=b.room->class'
	wanted='{"d":31,"s":77,"t":[3,"eur",1.5],"w":1500000000,"c":"Suite"} null
{"d":null,"s":"aisle","t":[3,"eur",1.5],"w":1500000000,"c":"Room"} null'
	run 0 vartap record -o hits.data --probe "$spec" -- ./program
	run 0 vartap script -i hits.data --json
	same "$(jq -r 'select(.values) | "\(.values) \(.missing)"' out)" "$wanted"
	run 0 vartap probe -x ./program --export review.plan "$spec"
	run 0 vartap trace --json --plan review.plan -- ./program
	same "$(jq -r 'select(.values) | "\(.values) \(.missing)"' out)" "$wanted"
	run 0 vartap trace --csv "$spec" -- ./program
	has out 'nullopt,aisle,'
	run 0 vartap stat --by b.wish --probe review -- ./program
	cat out err >both
	has both nullopt
	has both quiet
}

go_errors_have_their_own_text() {
	need_root
	fixture program values/contents.go go
	run 0 vartap trace --json 'main.failed err' -- ./program
	same "$(jq -r 'select(.values) | .values.err.value' out)" "$(cat errors)"
	run 0 vartap probe -x ./program --export failed.plan 'main.failed err'
	run 0 vartap record -o hits.data --plan failed.plan -- ./program
	run 0 vartap script -i hits.data --json
	same "$(jq -r 'select(.values) | .values.err.value' out)" "$(cat errors)"
	shows 'main.odd err' 'err=nil' 'err=*errors.errorString("plain")' 'err=*main.Lost{Days=3}' \
		'err=*fs.PathError("send box: "...)'
	shows 'main.failed err.type if err ~ "*refused"' 'err.type=*net.OpError' 'err.type=*url.Error'
	shows 'main.odd d=err.(*main.Lost).Days if err != nil' 'd=<not in scope>' 'd=3' 'd=<not in scope>'
	refuses 'main.odd err.Days' 'err.(*pkg.T)'
}

go_interfaces_and_lengths() {
	need_root
	fixture program values/contents.go go
	shows 'main.held x' x=nil 'x=int(-5)' 'x=int8(-3)' 'x=uint16(700)' 'x=float64(2.5)' 'x=bool(true)' \
		'x=string("text")' 'x=time.Duration(1m30s)' 'x=main.Parcel{To="ann", Grams=20}' \
		'x=*main.Parcel{To="bo", Grams=30}'
	shows 'main.held x if x == 700 || x == "text"' 'x=uint16(700)' 'x=string("text")'
	shows 'main.sizes len(m) len(c) wait to=(*main.Parcel)(raw).To g=((main.Parcel *)raw)->Grams' \
		'len(m)=2 len(c)=1 wait=1.5ms to="cy" g=40' 'len(m)=0 len(c)=0 wait=0s to=<null> g=<null>'
}

go_interfaces_compare_as_in_go() {
	need_root
	fixture program values/contents.go go
	shows 'main.pair e=(x == y)' e=1 e=0 e=1 e=0 e=1 e=0 e=0 'e=<unsupported>' e=0
	shows 'main.pair b=x.([]byte):string l=y.([]int) if n == 8' 'b="raw" l=[4, 5]'
	shows 'main.pair n if x == io.EOF' n=2
	shows 'main.pair n if io.EOF != x && n < 4' n=0 n=1 n=3
	shows 'main.failed err.type if err == syscall.EPIPE' err.type=syscall.Errno
	run 0 vartap trace 'main.failed err.type if err != 32' -- ./program
	lacks out syscall.Errno
	has err 'dropped by a condition whose value was missing'
	shows 'main.sizes wait if wait > time.Millisecond' wait=1.5ms
	shows 'main.later f n=(f == nil)' 'f=main.odd n=0' 'f=0x0 n=1'
}

go_after_never_reads_a_stack_that_moved() {
	need_root
	fixture program values/contents.go go
	run 0 vartap trace 'main.fill%return s=after(p):string' -- ./program
	same "$(values_in out | sed 's/ (.*//')" 's="oak"
s=<out of reach>'
	lacks out 'on entry'
}

build_rust() {
	need_root
	fixture program values/contents.rs rustc --edition 2021 -g -C opt-level="$1"
}

rust_by_content() {
	build_rust "$1"
	run 0 vartap trace 'inspect *yard' -- ./program
	has out 'boxed={label="tea", kilos=3}, counted={label="rice", kilos=8}, shared=21, name="north", spare=Some({label="salt", kilos=1}), slots=[Some(4), None], index={size=2}'
	shows 'inspect a=yard.counted.label c=*yard.shared d=yard.spare.Some.0.kilos' \
		'a="rice" c=21 d=1' 'a="rice" c=21 d=<not in scope>'
	shows 'pass g=*gate s=*sure' 'g=Open(false) s=Ok(3)' 'g=Shut s=Ok(4)'
	run 0 vartap trace 'paint%return $retval' -- ./program
	has out '$retval=Text(<unsupported>)'
	run 0 vartap trace 'half%return $retval' 'weigh%return $retval if $retval == Err' -- ./program
	same "$(values_in out | cut -d' ' -f1 | xargs)" '$retval=Some(12) $retval=None $retval=Err(3)'
}

rust_async_arguments() {
	build_rust "$1"
	run 0 vartap trace 'ship id' -- ./program
	same "$(values_in out | uniq | xargs)" 'id=41 id=42'
	has err 'ship is an async fn'
	[ "$1" = 0 ] || return 0
	# Older releases do not describe the future's address in the body.
	[ "$(rustc -V | cut -d. -f2)" -gt 63 ] || return 0
	shows 'ship::{async_fn#0} id port' 'id=41 port="oslo"' 'id=41 port="oslo"' 'id=42 port="riga"' \
		'id=42 port="riga"'
}

check cxx_by_content g++ -O0
check cxx_by_content clang++ -O1 -stdlib=libc++
check constrained_constructors
check cxx_internals_are_never_stale
check hints_lead_to_the_content
check every_view_has_the_content
check go_errors_have_their_own_text
check go_interfaces_and_lengths
check go_interfaces_compare_as_in_go
check go_after_never_reads_a_stack_that_moved
for level in 0 2; do
	check rust_by_content $level
	check rust_async_arguments $level
done
