# shellcheck shell=sh
# Shared by the shell suites. A suite defines functions and passes each to `check`, which runs it
# with `set -e` in an empty temporary folder. ONLY=TEXT runs the tests whose names hold TEXT.
#
# Suites run side by side, and tracefs is global. So a test probes only its own copy of a fixture,
# puts $$ in the name of a lasting group, and asserts only on its own groups and files.

ROOT=$(cd "$(dirname "$0")/../.." && pwd)
VARTAP=${VARTAP:-$ROOT/build/vartap}
FIXTURE_CACHE=${FIXTURE_CACHE:-$ROOT/build/fixtures}
# shellcheck disable=SC2034 # for the suites
TOOLS=$ROOT/build/tests/lib/tools
TRACEFS=/sys/kernel/tracing
SKIP_STATUS=77

vartap() {
	"$VARTAP" "$@"
}

# is_chosen NAME: by ONLY, and by the patterns of tests/vm/suites.txt in CHOSEN.
is_chosen() {
	case $1 in *"${ONLY:-}"*) ;; *) return 1 ;; esac
	chosen=false
	set -f
	for chosen_pattern in ${CHOSEN:-*}; do
		# shellcheck disable=SC2254 # it is a pattern
		case $1 in $chosen_pattern) chosen=true ;; esac
	done
	set +f
	$chosen
}

# A test can leave children of what it spawned; they still stand in its folder.
end_leftovers() {
	for leftover in /proc/[0-9]*; do
		# shellcheck disable=SC3013 # dash and busybox have -ef
		if [ "$leftover/cwd" -ef "$test_dir/work" ]; then kill -9 "${leftover#/proc/}"; fi
	done 2>/dev/null
}

# check FUNCTION [ARGUMENT...]
check() {
	is_chosen "$*" || return 0
	test_dir=$(mktemp -d)
	mkdir "$test_dir/work"
	chmod 755 "$test_dir"
	(
		cd "$test_dir/work" || exit 1
		set -e
		"$@"
	) >"$test_dir/log" 2>&1
	test_status=$?
	if [ -f "$test_dir/undo" ]; then
		(cd "$test_dir/work" && eval "$(cat "$test_dir/undo")") >/dev/null 2>&1
	fi
	case $test_status in
	0) echo "ok $*" ;;
	"$SKIP_STATUS") echo "skip $*: $(tail -n 1 "$test_dir/log")" ;;
	*)
		echo "FAIL $*"
		tail -n 40 "$test_dir/log" | sed 's/^/    /'
		;;
	esac
	end_leftovers
	rm -rf "$test_dir"
}

# on_exit COMMAND: runs when the test ends, however it ends; the latest comes first.
on_exit() {
	printf '%s\n%s\n' "$1" "$(cat "$test_dir/undo" 2>/dev/null)" >"$test_dir/undo.new"
	mv "$test_dir/undo.new" "$test_dir/undo"
}

# spawn COMMAND...: starts it in the background, sets $spawned, and kills it at the test's end.
spawn() {
	"$@" &
	spawned=$!
	on_exit "kill -9 $spawned"
}

fail() {
	echo "$*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit $SKIP_STATUS
}

need() {
	for tool; do
		command -v "$tool" >/dev/null || [ -e "$tool" ] || skip "needs $tool"
	done
}

need_root() {
	[ "$(id -u)" = 0 ] || skip "needs root"
	# The mount fails if a suite that runs beside this one has just made it.
	[ -e $TRACEFS/uprobe_events ] || mount -t tracefs nodev $TRACEFS || true
	[ -e $TRACEFS/uprobe_events ] || skip "needs tracefs"
}

