#!/bin/sh
# Maps, sets, lists and deques by their content, in `print` and with --pause.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$(dirname "$0")/../lib/trace.sh"

# start SOURCE COMPILER [FLAG...]
start() {
	need_root
	fixture program "$@"
	start_gated ./program
}

# prints EXPR=VALUE...: in one run, and again from a plan.
prints() {
	wanted=$(printf '%s\n' "$@")
	for line; do
		shift
		set -- "$@" "${line%%=*}"
	done
	run 0 vartap print -p "$target" "$@"
	same "$(cat out)" "$wanted"
	run 0 vartap print -x ./program --export plan "$@"
	run 0 vartap print -p "$target" --plan plan
	same "$(cat out)" "$wanted"
}

# is_whole EXPR COUNT: the keys that it shows all differ.
is_whole() {
	run 0 vartap print -p "$target" --strsize 16K "$1"
	same "$(grep -o 'key=[^,]*' out | sort -u | wc -l)" "$2"
}

cxx_containers() {
	start globals/maps.cc "$@" -g -std=c++17
	prints 'squares[-70]=4900' 'squares[5001]=<no such key>' 'len(squares)=10001' 'none=[]' \
		'none[1]=<no such key>' 'places["b"].weight=1.5' 'places[""].x=3' \
		'places["a name that is too long to lie inside its string"].x=1' \
		'places["a"]=<no such key>' 'falling[1]=-1' 'falling[8]=-8' "nested['k'][3][1]=9" \
		'primes=[-2, 3, 7]' 'primes[7]=7' 'len(twice)=3' 'ages["n299"]=299' \
		'ages["n"]=<no such key>' 'ages[words[0]]=<no such key>' 'single=[42]' \
		'words=["one", "two"]' 'words[1]="two"' 'words[2]=<outside the window>' \
		'forward=[4, 5, 6]' 'len(forward)=3' 'window[0]=1020' 'window[1979]=2999' \
		'window[1980]=<outside the window>' 'line=[9]' 'squares[window[0]]=1040400' \
		"nested=[{key='k', value=[{key=3, value=[8, 9]}]}]"
	run 0 vartap print -p "$target" squares window
	matches out '^squares=\[\{key=-5000, value=25000000\}, \{key=-4999, .*\.\.\.'
	has out '1022, 1023, 1024, 1025'
	is_whole ages 300
	prints 'hollow=optional(nullopt)' 'absent=nullopt' 'full=3' 'heap=[5, 1]' 'heap[1]=1' \
		'heap[2]=<outside the window>'
}

go_maps() {
	start globals/maps.go go
	prints 'small=[{key="a", value=1}]' 'none=[]' 'none[1]=<no such key>' 'squares[-70]=4900' \
		'squares[12]=<no such key>' 'len(squares)=10000' 'accounts["n7"].owner="o7"' \
		'accounts["n"].owner=<no such key>' 'growing[53]=53' 'seen=[7]' \
		'seen[8]=<no such key>'
	prints 'fs.ErrExist=*errors.errorString("file already exists")' \
		'io/fs.ErrClosed=*errors.errorString("file already closed")' \
		'(io/fs.ErrExist).type=*errors.errorString' 'io/fs.ErrExist.type=*errors.errorString'
	run 0 vartap print -p "$target" shelved 'shelved[-1]' byBulk
	has out 'shelved=[{key=-1, value={words=[9, 0, '
	has out 'shelved[-1]={words=[9, 0, '
	has out 'byBulk=[{words=[8, 0, '
	is_whole growing 54
	is_whole accounts 300
}

