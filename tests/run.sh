#!/bin/sh
# Runs the suites whose names start with one of the arguments (all, with none), and adds up their
# "ok", "FAIL" and "skip" lines. A suite that dies or reports nothing is a failure.
set -u
cd "$(dirname "$0")/.." || exit 1

log=$(mktemp)
trap 'rm -f "$log"' EXIT
passed=0 failed=0 skipped=0

is_selected() {
	suite=$1
	shift
	[ $# = 0 ] && return 0
	for prefix; do
		case $suite in "$prefix"*) return 0 ;; esac
	done
	return 1
}

run_suite() {
	case $1 in
	*.c) timeout 600 "build/${1%.c}" ;;
	*.sh) timeout 600 sh "$1" ;;
	*.py) timeout 600 python3 -B "$1" ;;
	esac
}

for file in tests/unit/*_test.c tests/oracle/*_test.* tests/live/*_test.sh; do
	name=${file#tests/}
	if [ ! -e "$file" ] || ! is_selected "$name" "$@"; then
		continue
	fi
	started=$(date +%s)
	run_suite "$file" >"$log" 2>&1 </dev/null
	status=$?
	ok=$(grep -c '^ok ' "$log")
	bad=$(grep -c '^FAIL ' "$log")
	skip=$(grep -c '^skip ' "$log")
	if [ "$bad" = 0 ] && { [ $status != 0 ] || [ $((ok + skip)) = 0 ]; }; then
		echo "FAIL the suite ended with status $status after $ok tests" >>"$log"
		bad=1
	fi
	echo "$name: $ok ok, $(($(date +%s) - started)) s"
	[ $((bad + skip)) = 0 ] || grep -v '^ok ' "$log"
	passed=$((passed + ok)) failed=$((failed + bad)) skipped=$((skipped + skip))
done

if [ -n "${VARTAP_TEST_NO_SKIP:-}" ]; then
	failed=$((failed + skipped)) skipped=0
fi
echo "$passed passed, $failed failed, $skipped skipped"
[ $failed = 0 ] && [ $passed != 0 ]
