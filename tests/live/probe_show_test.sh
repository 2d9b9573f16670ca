#!/bin/sh
# vartap probe -F, -L, -V and -D, which read files and change nothing.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

TAB=$(printf '\t')

# The numbers in the listing ./out.
numbered() {
	sed -n 's/^ \{1,6\}\([0-9][0-9]*\).*/\1/p' out | tr '\n' ' '
}

# A build whose source is not where its debug info says.
build_elsewhere() {
	fixture ledger probe/ledger.c gcc -g -O0 "-fdebug-prefix-map=$ROOT=/nowhere"
}

funcs_are_filtered() {
	fixture ledger probe/ledger.c gcc -g -O0
	run 0 vartap probe -x ./ledger -F
	matches out '^post$'
	lacks out posted
	lacks out _start
	same "$(vartap probe -x ./ledger -F 'p*')" post
	same "$(vartap probe -x ./ledger --filter '(*st | main) & !i*' -F)" "main
post"
	same "$(vartap probe -x ./ledger -F '_star?')" _start
	run 2 vartap probe -x ./ledger -F 'a & (b'
	has err 'cannot read the filter'
}

funcs_are_demangled() {
	fixture classes dwarf/classes.cc g++ -g -O0 -shared -fPIC
	run 0 vartap probe -x ./classes -F
	matches out '^[a-z]+::[A-Za-z]+::[a-z]+$'
	lacks out _Z
	run 0 vartap probe -x ./classes --no-demangle -F
	matches out '^_ZN'
	lacks out ::
}

names_cannot_drive_the_terminal() {
	need objcopy
	fixture ledger probe/ledger.c gcc -O0
	objcopy --redefine-sym "post=po$(printf '\033')[2Jst" ledger
	same "$(vartap probe -x ./ledger -F 'po*')" 'po\x1b[2Jst'
}

lines_in_every_form() {
	fixture ledger probe/ledger.c gcc -g -O0
	first=$(line_of probe/ledger.c 'int post(')
	run 0 vartap probe -x ./ledger -L post
	has out "<post@$ROOT/fixtures/probe/ledger.c:0>"
	has out "      9  ${TAB}account->balance +="
	has out "         ${TAB}}"
	same "$(numbered)" '0 1 2 4 5 7 9 10 11 '
	for row in 'post:7=7 9 10 11 ' 'post:2-5=2 4 5 ' 'post:4+2=4 5 ' 'post@ledger.c:10=10 11 ' \
		'fee=0 2 4 5 ' "ledger.c:$first+3=$first $((first + 1)) $((first + 2)) " \
		"fixtures/probe/ledger.c:$((first + 3))-$((first + 4))=$((first + 4)) "; do
		run 0 vartap probe -x ./ledger -L "${row%=*}"
		same "$(numbered)" "${row#*=}"
	done
	run 0 vartap probe -x ./ledger -L ledger.c
	has out '#include <stdio.h>'
	has out "$(line_of probe/ledger.c 'MARK call')  $TAB${TAB}sum +="
}

bad_ranges_are_refused() {
	fixture ledger probe/ledger.c gcc -g -O0
	for range in post:5-2 post:2+0 post:2x post:99999999999 post%return; do
		run 2 vartap probe -x ./ledger -L $range
	done
	for range in post:3+1 post:400 nosuch.c psot; do
		run 1 vartap probe -x ./ledger -L $range
		same "$(cat out)" ''
	done
	has err 'did you mean post'
}

every_listed_line_can_be_probed() {
	fixture ledger probe/ledger.c "$@" -g
	for function in post fee main; do
		run 0 vartap probe -x ./ledger -L $function
		for line in $(numbered); do
			run 0 vartap probe -x ./ledger -D "$function:$line"
		done
	done
}

lines_without_source() {
	build_elsewhere
	run 0 vartap probe -x ./ledger -L post:2-7
	same "$(cat out)" '<post@/nowhere/fixtures/probe/ledger.c:2>
      2
      4
      5
      7'
	has err 'only the numbers'
}

source_in_another_folder() {
	build_elsewhere
	mkdir moved
	cp "$ROOT/fixtures/probe/ledger.c" moved
	run 0 vartap probe -x ./ledger -s moved -L post
	has out 'MARK refund'
	same "$(vartap probe -x ./ledger -s moved -D 'g:p=post;*total-=*')" \
		"$(vartap probe -x ./ledger -D 'g:p=post:7')"
}

vars_follow_scopes() {
	fixture ledger probe/ledger.c gcc -g -O0
	run 0 vartap probe -x ./ledger -V post:7
	same "$(sed 's/+[0-9]*>/>/' out | tr '\t' '|')" 'Available variables at post:7
|@<post>
||char*|memo
||int|amount
||int|refund
||int|total
||struct account*|account'
	run 0 vartap probe -x ./ledger -V post:9 --externs --filter '!a*'
	has out "long int${TAB}posted"
	has out "short unsigned int${TAB}batch"
	lacks out refund
	lacks out amount
	run 0 vartap probe -x ./ledger -V fee
	same "$(grep -c '@<' out)" 2
	lacks out memo
	run 0 vartap probe -x ./ledger -V post%return
	matches out 'amount$'
	has out "total$TAB<not in scope>"
	run 2 vartap probe -x ./ledger -V 'post amount'
}

