#!/bin/sh
# run.sh [PREFIX...]
# Runs the suites whose names start with a prefix, such as live/trace or unit (all, with none), and
# adds up their "ok", "FAIL" and "skip" lines. A suite that dies or reports nothing is a failure.
# ONLY=TEXT picks tests by name. JOBS says how many suites run at once; most of them wait for the
# kernel, so by default there are two for each core.
set -u
cd "$(dirname "$0")/.." || exit 1
LIMIT_SECONDS=900

# The slow kinds come first, so that the quick ones fill the gaps at the end.
selected_suites() {
	[ $# != 0 ] || set -- ''
	for file in tests/live/*_test.* tests/oracle/*_test.* tests/unit/*_test.c; do
		for prefix; do
			case ${file#tests/} in "$prefix"*) echo "${file#tests/}" && break ;; esac
		done
	done
}

# run_suite NAME FOLDER: leaves its log in the folder, and prints its report in one piece.
run_suite() {
	log=$2/$(echo "$1" | tr / -).log
	started=$(date +%s)
	case $1 in
	*.c) timeout $LIMIT_SECONDS "build/tests/${1%.c}" ;;
	*.sh) timeout $LIMIT_SECONDS sh "tests/$1" ;;
	*.py) timeout $LIMIT_SECONDS python3 -B "tests/$1" ;;
	esac >"$log" 2>&1 </dev/null
	status=$?
	ok=$(grep -c '^ok ' "$log")
	if ! grep -q '^FAIL ' "$log"; then
		if [ $status != 0 ] || { [ -z "${ONLY:-}" ] && ! grep -qE '^(ok|skip) ' "$log"; }; then
			echo "FAIL the suite ended with status $status after $ok tests" >>"$log"
		fi
	fi
	{
		flock 9
		echo "$1: $ok ok, $(($(date +%s) - started)) s"
		! grep -qE '^(FAIL|skip) ' "$log" || grep -av '^ok ' "$log"
	} 9>"$2/lock"
	return 0
}

count() {
	cat "$logs"/*.log | grep -ac "^$1 "
}

if [ "${1:-}" = --suite ]; then
	run_suite "$2" "$3"
	exit
fi

suites=$(selected_suites "$@")
if [ -z "$suites" ]; then
	echo "no suite's name starts with: $*; the suites are tests/*/*_test.*" >&2
	exit 2
fi
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Unlike the shell's own background jobs, those of xargs do not ignore SIGINT, which tests send.
echo "$suites" | xargs -P "${JOBS:-$((2 * $(nproc)))}" -I @ tests/run.sh --suite @ "$logs" || exit 1

passed=$(count ok) failed=$(count FAIL) skipped=$(count skip)
if [ -n "${VARTAP_TEST_NO_SKIP:-}" ]; then
	failed=$((failed + skipped)) skipped=0
fi
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ] && [ "$passed" != 0 ]
