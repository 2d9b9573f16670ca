# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154 # its variables come from check.sh, and go to the suites
# Shared by the suites that run `vartap trace`.

# hits FILE: its hits from the event's name on, without durations.
hits() {
	sed -n 's/^ *[0-9][0-9.]* [^ ]* [0-9]*\/[0-9]* //p' "$1" | sed 's/ ([0-9.]*[a-z]*)$//'
}

# probes_of PID: how many lines of that run the kernel holds.
probes_of() {
	kernel_probes | grep -c "^[pr]:vartap_[0-9]*_$1_" || true
}

has_no_probes() {
	[ "$(probes_of "$1")" = 0 ]
}

# start_gated COMMAND...: sets $target, once the program waits for ./go.
start_gated() {
	spawn "$@" 2>target.err
	target=$spawned
	wait_until test -f waiting
}

# start_trace ARGUMENT...: sets $tracer, once its probes are armed. Its output is in ./out and ./err.
start_trace() {
	spawn "$VARTAP" trace "$@" >out 2>err
	tracer=$spawned
	wait_until grep -q '^vartap: [^0-9]*tracing\|^  ' err
	has err tracing
}
