#!/bin/sh
# Lasting probes: adding, listing and deleting them, their state, and plan files.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

GROUP=lasting$$
STATE=/run/vartap/$GROUP

start() {
	need_root
	fixture ledger probe/ledger.c gcc -g "${1:--O2}"
	on_exit "vartap probe -d '$GROUP:*'"
}

add() {
	run 0 vartap probe -x ./ledger "$GROUP:$1"
}

# The names of the group's lines in the kernel.
events() {
	kernel_probes | sed -n "s|^.:${1:-$GROUP}/\([^ ]*\) .*|\1|p" | sort | tr '\n' ' '
}

# values EVENT [COMMAND...]: what each hit shows.
values() {
	values_event=$1
	shift
	[ $# != 0 ] || set -- ./ledger
	run 0 vartap trace --json -o hits -e "$values_event" -- "$@"
	sed -n 's/.*"values":\({[^}]*}\).*/\1/p' hits | tr -d '"' | tr '\n' ' '
}

# Runs a script where /run is an empty file system of its own.
with_private_run() {
	need unshare
	VARTAP=$VARTAP GROUP=$GROUP unshare -m sh -ec "mount -t tmpfs -o mode=755 none /run; $1"
}

add_list_delete() {
	start
	run 0 vartap probe -x ./ledger "$GROUP:pay=post" amount 'account->id'
	has err 'Added new event:'
	has err "(on post in $PWD/ledger with amount id=account->id)"
	same "$(cat out)" ''
	add 'line=post:9'
	add 'post=post%return $retval'
	run 0 vartap probe -l "$GROUP:*"
	matches out "^  $GROUP:pay +\(on post@.*ledger.c in $PWD/ledger with amount id\)$"
	matches out "^  $GROUP:line +\(on post:9@.*ledger.c in $PWD/ledger\)$"
	same "$(vartap probe -l "$GROUP:* & !*l*e & !*return" | wc -l)" 1
	run 0 vartap probe -d "$GROUP:post%return" -d "$GROUP:p?y"
	same "$(cat err)" "Removed event: $GROUP:pay
Removed event: $GROUP:post__return"
	same "$(events)" 'line '
	same "$(echo "$STATE":*)" "$STATE:line"
	run 1 vartap probe -d "$GROUP:pay"
	has err 'does not hit any event'
	run 0 vartap probe -q -d "$GROUP:*"
	same "$(cat err)$(events)" ''
}

names_that_exist() {
	start
	add f_1=post
	add f=fee
	same "$(events)" 'f f_1 f_2 '
	run 1 vartap probe -x ./ledger "$GROUP:f=main"
	has err "event \"$GROUP:f\" already exists"
	run 0 vartap probe -f -x ./ledger "$GROUP:f=main"
	same "$(events)" 'f f_1 f_2 f_3 '
	run 0 vartap probe -x ./ledger -d "$GROUP:f*" -a "$GROUP:f=main"
	same "$(events)" 'f '
}

dry_run_changes_nothing() {
	start
	add a=post
	run 0 vartap probe -n -x ./ledger -d "$GROUP:a" -a "$GROUP:b=main" -a "$GROUP:a=fee"
	has err "Removed event: $GROUP:a"
	has err "$GROUP:b "
	same "$(events)" 'a '
	same "$(echo "$STATE":*)" "$STATE:a"
}

all_or_nothing() {
	start
	run 1 vartap probe -x ./ledger -a "$GROUP:a=post" -a "$GROUP:b=post nosuch"
	run 1 vartap probe -x ./ledger -a "$GROUP:a=post" -a "$GROUP:a=main"
	# Only the kernel knows that a tracepoint has this name.
	need $TRACEFS/events/sched/sched_switch
	run 1 vartap probe -x ./ledger -a "$GROUP:a=fee" -a sched:sched_switch=post
	has err 'the kernel refused'
	same "$(events)$(events sched)$(echo "$STATE":*)" "$STATE:*"
}

has_events() {
	[ -d "$TRACEFS/events/$GROUP" ]
}

a_signal_leaves_all_or_nothing() {
	start
	seq 400 | sed "s/.*/$GROUP:e&=post amount/" >specs
	spawn "$VARTAP" probe -q -x ./ledger --specs specs
	while ! has_events && kill -0 "$spawned"; do :; done
	kill -TERM "$spawned" || true
	status=0
	wait "$spawned" || status=$?
	[ $status = 143 ] || same "$status $(events | wc -w)" '0 400'
	added=$(events | wc -w)
	[ "$added" = 0 ] || same "$added" 400
	same "$(find /run/vartap -name "$GROUP:*" | wc -l)" "$added"
}

vartap_shows_what_the_line_cannot() {
	start
	add 'p=post:9 total account->rate memo:string account->owner:string if amount > 10'
	same "$(values "$GROUP:p")" \
		'{total:22,account->rate:2.5,memo:rent,account->owner:ada} {total:33,account->rate:2.5,memo:rent,account->owner:ada} '
	run 0 vartap probe -l "$GROUP:p"
	has out 'with total rate memo_string owner if amount > 10)'
}

returns() {
	start -O0
	run 0 vartap probe -x ./ledger --return-mode "$1" "$GROUP:r=post%return amount \$retval"
	kernel_probes >defined
	matches defined "^$2:$GROUP/r__return "
	same "$(values "$GROUP:r__return")" \
		'{amount:10,$retval:18} {amount:20,$retval:29} {amount:30,$retval:40} '
}

other_tools_probes() {
	start
	line=$(vartap probe -x ./ledger -D "$GROUP:raw=post:9 account->id")
	echo "$line" >>$TRACEFS/uprobe_events
	run 0 vartap probe -l "$GROUP:*"
	matches out "\(on post:9@.*ledger.c in $PWD/ledger with id\)"
	same "$(values "$GROUP:raw")" '{id:-4} {id:-4} {id:-4} '
	rm ledger
	run 0 vartap probe -l "$GROUP:*"
	matches out "\(on 0x[0-9a-f]+ in $PWD/ledger with id\)"
	run 0 vartap probe -d "$GROUP:raw"
	same "$(events)" ''
}

stale_state_is_ignored_and_tidied() {
	start
	add 'p=post amount if amount > 20'
	cp "$STATE:p" kept
	echo "-:$GROUP/p" >>$TRACEFS/uprobe_events
	vartap probe -l "$GROUP:*"
	[ ! -e "$STATE:p" ] || fail "the state is still there"
	vartap probe -x ./ledger -D "$GROUP:p=post account->id" >>$TRACEFS/uprobe_events
	cp kept "$STATE:p"
	same "$(values "$GROUP:p")" '{id:-4} {id:-4} {id:-4} '
}

untrusted_state_is_ignored() {
	start
	add 'p=post amount if amount > 20'
	same "$(values "$GROUP:p")" '{amount:30} '
	cp -p "$STATE:p" kept
	on_exit "rm -f $STATE:p"
	for change in 'chown 65534 "$1"' 'chmod g+w "$1"' 'ln -sf "$PWD/kept" "$1"' \
		'head -n 9 kept >"$1"' 'sed "1s/1/2/" kept >"$1"'; do
		sh -c "$change" sh "$STATE:p"
		same "$(values "$GROUP:p")" '{amount:10} {amount:20} {amount:30} '
		rm "$STATE:p"
		cp -p kept "$STATE:p"
	done
	same "$(values "$GROUP:p")" '{amount:30} '
}

without_state() {
	start
	mkdir elsewhere
	run 1 with_private_run "$1"'
		$VARTAP probe -q -x ./ledger "$GROUP:plain=post amount"
		$VARTAP probe -x ./ledger -a "$GROUP:a=main" -a "$GROUP:b=post amount account->rate"'
	has err "$GROUP:b needs a state file for account->rate: "
	same "$(events)$(ls -A elsewhere)" 'plain '
}

read_only_run() { without_state 'mount -o remount,ro /run'; }
state_folder_is_a_link() { without_state 'ln -s "$PWD/elsewhere" /run/vartap'; }
state_folder_is_open_to_all() { without_state 'mkdir -m 1777 /run/vartap'; }
state_folder_is_anothers() { without_state 'mkdir /run/vartap; chown 65534 /run/vartap'; }

path_with_spaces() {
	start
	mkdir 'a b'
	mv ledger 'a b/led ger'
	run 0 vartap probe -x 'a b/led ger' "$GROUP:p=post account->rate"
	run 0 vartap probe -l "$GROUP:*"
	matches out "on post@.* in $PWD/a b/led ger with rate"
	same "$(values "$GROUP:p" 'a b/led ger' 1)" '{account->rate:2.5} '
}

has_scratch_group() {
	scratch=$(kernel_probes | sed -n "s|^.:\(vartap_[0-9_]*\)/.* $PWD/ledger:.*|\1|p" | head -n 1)
	[ -n "$scratch" ]
}

a_runs_probes_are_its_own() {
	start
	spawn "$VARTAP" trace -x ./ledger post -- sleep 60
	on_exit "kill $spawned; wait $spawned"
	wait_until has_scratch_group
	same "$(vartap probe -l "$scratch:*")" ''
	run 1 vartap probe -d "$scratch:*"
	has err 'does not hit any event'
	run 2 vartap probe -x ./ledger "$scratch:mine=post"
	has_scratch_group
}

a_probe_in_use_stays() {
	start
	add a=post
	add b=main
	instance=$TRACEFS/instances/$GROUP
	mkdir "$instance"
	on_exit "rmdir $instance"
	echo 1 >"$instance/events/$GROUP/a/enable"
	run 1 vartap probe -d "$GROUP:*"
	has err "$GROUP:a is in use"
	same "$(events)$(echo "$STATE":*)" "a $STATE:a"
}

# Starts ./marks, which goes on when descriptor 3 is closed.
start_waiting_marks() {
	mkfifo input
	spawn sh -c 'exec ./marks wait <input >ready'
	exec 3>input
	wait_until test -s ready
}

markers() {
	need_root
	need /usr/include/"$(uname -m)"-linux-gnu/sys/sdt.h
	fixture marks probe/ledger_marks.c gcc -O2
	provider=mark$(printf %07d $$)
	rename_provider marks ledgermarks "$provider"
	on_exit "vartap probe -d 'sdt_$provider:*'"
	run 1 vartap probe "sdt_$provider:settle"
	has err -x
	start_waiting_marks
	run 0 vartap probe "sdt_$provider:settle"
	has err "(on %settle in $PWD/marks)"
	exec 3>&-
	wait "$spawned"
	same "$(events "sdt_$provider")" 'settle settle_1 '
	kernel_probes >defined
	matches defined "sdt_$provider/settle .*\(0x[0-9a-f]+\) arg1=.*:s32 arg2=.*:u32\$"
	same "$(values "sdt_$provider:*" ./marks)" '{$arg1:-7,$arg2:9} {$arg1:-14,$arg2:18} '
	run 0 vartap probe -f "%$provider:set*"
	same "$(events "sdt_$provider")" 'settle settle_1 settle_2 settle_3 '
}

a_misplaced_semaphore_is_refused() {
	need_root
	need ld.lld /usr/include/"$(uname -m)"-linux-gnu/sys/sdt.h
	fixture marks probe/ledger_marks.c clang -O2 -fuse-ld=lld
	on_exit "vartap probe -d '$GROUP:*'"
	run 1 vartap probe -x ./marks "$GROUP:m=%ledgermarks:settle"
	has err 'wrong word'
	same "$(events)" ''
}

a_replaced_file_is_found_in_its_process() {
	start
	fixture marks probe/ledger_marks.c gcc -g -O2
	run 0 vartap probe -x ./marks "$GROUP:m=%ledgermarks:settle first=\$arg1 if \$arg2 == 9"
	start_waiting_marks
	running=$spawned
	mv ledger marks
	spawn sh -c 'exec "$@" 3>&-' sh "$VARTAP" trace --json -o hits -e "$GROUP:m*" -p "$running" 2>err
	wait_until grep -q 'Ctrl-C ends it' err
	semaphore_is_raised "$running"
	exec 3>&-
	wait "$spawned"
	same "$(wc -l <hits)" 1
	has hits '"values":{"first":-7}'
}

semaphore_is_raised() {
	address=$(nm "/proc/$1/exe" | sed -n 's/ . ledgermarks_settle_semaphore$//p')
	base=$(sed -n '1s/-.*//p' "/proc/$1/maps")
	[ "$(dd if="/proc/$1/mem" bs=1 count=1 skip=$((0x$base + 0x$address)) 2>/dev/null | od -An -tu1)" -gt 0 ]
}

another_mount_namespace() {
	need_root
	need unshare
	on_exit "vartap probe -d '$GROUP:*'"
	fixture marks probe/ledger_marks.c gcc -g -O2
	mkdir box
	mkfifo input
	spawn unshare -m sh -c 'mount -t tmpfs none box; cp marks box; exec box/marks wait <input >ready'
	exec 3>input
	wait_until test -s ready
	run 1 vartap probe -x "$PWD/box/marks" "$GROUP:m=main argc"
	run 0 vartap probe --target-ns "$spawned" -x "$PWD/box/marks" "$GROUP:m=main argc if argc < 2"
	run 0 vartap probe -l "$GROUP:*"
	matches out "on main@.* in $PWD/box/marks with argc"
	same "$(values "$GROUP:m" sh -c "/proc/$spawned/exe; /proc/$spawned/exe wait </dev/null")" '{argc:1} '
}

strings_are_cut_at_strsize() {
	start
	run 0 vartap probe -x ./ledger --strsize 2 "$GROUP:p=post memo"
	same "$(values "$GROUP:p" ./ledger 1)" '{memo:re} '
}

old_kernels() {
	start
	VARTAP_DISABLE=arrays
	export VARTAP_DISABLE
	add 'p=post amount account->history'
	has err 'will not see account->history'
	kernel_probes >defined
	matches defined "$GROUP/p .* amount=[^ ]*$"
}

plans_need_no_debug_info() {
	start
	need strip
	run 0 vartap probe -x ./ledger --export plan "$GROUP:p=post:9 total account->rate" \
		"$GROUP:f=fee amount"
	same "$(events)" ''
	mkdir host
	strip -o host/ledger ledger
	rm ledger
	{ printf '\357\273\277# mailed\r\n\r\n' && sed 's/^/ /; s/$/ \r/' plan; } >mailed
	run 0 vartap probe -x host/ledger --plan mailed
	same "$(events)" 'f f_1 p '
	same "$(values "$GROUP:p" host/ledger 2)" \
		'{total:11,account->rate:2.5} {total:22,account->rate:2.5} '
}

plans_for_another_build_are_refused() {
	need_root
	on_exit "vartap probe -d '$GROUP:*'"
	fixture ledger probe/ledger.c gcc -g -O2 "-Wl,--build-id=$1"
	fixture other probe/ledger.c gcc -g -O1 "-Wl,--build-id=$1"
	run 0 vartap probe -x ./ledger --export plan "$GROUP:p=post amount"
	run 1 vartap probe -x ./other --plan plan
	has err 'another build'
	run 1 vartap trace -x ./other --plan plan -- true
	has err 'another build'
	run 2 vartap trace --specs plan -- true
	has err 'use --plan plan'
	strip ledger
	run 0 vartap probe --plan - <plan
	same "$(events)" 'p '
	rm ledger
	run 1 vartap trace --plan plan -- ./other
	has err 'another build'
}

export_takes_words_either_way() {
	fixture ledger probe/ledger.c gcc -g -O2
	same "$(vartap probe -x ./ledger --export - post amount | grep -c '^probe ')" 1
	same "$(vartap probe -x ./ledger --export - post main%return | grep -c '^probe ')" 2
	echo old >plan
	run 1 vartap probe -x ./ledger --export plan post nosuch
	same "$(cat plan)" old
}

runbooks() {
	start
	printf '\357\273\277# why\r\n\r\n  %s:a=post amount  # how much\r\n%s:b=post if memo ~ "a #b"' \
		"$GROUP" "$GROUP" >specs
	run 0 vartap probe -x ./ledger --specs specs
	has err 'if memo ~ "a #b")'
	same "$(events)" 'a b '
	printf '%s:c=post\n\nnosuch\n' "$GROUP" >specs
	run 1 vartap probe -x ./ledger --specs specs
	has err nosuch
	same "$(events)" 'a b '
}

# Each of the hundred events has a notice, and each notice a list of names.
notices_are_few_and_short() {
	need_root
	need gcc
	{
		echo 'struct pair { long first, second; };'
		for i in $(seq 100); do
			echo "void step_$i($(seq -s, -f 'struct pair argument_%g' 12)) {}"
		done
		echo 'int main(void) { return 0; }'
	} | gcc -g -x c -o steps -
	run 0 vartap probe -n -x ./steps "$GROUP:step=step_* \$params"
	grep 'perf and ftrace' err >notices
	same "$(wc -l <notices) $(grep -c -- '-v shows any more like this' notices)" '4 1'
	has notices 'argument_7 and 5 more (-v names all)'
	run 0 vartap probe -v -n -x ./steps "$GROUP:step=step_* \$params"
	same "$(grep -c 'will not see argument_1, .*, argument_12; vartap will$' err)" 100
}

check add_list_delete
check notices_are_few_and_short
check names_that_exist
check dry_run_changes_nothing
check all_or_nothing
check a_signal_leaves_all_or_nothing
check vartap_shows_what_the_line_cannot
check returns kernel r
check returns exits p
check other_tools_probes
check stale_state_is_ignored_and_tidied
check untrusted_state_is_ignored
check read_only_run
check state_folder_is_a_link
check state_folder_is_open_to_all
check state_folder_is_anothers
check path_with_spaces
check a_runs_probes_are_its_own
check a_probe_in_use_stays
check markers
check a_misplaced_semaphore_is_refused
check a_replaced_file_is_found_in_its_process
check another_mount_namespace
check strings_are_cut_at_strsize
check old_kernels
check plans_need_no_debug_info
check plans_for_another_build_are_refused sha1
check plans_for_another_build_are_refused none
check export_takes_words_either_way
check runbooks
