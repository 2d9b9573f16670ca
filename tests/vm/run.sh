#!/bin/sh
# run.sh [MACHINE...]
# Boots each machine in turn, and adds up what its suites report. Consoles are kept in build/vm.
# SUITES='vm/kernel live/trace:json,ends*' takes the place of suites.txt, and then only the first
# machine is the default. ONLY=TEXT picks tests by name.
set -u
cd "$(dirname "$0")/../.." || exit 1
LIMIT_SECONDS=900
passed=0 failed=0 skipped=0

# boot ARCH KERNEL FOLDER
boot() {
	# With a thread for each CPU, QEMU 7.2 can run stale code that another CPU has rewritten, as the
	# kernel does for every probe and static key. A scheduler that misses perf's key then leaves a
	# task's events active, and the kernel warns of that in ctx_sched_in().
	case $1 in
	amd64) emulator='qemu-system-x86_64 -accel tcg,thread=single -cpu max' console=ttyS0 ;;
	arm64) emulator='qemu-system-aarch64 -accel tcg,thread=single -M virt -cpu max,pauth-impdef=on,sve=off' console=ttyAMA0 ;;
	esac
	# A busy host stalls the machine's CPUs, which its watchdogs would report as the kernel's fault.
	patience='no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1'
	# shellcheck disable=SC2086 # the emulator comes with its options
	timeout $LIMIT_SECONDS $emulator -smp 2 -m 1024 -nodefaults -nic none \
		-display none -no-reboot -serial "file:$3/serial" -kernel "$2" -initrd "$3/root.cpio" \
		-append "console=$console quiet panic=-1 mitigations=off $patience" </dev/null
	tr -d '\r' <"$3/serial" >"$3/console"
}

# report MACHINE CONSOLE
report() {
	if ! grep -q '^== finished$' "$2"; then
		tail -n 30 "$2" | sed 's/^/    /' >"$2.end"
		echo "FAIL the machine did not finish; its console ends:" | cat - "$2.end" >>"$2"
	fi
	grep -v '^ok \|^== finished$\|reboot: Power down$' "$2" | sed "s/^== /$1 /" | cut -c 1-300
	passed=$((passed + $(grep -c '^ok ' "$2")))
	failed=$((failed + $(grep -c '^FAIL ' "$2")))
	skipped=$((skipped + $(grep -c '^skip ' "$2")))
}

run_machine() {
	folder=build/vm/$1
	# shellcheck disable=SC2046 # the line's three words
	set -- $(awk -v machine="$1" '$1 == machine' tests/vm/machines.txt)
	if [ $# != 3 ]; then
		echo "FAIL ${folder##*/} is not in tests/vm/machines.txt"
		failed=$((failed + 1))
	elif ! tests/vm/stage.sh "$@" "$folder"; then
		echo "FAIL $1 could not be prepared"
		failed=$((failed + 1))
	else
		boot "$2" "build/debian/$2/$3/vmlinuz" "$folder"
		report "$1" "$folder/console"
	fi
}

if [ $# = 0 ]; then
	# shellcheck disable=SC2046 # one word a machine
	set -- $(awk '!/^#/ { print $1 }' tests/vm/machines.txt)
	[ -z "${SUITES:-}" ] || set -- "$1"
fi
rm -rf build/vm/notes
for machine; do
	run_machine "$machine"
done
if [ -n "${VARTAP_TEST_NO_SKIP:-}" ]; then
	failed=$((failed + skipped)) skipped=0
fi
echo "$passed passed, $failed failed, $skipped skipped"
[ $failed = 0 ] && [ $passed != 0 ]
