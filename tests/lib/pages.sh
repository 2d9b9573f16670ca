# shellcheck shell=sh
# For the suites that run the commands of the manual.

# extract_steps PAGE [HEADING]: writes step/NN.command and step/NN.shown for each "$ " line in the
# console blocks of docs/PAGE, or of that section. A command goes on after a backslash, and while
# a single quote is open.
extract_steps() {
	mkdir step
	awk -v heading="${2:-}" '
		function take(line) {
			print line >(step ".command")
			quotes += gsub(/\047/, "", line)
			goes_on = line ~ /\\$/ || quotes % 2
		}
		/^```/ { in_console = /console/; next }
		/^## / && !in_console { section = substr($0, 4) }
		!in_console || (heading != "" && section != heading) { next }
		goes_on { take($0); next }
		/^\$ / {
			step = sprintf("step/%02d", ++n)
			printf "" >(step ".shown")
			take(substr($0, 3))
			next
		}
		{ print >(step ".shown") }' "$ROOT/docs/$1"
}
