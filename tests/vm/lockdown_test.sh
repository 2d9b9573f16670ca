#!/bin/sh
# Lockdown can only be raised, so nothing can be traced after this suite.
# shellcheck source=tests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

integrity_allows_tracing() {
	in_machine
	echo integrity >/sys/kernel/security/lockdown
	run 0 vartap doctor
	has out 'integrity mode'
	traces_its_own env
}

confidentiality_is_named() {
	in_machine
	echo confidentiality >/sys/kernel/security/lockdown
	run 1 vartap doctor
	finding lockdown failed
	run 1 vartap trace step -- ./probed 3
	has err 'lockdown (confidentiality mode)'
	run 1 vartap probe -x ./probed step
	has err 'lockdown (confidentiality mode)'
}

it_is_suggested_where_securityfs_is_missing() {
	in_machine
	has /sys/kernel/security/lockdown '[confidentiality]'
	umount /sys/kernel/security
	run 1 vartap doctor
	finding uprobes failed
	matches out 'fix: .*lockdown'
}

check integrity_allows_tracing
check confidentiality_is_named
check it_is_suggested_where_securityfs_is_missing