rust_collections() {
	start globals/maps.rs rustc "$@" -g
	prints 'ALL->ages["n299"]=299' 'ALL->ages["n12"]=<no such key>' 'ALL->none=[]' \
		'ALL->small=[{key=1, value=-1}]' 'ALL->single=[42]' 'ALL->squares[-70]=4900' \
		'ALL->squares[5000]=25000000' 'ALL->squares[5001]=<no such key>' \
		'ALL->names=[{key="a", value=true}, {key="b", value=false}]' 'ALL->names["b"]=false' \
		'ALL->primes=[2, 3, 7]' 'ALL->window=[1, 2, 3]' 'ALL->window[2]=3'
	prints 'ALL->wide=[None, Some(3)]' 'ALL->nonzero[0]=None' 'ALL->nonzero[1].variant=Some' \
		'ALL->shared=Some([4, 5])'
	prints "ALL->letters=['a', 'é', '\\n', '🦀']" "ALL->letters[1]='é'" 'ALL->no_letters=[]'
	prints 'ALL->heap=[5, 1]' 'ALL->turns=-3' 'ALL->turns+1=-2' 'ALL->turns.v.value=-3' \
		'ALL->cell={value=6}' 'ALL->cell.value=6' 'ALL->locked.data[1]=2' 'ALL->locked.data.value[1]=2'
	is_whole 'ALL->ages' 299
	is_whole 'ALL->squares' 1024
}

c_lists() {
	start globals/lists.c gcc -O2 -g
	prints 'list(round_robin, next)->id=[0, 1, 2]' 'list(ring[1], next).id=[1, 2, 0]' \
		'len(list(queue, next))=100000' 'list(empty, next)=[]' \
		'list(queue, history.older)->id=[0, 7]' 'list(looped, next)->id=<corrupt>' \
		'len(list(looped, next))=<corrupt>' 'list(wild, next)=<unreadable>'
	run 0 vartap print -p "$target" --json 'list(queue, next)'
	matches out '\[\{"id":0,.*\{"id":9,.*"truncated"'
	run 1 vartap print -p "$target" 'list(queue, log)'
	has err 'does not point to'
	prints 'list(waiting.tqh_first, link.tqe_next)->id=[3, 2, 1]' \
		'list(aged.on, struct task, by_age.on).id=[1, 2, 3]' \
		'list(aged.back,task,by_age.back).id=[3, 2, 1]' 'len(list(idle.on, task, by_age.on))=0'
	run 1 vartap print -p "$target" 'list(tasks[0], by_age.on)'
	has err 'list(HEAD.on, struct task, by_age.on)'
}

# finds_even_keys SPEC HITS: in big_maps.*, each value after the first is that again, or is absent.
# Going through such a table would take more than a pause has room for, however long it may last.
finds_even_keys() {
	run 0 vartap trace --pause --pause-limit 2000 --max-rate 0 "$1" -- ./program
	hits out | sed 's/<no such key>/none/g; s/[^ ]*=//g' >found
	has_lines "$2" found
	same "$(awk '{ for (i = 3; i <= NF; i++) if ($i != ($2 % 2 ? "none" : $2)) print }' found)" ''
}

big_cxx_tables() {
	need_root
	fixture program globals/big_maps.cc "$@" -O1 -g
	finds_even_keys 'look n numbers[negative] texts[text] pointers[pointer]' 700
	finds_even_keys 'look n own_hash[n] levels[n] if n < 40' 40
}

big_go_maps() {
	[ "$(uname -m)" = x86_64 ] || skip 'needs x86-64'
	need_root
	fixture program globals/big_maps.go go
	finds_even_keys 'main.look n main.numbers[negative] main.texts[text] main.pointers[pointer]' 700
}

big_rust_maps() {
	need_root
	fixture program globals/big_maps.rs rustc -O -g
	finds_even_keys 'look n all.numbers[negative] all.texts[*text]' 700
}

a_probe_names_the_flag() {
	need_root
	fixture program globals/maps.cc g++ -O1 -g
	run 1 vartap trace 'look m["n5"]' -- ./program once
	has err 'at look: it needs --pause'
}

a_pause_walks() {
	need_root
	fixture program globals/maps.cc g++ -O1 -g
	run 0 vartap trace --pause --pause-limit 2000 \
		'look m[key] m["n5"] primes len(m) if m["n6"] == 6' -- ./program once
	same "$(hits out)" 'look: m[key]=17 m["n5"]=5 primes=[-2, 3, 7] len(m)=300'
}

check cxx_containers g++ -O1
check cxx_containers clang++ -O0 -stdlib=libc++
check go_maps
check rust_collections -O
check c_lists
check big_cxx_tables g++
check big_cxx_tables clang++ -stdlib=libc++
check big_go_maps
check big_rust_maps
check a_probe_names_the_flag
check a_pause_walks
