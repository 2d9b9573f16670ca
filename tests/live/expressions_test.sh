#!/bin/sh
# Operators, ranges, after(), and what a value says about when it was read.
# shellcheck disable=SC2016 # specs hold dollar signs
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

build() {
	need_root
	fixture program expressions/buffers.c "$@" -g
}

# What the hits in ./out show, without their headings and durations.
shown() {
	sed -E 's/^[^ ]+ [^ ]+ [^ ]+ [^ ]+: ?//; s/ ?\([0-9.]+[a-z]+\)$//' out
}

# gives SPEC LINE...
gives() {
	run 0 vartap trace "$1" -- ./program
	shift
	same "$(shown)" "$(printf '%s\n' "$@")"
}

# is_refused STATUS SPEC TEXT
is_refused() {
	run "$1" vartap trace "$2" -- ./program
	has err "$3"
}

ranges() {
	build "$@"
	run 0 vartap trace \
		'run a=c->argv[0..c->argc]->text:string p=c->path[0..c->path_length]:string d=c->digest:hex' \
		'send_bytes s=bytes[0..n]:string h=$arg1[0..(int)$arg2]:hex l=bytes[1..3] c=len(bytes[0..n])' \
		'measure all=start[0..end-start] x=start[0..2]:x mean=(start[0] + end[-1])/divisor' -- ./program
	same "$(shown)" 'a=["SET", "color", "blue"] p="/cart" d=dead0001
a=["color", <null>, "color", "color", "color", "color", "color", "color", ...] p="GET" d=6f6b0000
s="ab\x00cd" h=6162006364 l=[98, 0] c=5
s="" h="" l=[111, 110] c=0
all=[1, 4, 9, 16, 25] x=[0x1, 0x4] mean=13
all=[0] x=[0x0, 0x1] mean=<division by zero>'
}

a_variable_index_is_followed() {
	build "$@"
	gives 'run t=(char *)c->argv[pick]->text w=c->argv[c->argc-1]->weight n=len((char *)c->argv[0]->text)' \
		't="color" w=7 n=3' 't=<outside the window> w=<outside the window> n=5'
}

after_reads_what_the_call_wrote() {
	build "$@"
	run 0 vartap trace 'receive%return n=after(*got) s=after(buffer[0..$retval]):string old=*got' -- ./program
	same "$(shown | uniq -c | sed 's/^ *//')" '3 n=5 s="fres" on entry: old=999'
	gives 'receive%return s=after($arg1):string if after(*got) == 5' \
		's="fresh-stale"' 's="fresh-stale"' 's="fresh"'
}

after_follows_callers_in_other_files() {
	need_root
	fixture libspring.so expressions/spring.c "$@" -g -shared -fPIC -DLIBRARY
	fixture program expressions/spring.c "$@" -g -Wl,--unresolved-symbols=ignore-all \
		-Wl,--no-as-needed -L. -lspring
	export LD_LIBRARY_PATH="$PWD"
	run 0 vartap trace -x libspring.so 'draw%return s=after($arg1[0..(int)$retval]):string' -- ./program
	same "$(shown | xargs)" 's=a-water s=b-water s=c-water s=d-water s=e-water'
}

conditions() {
	build gcc -O2
	for row in 'c->handler == on_read=1' '(void *)c->handler != on_read=19' 'c->level + 1 > HIGH=19' \
		'c->argc - 1 == HIGH=1' 'c->path == "/cart HTTP/1.1"=1' 'c->digest == "ok"=19' \
		'c->path[0..3] ~ "G*"=19' 'c->price * 2 > 4.5=1' 'c->small - 2 < 0=1' \
		'pid * 0 + pick * 1K > 2K=19' '(pick > 1 ? c->argc : 0) == 20=19' '(pick)*pick == 1=1'; do
		gives "run pick if ${row%=*}" "pick=${row##*=}"
	done
	gives 'run twice=pick*2 if twice + 1 == 3' twice=2
	gives 'measure%return divisor if duration_ns < 100s && 10 / divisor' divisor=2
}

values_from_the_entry_stay_labelled() {
	build gcc -O2
	spec='receive%return text=buffer:string $retval'
	wanted='$retval=4 on entry: text="stale-stale"'
	run 0 vartap trace --json "$spec" -- ./program
	has out '"on_entry":["text"]'
	run 0 vartap record -o saved.data --probe "$spec" -- ./program
	run 0 vartap script -i saved.data --pretty
	has out "$wanted"
	run 0 vartap probe -x program --export saved.plan "$spec"
	run 0 vartap trace --plan saved.plan -- ./program
	has out "$wanted"
	on_exit "vartap probe -d 'label$$:*'"
	run 0 vartap probe -x program -a "label$$:taken=$spec"
	run 0 vartap trace -e "label$$:*" -- ./program
	has out "$wanted"
}

expressions_work_on_recordings() {
	build gcc -O2
	run 0 vartap record -o saved.data --probe 'run pick c->argc c=*c h=c->digest:hex' -- ./program
	for filter in 'c->argc - pick == 2' 'c.handler == on_read' 'c.digest[1] == 0xad && len(h) == 4' \
		'h == "dead0001"' '(char)(pick + 255) == 0'; do
		run 0 vartap script -i saved.data --pretty --filter "$filter"
		same "$(shown | cut -d ' ' -f 1)" pick=1
	done
	run 0 vartap stat -i saved.data --json --by 'pick / 10'
	has err '"by":{"pick / 10":0}'
	has err '"by":{"pick / 10":1}'
	run 0 vartap stat --json --by 'c->argc*2' --by '(pick + pid*0)' --probe run -- ./program
	has err '"by":{"c->argc*2":40,"(pick + pid*0)":19}'
}

