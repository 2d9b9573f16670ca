#!/bin/sh
# Runs each command of docs/tutorial.md, and compares what it prints with what the page shows.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/pages.sh
. "$ROOT/tests/lib/pages.sh"

# steady FILE: without what differs between runs. The program, vartap's hits and its notices are
# written independently, so only the order within each of the three counts.
steady() {
	sed -E -e "s|$(pwd -P)/||" -e 's/ +$//' \
		-e 's|^[0-9]+\.[0-9]{6} ([a-z]+) [0-9]+/[0-9]+ |TIME \1 IDS |' \
		-e 's/\([0-9.]+[num]?s\)$/(DURATION)/' \
		-e 's/0x[0-9a-f]{8,}/ADDRESS/' \
		-e 's/[0-9.]+ seconds/N seconds/' "$1" |
		awk '{ print (/^takings/ ? 1 : /^vartap:/ ? 2 : 3), $0 }' | sort -s -k1,1
}

the_tutorial_shows_what_its_commands_print() {
	need_root
	need gcc
	cp "$ROOT/fixtures/tutorial/garage.c" .
	extract_steps tutorial.md
	for file in step/*.command; do
		command=$(cat "$file")
		echo "\$ $command"
		eval "$command" >printed 2>&1 || fail "$(cat printed)"
		case $command in
		*'&')
			on_exit "kill -9 $!"
			# A reader takes longer to type the next command than the shell takes to exec.
			wait_until grep -qx garage "/proc/$!/comm"
			;;
		esac
		same "$(steady printed)" "$(steady "${file%.command}.shown")"
	done
	# The page was read to its end, where the bug is fixed.
	has printed 'takings: 4400 cents'
}

check the_tutorial_shows_what_its_commands_print
