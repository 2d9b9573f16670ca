# shellcheck shell=sh
# shellcheck disable=SC2016
# For the suites that change the kernel's settings or watch a whole machine.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

TRACING_GROUP=900

# Each test starts with this. Anywhere else it only builds the fixture, for stage.sh.
in_machine() {
	fixture probed hosts/probed.c gcc -g -O2 -fno-omit-frame-pointer
	[ -n "${VARTAP_TEST_VM:-}" ] || skip "runs only under 'make test-vm'"
	chmod 777 .
}

# set_kernel NAME VALUE: a sysctl, until the test ends.
set_kernel() {
	on_exit "echo $(cat "/proc/sys/kernel/$1") >/proc/sys/kernel/$1"
	echo "$2" >"/proc/sys/kernel/$1"
}

# member [SETPRIV_OPTION...] COMMAND...: as a user in the group "tracing".
member() {
	/usr/bin/setpriv --reuid 1000 --regid 1000 --groups $TRACING_GROUP "$@"
}

outsider() {
	/usr/bin/setpriv --reuid 1001 --regid 1001 --clear-groups "$@"
}

# traces_its_own WHO...: WHO runs a command as some user.
traces_its_own() {
	run 0 "$@" "$VARTAP" trace 'step number tally->name' 'step%return $retval' -- ./probed 3
	same "$(grep -c 'step: number=[012] tally->name="steps"$' out)" 3
	matches out 'step__return: .retval=3 '
}