a_dropped_result_is_no_index() {
	build gcc -O2
	is_refused 1 'choose%return squares[$retval]' 'optimized out'
	is_refused 1 'choose%return if squares[$retval + 1] > 0' 'optimized out'
}

vars_says_what_it_leaves_out() {
	build gcc -O0
	gives "buffers.c:$(line_of expressions/buffers.c 'inner level') depth=sink \$vars" \
		'depth=2000 (depth)=1 level=2'
	has err 'level (an inner variable of that name hides it)'
}

a_register_costs_no_other_value() {
	need_root
	echo 'double twice(int n, double x) { return x * n; } int main(void) { return twice(2, 1.5) != 3; }' |
		gcc -g -O0 -x c -o program -
	gives 'twice x $arg1:s32' 'x=1.5 $arg1=2'
	gives 'twice%return x $arg1:s32' 'x=1.5 $arg1=2'
}

bytes_are_dumped() {
	build gcc -O2
	run 0 vartap trace --hexdump --max-hits 1 'send_bytes b=bytes[0..n]:hex' -- ./program
	same "$(tail -n 2 out)" '    b: 5 bytes
    0000  61 62 00 63 64                                   |ab.cd|'
}

an_address_in_a_global_has_its_name() {
	build "$@"
	run 0 vartap trace 'receive buffer:x64' 'measure start' -- ./program
	same "$(shown | sed -E 's/0x[0-9a-f]+//')" 'start=<squares+4>
start=<squares>
buffer=
buffer=
buffer=<shared_buffer>'
	run 0 vartap record -o saved.data --probe 'measure start' -- ./program
	mv program elsewhere
	run 0 vartap script -i saved.data --json
	mv elsewhere program
	has out '"symbols":{"start":"squares+4"}'
	run 0 vartap stat --by '$arg1' --probe receive -- ./program
	has err '<shared_buffer>'
}

an_address_in_a_member_has_its_name() {
	build gcc -O2
	spec='measure all=((long **)&corners)[0..2] corners corners.last'
	run 0 vartap trace --max-hits 1 "$spec" -- ./program
	same "$(shown | sed -E 's/0x[0-9a-f]+//g')" \
		'all=[<squares>, <squares+20>] corners={first=<squares>, last=<squares+20>} corners.last=<squares+20>'
	run 0 vartap record -o saved.data --probe "$spec" -- ./program
	rm program
	run 0 vartap script -i saved.data --json
	has out '"symbols":{"all[0]":"squares","all[1]":"squares+20","corners.first":"squares","corners.last":"squares+20"}'
}

brackets_and_shifts() {
	build gcc -O2
	gives 'run a=2*(pick)*pick b=7/(pick)*pick c=-(pick)*pick d=1<<40 e=1<<pick*40 f=(int)(pick)*pick if 3*(pick)*pick == 3' \
		'a=2 b=7 c=-1 d=1099511627776 e=<too large> f=1'
}

base_classes() {
	need_root
	fixture program expressions/bases.cc "$@" -g
	run 0 vartap trace 'grant a=((Audited *)loan)->checked b=loan->Audited::id c=loan->Account::id d=!(Audited *)loan' \
		'audit r=((Loan *)audited)->rate' 'drain m=pipe->mark w=((Writer *)pipe)->writes n=((Node *)pipe == node)' -- ./program
	same "$(shown)" 'a=21 b=20 c=10 d=0
a=<null> b=<null> c=<null> d=1
r=30
m=40 w=60 n=1'
	is_refused 1 'grant loan->id' Account::id
	is_refused 1 'drain ((Pipe *)node)->reads' virtual
}

go_bytes_and_nil() {
	need_root
	fixture program expressions/results.go go
	gives 'main.store body:string len(body) h=body[1..99]:hex if body == "hello"' \
		'body="hello" len(body)=5 h=656c6c6f'
	gives 'main.store%return n e=(err == nil) if err != nil && body == nil' 'n=0 e=0'
}

rust_variants() {
	need_root
	fixture program expressions/results.rs rustc -g
	gives 'report v=outcome.variant ok=outcome.Ok.0 e=(*outcome == Err) if *outcome == Ok' 'v=Ok ok=12 e=0'
	gives 'report ok=outcome.Ok.0 e=outcome.Err.0 if *outcome == Err' 'ok=<not in scope> e=3'
}

mistakes_lead_somewhere() {
	build gcc -O2
	is_refused 2 'run after(*c)' 'run%return'
	is_refused 1 'run c->price%2' '(long)c->price'
	is_refused 1 'run len(pick)' sizeof
	is_refused 1 '_start pick' '$arg1'
	is_refused 2 "$(printf 'run\302\240pick')" 'no-break space'
	is_refused 2 "$(printf '\033[1mrun pick')" 'colour code'
	is_refused 2 'run pick + 1' '(a + b)'
}

for flags in 'gcc -O0' 'gcc -O2' 'clang -O0' 'clang -O2'; do
	# shellcheck disable=SC2086 # a compiler and its flag
	for test in ranges a_variable_index_is_followed after_reads_what_the_call_wrote; do
		check $test $flags
	done
done
check after_follows_callers_in_other_files gcc -O2
check after_follows_callers_in_other_files clang -O0
check conditions
check values_from_the_entry_stay_labelled
check expressions_work_on_recordings
check a_dropped_result_is_no_index
check vars_says_what_it_leaves_out
check a_register_costs_no_other_value
check bytes_are_dumped
check an_address_in_a_global_has_its_name gcc -O2
check an_address_in_a_global_has_its_name clang -O0 -no-pie
check an_address_in_a_member_has_its_name
check brackets_and_shifts
check base_classes g++ -O0
check base_classes clang++ -O2
check go_bytes_and_nil
check rust_variants
check mistakes_lead_somewhere