# fixture OUTPUT SOURCE COMPILER [FLAG...]: a private copy of fixtures/SOURCE, built once.
fixture() {
	fixture_output=$1 fixture_source=$ROOT/fixtures/$2 fixture_compiler=$3
	shift
	fixture_built=$FIXTURE_CACHE/$1.$({ echo "$*" && cat "$fixture_source"; } | md5sum | cut -c1-16)
	# Virtual machines have no compiler, so tests/vm/stage.sh builds for them what is noted here.
	[ -z "${FIXTURE_NOTES:-}" ] || printf '%s\n' "$@" >"$FIXTURE_NOTES/${fixture_built##*/}"
	shift 2
	if [ ! -f "$fixture_built" ]; then
		need "$fixture_compiler"
		mkdir -p "$(dirname "$fixture_built")"
		case $fixture_compiler in
		go) GOCACHE=$FIXTURE_CACHE/go go build -o "$fixture_built.$$" "$@" "$fixture_source" ;;
		*) "$fixture_compiler" -o "$fixture_built.$$" "$fixture_source" "$@" ;;
		esac
		mv "$fixture_built.$$" "$fixture_built"
	fi
	cp "$fixture_built" "$fixture_output"
}

# rename_provider FILE OLD NEW: events are global, so markers that become lasting ones need a
# provider that no other run uses. Both names have the same length.
rename_provider() {
	LC_ALL=C sed -i "s/$2/$3/g" "$1"
}

# line_of SOURCE TEXT: the number of the first line of fixtures/SOURCE that holds TEXT.
line_of() {
	grep -nF -- "$2" "$ROOT/fixtures/$1" | head -n 1 | cut -d: -f1
}

# run STATUS COMMAND...: keeps its output in ./out and ./err, and demands that exit status.
run() {
	run_wanted=$1 run_status=0
	shift
	"$@" >out 2>err || run_status=$?
	[ $run_status = "$run_wanted" ] ||
		fail "status $run_status, not $run_wanted, from: $*
$(head -n 10 out)
$(head -n 20 err)"
}

# same GOT WANTED
same() {
	[ "$1" = "$2" ] || fail "got:
$1
wanted:
$2"
}

# has FILE TEXT
has() {
	grep -qF -- "$2" "$1" || fail "no '$2' in $1:
$(head -n 20 "$1")"
}

# lacks FILE TEXT
lacks() {
	[ -f "$1" ] || fail "no file $1"
	! grep -F -- "$2" "$1" || fail "'$2' is in $1"
}

# matches FILE EXTENDED_REGEX
matches() {
	grep -qE -- "$2" "$1" || fail "nothing matches '$2' in $1:
$(head -n 20 "$1")"
}

# finding CHECK STATUS: in the output of `vartap doctor`.
finding() {
	matches out "^$2 +$1 "
}

# has_lines COUNT FILE
has_lines() {
	[ -f "$2" ] && [ "$(wc -l <"$2")" -ge "$1" ]
}

# has_ended PID: a zombie has too.
has_ended() {
	! grep -qs '^State:.[^Z]' "/proc/$1/status"
}

# supervisor_of PID
supervisor_of() {
	cat /proc/[0-9]*/stat 2>/dev/null | sed -n "s/ (vt-supervisor) . $1 .*//p"
}

# freeze PID: keeps that vartap from reading, with its probes armed. Its supervisor would disarm
# them, and is stopped too.
freeze() {
	frozen_supervisor=$(supervisor_of "$1")
	on_exit "kill -CONT $frozen_supervisor"
	kill -STOP "$frozen_supervisor" "$1"
}

thaw() {
	kill -CONT "$1" "$frozen_supervisor"
}

# The kernel serves uprobe_events a page at a time, by position, so a read skips lines if another
# suite deletes its probes meanwhile. Three reads together hold them all.
kernel_probes() {
	awk '!seen[$0]++' $TRACEFS/uprobe_events $TRACEFS/uprobe_events $TRACEFS/uprobe_events
}

# wait_until COMMAND...: polls. The limit only ends a hang; it is no measure of speed.
wait_until() {
	wait_tries=0
	until "$@"; do
		wait_tries=$((wait_tries + 1))
		[ $wait_tries -lt 1500 ] || fail "gave up waiting for: $*" "$(cat err 2>/dev/null)"
		sleep 0.02
	done
}
