#!/bin/sh
# vartap doctor, as far as that goes without changing the host. tests/vm has the rest.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# The trial probes vartap's own file, so each test has a copy of its own.
set_up() {
	need_root
	cp "$VARTAP" vartap
}

the_trial_works_and_leaves_nothing() {
	set_up
	run 0 sh -c 'echo $$ >pid; exec ./vartap doctor'
	finding trial_probe ok
	finding every_process ok
	same "$(tail -n 1 out)" 'vartap can trace here.'
	same "$(cat err)" ''
	lacks $TRACEFS/uprobe_events "_$(cat pid)_"
}

json_has_the_same_findings() {
	set_up
	need jq
	run 0 ./vartap doctor
	./vartap doctor --json >json
	same "$(jq -r '.checks[] | .status + " " + .check' json)" \
		"$(awk '/^(ok|limited) / { print $1, $2 }' out)"
	same "$(jq .can_trace json)" true
}

missing_features_are_named() {
	set_up
	run 0 env VARTAP_DISABLE=multi-site,arrays,lost-count ./vartap doctor
	for feature in multi_site arrays lost_count; do
		finding $feature limited
	done
	finding immediates ok
	finding trial_probe ok
}

it_runs_alone_in_a_read_only_root() {
	set_up
	need unshare
	mkdir root root/proc root/sys
	mv vartap root
	run 0 unshare -m sh -ec 'mount --bind root root; mount -o remount,bind,ro root
		mount -t proc proc root/proc; mount --rbind /sys root/sys
		exec chroot root /vartap doctor'
	finding trial_probe ok
	finding state_folder limited
}

it_runs_in_a_pid_namespace() {
	set_up
	need unshare
	run 0 unshare -p -f --mount-proc ./vartap doctor
}

a_read_only_tracefs_gets_its_command() {
	set_up
	need unshare
	run 1 unshare -m sh -ec "mount -o remount,bind,ro $TRACEFS; exec ./vartap doctor"
	finding uprobes failed
	has out "\$ mount -o remount,rw $TRACEFS"
	finding trial_probe untried
}

a_seccomp_filter_is_named() {
	set_up
	fixture sandbox hosts/sandbox.c gcc
	run 1 ./sandbox ./vartap doctor
	finding seccomp failed
	finding uprobes ok
	same "$(tail -n 1 out)" 'vartap cannot trace here.'
}

another_user_is_pointed_to_the_grant() {
	set_up
	need setpriv
	run 1 setpriv --reuid 65534 --regid 65534 --clear-groups ./vartap doctor --json
	has out '{"can_trace":false,'
	matches out '"check":"uprobes","status":"failed"[^}]*"commands":\["vartap doctor --grant '
}

the_grant_is_a_script_for_that_group() {
	run 0 vartap doctor --grant ops-1
	sh -n out
	has out 'What it exposes'
	has out 'groupadd --system ops-1'
	has out "chgrp ops-1 $TRACEFS"
	run 0 vartap doctor --grant 900 --json
	matches out '^\{"group":"900","commands":\[.*"exposes":\["'
	lacks out groupadd
}

wrong_calls_are_refused() {
	for group in '' -R 'a b' 'a;b' '$a'; do
		run 2 vartap doctor "--grant=$group"
		same "$(cat out)" ''
	done
	run 2 vartap doctor now
}

check the_trial_works_and_leaves_nothing
check json_has_the_same_findings
check missing_features_are_named
check it_runs_alone_in_a_read_only_root
check it_runs_in_a_pid_namespace
check a_read_only_tracefs_gets_its_command
check a_seccomp_filter_is_named
check another_user_is_pointed_to_the_grant
check the_grant_is_a_script_for_that_group
check wrong_calls_are_refused
