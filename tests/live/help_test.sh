#!/bin/sh
# vartap help, the man page and bash completion.
# shellcheck disable=SC2016
# shellcheck source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"

commands() {
	vartap --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

every_page_is_compiled_in() {
	run 0 vartap help
	for page in "$ROOT"/docs/*.md; do
		topic=$(basename "$page" .md)
		matches out "^  $topic "
		vartap help "$topic" | tail -c "$(wc -c <"$page")" | cmp - "$page"
	done
}

every_command_has_help() {
	for command in $(commands); do
		vartap "$command" --help >options
		vartap help "$command" | head -c "$(wc -c <options)" | cmp - options
	done
	has options 'vartap help [TOPIC|COMMAND]'
}

a_wrong_topic_gets_the_nearest() {
	run 2 vartap help spec
	has err 'did you mean specs'
	run 2 vartap help specs hosts
	run 2 vartap help --man specs
}

the_man_page_has_every_option_and_page() {
	need groff
	vartap help --man >vartap.1
	run 0 groff -man -ww -Tutf8 -P-cbou -rLL=200n vartap.1
	same "$(cat err)" ''
	for command in $(commands); do
		has out "vartap $command"
		vartap "$command" --help | sed -En 's/^  (-., |    )(--[a-z-]*).*/\2/p' >options
		while read -r option; do
			has out "$option"
		done <options
	done
	has out 'PROBE SPECS'
	has out '[[GROUP:]EVENT=]POINT'
	lacks out '|---'
	lacks out '```'
}

# offers WORD...: what bash would offer, sorted. A ^ marks the word with the cursor if that is not
# the last, and a ~ a word that bash has cut from the one before.
offers() {
	vartap help --bash >completion
	bash -c '. ./completion
		COMP_WORDS=(vartap) COMP_LINE=vartap COMP_CWORD=$#
		for word; do
			[[ $word == ^* ]] && COMP_CWORD=${#COMP_WORDS[@]}
			[[ $word == "~"* ]] || COMP_LINE+=" "
			COMP_WORDS+=("${word#[~^]}") COMP_LINE+=${word#[~^]}
		done
		_vartap "$0"
		printf "%s\n" "${COMPREPLY[@]}"' "$VARTAP" "$@" | sort -u | tr '\n' ' '
}

completion_knows_commands_options_and_topics() {
	need bash
	same "$(offers doc)" 'doctor '
	same "$(offers doctor --g)" '--grant '
	same "$(offers help spe)" 'specs '
	touch some.data
	same "$(offers script -i so)" 'some.data '
	same "$(offers script --input '~=' '~so')" 'some.data '
}

completion_knows_functions() {
	need bash
	fixture worker worker.c gcc -g -O0 -pthread
	same "$(offers trace -x ./worker nap_)" 'nap_briefly nap_never '
	same "$(offers latency "^'desc" -- ./worker)" 'descend '
	same "$(offers stat --exec ./worker -x , --probe hand)" 'handle '
	offers trace -x ./worker '^' --json >all
	has all ' descend '
	spawn ./worker wait
	wait_until [ -e ready ]
	same "$(offers trace -p "$spawned" desc)" 'descend '
}

completion_knows_qualified_names() {
	need bash
	fixture classes dwarf/classes.cc g++ -g -O0 -shared -fPIC
	name=$(vartap probe -x ./classes -F | grep -E '^[a-z]+::[A-Za-z]+::[a-z]+(\(|$)' | head -n 1)
	name=${name%%(*}
	rest=${name#*::}
	offers trace -x ./classes "${name%%::*}" '~::' "~${rest%%::*}" >names
	has names "$rest "
	lacks names "$name"
}

check every_page_is_compiled_in
check every_command_has_help
check a_wrong_topic_gets_the_nearest
check the_man_page_has_every_option_and_page
check completion_knows_commands_options_and_topics
check completion_knows_functions
check completion_knows_qualified_names