vars_say_where_they_can_be_read() {
	fixture ledger probe/ledger.c gcc -g -O2
	run 0 vartap probe -x ./ledger -V interest
	has out "double${TAB}rate$TAB<in a vector register>"
	matches out "int${TAB}days\$"
	run 0 vartap probe -x ./ledger -V fee
	has out "due$TAB<optimized out> readable at ledger.c:"
	run 0 vartap probe -x ./ledger -V post --range
	matches out "\[VAL\]${TAB}int${TAB}amount$TAB@<post\+\[0-[0-9]+"
	matches out "\[INV\]${TAB}int${TAB}total$TAB@<.*>$TAB<optimized out> readable at ledger.c:"
	places=$(sed -n 's/.*total.* readable at //p' out | tr -d ,)
	run 1 vartap probe -x ./ledger -D 'post total'
	for place in $places; do
		run 0 vartap probe -x ./ledger -D "$place total"
	done
}

vars_need_debug_info() {
	fixture ledger probe/ledger.c gcc -O2
	run 1 vartap probe -x ./ledger -V post
	has err 'debug info'
	run 1 vartap probe -x ./ledger -L post
	has err 'debug info'
}

debug_info_from_elsewhere() {
	need objcopy
	fixture whole probe/ledger.c gcc -g -O2
	objcopy --only-keep-debug whole ledger.debug
	objcopy --strip-debug whole ledger
	wanted=$(vartap probe -x ./whole -D 'g:e=post id=account->id' | cut -d: -f3-)
	run 1 vartap probe -x ./ledger -D 'post account->id'
	run 0 vartap probe -x ./ledger --debug-file ledger.debug -D 'post account->id'
	same "$(cut -d: -f3- out)" "$wanted"
	run 0 vartap probe -x ./ledger --types whole -D 'post ((struct account *)$arg1)->id'
	same "$(cut -d: -f3- out)" "$wanted"
	mkdir -p "root$PWD"
	cp whole "root$PWD/ledger"
	run 0 vartap probe -x ./ledger --symfs root -D 'post account->id'
	same "$(cut -d: -f3- out)" "$wanted"
}

# fields SPEC: the fields of its first line.
fields() {
	run 0 vartap probe -x ./ledger -D "$1"
	head -n 1 out | cut -s -d' ' -f3-
}

fields_carry_only_true_values() {
	[ "$(uname -m)" = x86_64 ] || skip "names x86-64 registers"
	fixture ledger probe/ledger.c gcc -g -O2
	while IFS='|' read -r values wanted; do
		same "$(fields "post $values")" "$wanted"
	done <<-'END'
		account->grade account->frozen|grade=+8(%di):b3@0/8 frozen=+8(%di):b1@3/8
		account->history|history=+10(%di):s16[4]
		account->code|code=+40(%di):x8[8]
		account->balance b=account->balance:u32|balance=+4(%di):x32 b=+4(%di):u32
		account->rate rate_raw=amount|rate_raw2=+48(%di):x64 rate_raw=%si:s32
		memo:string account->owner:string|memo_string=+0(%dx):string owner_raw=+0(+24(%di)):x8[64]
		$params amount:x|account=%di:x64 amount=%si:s32 memo=%dx:x64 amount_x=%si:x32
		account->code:char[2]|code=+40(%di):x8[2]
		$arg2:s32 %di $comm|arg2=%si:s32 arg2_1=%di $comm
	END
	same "$(fields 'post account->rate')" 'rate_raw=+48(%di):x64'
	has err 'only the raw bits of account->rate'
	same "$(fields 'post amount &account->rate if account->id < 0')" 'amount=%si:s32'
	has err 'will not see &account->rate; vartap will'
	has err 'will not see the condition'
}

sites_are_numbered() {
	fixture ledger probe/ledger.c gcc -g -O2
	run 0 vartap probe -x ./ledger -D fee -D post:9 -D post%return --return-mode kernel
	same "$(cut -d' ' -f1 out)" 'p:probe_ledger/fee
p:probe_ledger/fee_1
p:probe_ledger/post_L9
r:probe_ledger/post__return'
	run 1 vartap probe -x ./ledger --max-probes 1 -D fee
	run 1 vartap probe -x ./ledger --no-inlines -D fee
}

wrong_calls_are_refused() {
	fixture ledger probe/ledger.c gcc -g -O2
	for row in '-m ext4=--module' --cache=--cache --bootconfig=--bootconfig \
		'-F -L post=cannot be used with' '-D post -a post=cannot be used with' \
		'-l post -d x=cannot be used with' '--return-mode x -D post=auto, kernel or exits' \
		'-q=nothing to do'; do
		# shellcheck disable=SC2086
		run 2 vartap probe -x ./ledger ${row%=*}
		has err "${row#*=}"
	done
}

no_privilege_is_needed() {
	need setpriv
	[ "$(id -u)" = 0 ] || skip "needs root"
	fixture ledger probe/ledger.c gcc -g -O2
	cp "$VARTAP" copy
	for call in '-F post' '-L post' '-V post' '-D post' '--export - post'; do
		# shellcheck disable=SC2086
		run 0 setpriv --reuid 65534 --regid 65534 --clear-groups ./copy probe -x ./ledger $call
		has out post
	done
}

check funcs_are_filtered
check funcs_are_demangled
check names_cannot_drive_the_terminal
check lines_in_every_form
check bad_ranges_are_refused
check every_listed_line_can_be_probed gcc -O2
check every_listed_line_can_be_probed clang -O2
check lines_without_source
check source_in_another_folder
check vars_follow_scopes
check vars_say_where_they_can_be_read
check vars_need_debug_info
check debug_info_from_elsewhere
check fields_carry_only_true_values
check sites_are_numbered
check wrong_calls_are_refused
check no_privilege_is_needed
