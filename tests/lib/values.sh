# shellcheck shell=sh
# Shared by the suites about values. Each traces ./program.

# shows SPEC LINE...: each hit's values, as `trace` prints them.
shows() {
	shown_spec=$1
	shift
	run 0 vartap trace "$shown_spec" -- ./program
	same "$(values_in out)" "$(printf '%s\n' "$@")"
}

values_in() {
	sed -E 's/^[^=]* ([^ =]+=)/\1/' "$1"
}

# refuses SPEC TEXT
refuses() {
	run 1 vartap trace "$1" -- ./program
	has err "$2"
}
