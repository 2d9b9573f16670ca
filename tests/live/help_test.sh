#!/bin/sh
# vartap help, the man page and bash completion.
# shellcheck disable=SC2016
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

commands() {
	vartap --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

topics() {
	vartap help | sed -n '/^Topics/,$s/^  \([a-z-]*\) .*/\1/p'
}

every_page_for_users_is_compiled_in() {
	topics >listed
	for page in "$ROOT"/docs/*.md; do
		topic=$(basename "$page" .md)
		case $topic in internals | contributing) continue ;; esac
		matches listed "^$topic\$"
		vartap help "$topic" | tail -c "$(wc -c <"$page")" | cmp - "$page"
	done
}

pages_for_contributors_are_only_pointed_to() {
	vartap help --man >vartap.1
	for topic in internals contributing; do
		run 0 vartap help $topic
		has out "docs/$topic.md"
		title=$(sed -n '1s/^# //p' "$ROOT/docs/$topic.md")
		lacks "$VARTAP" "# $title"
		lacks vartap.1 "$(echo "$title" | tr '[:lower:]' '[:upper:]')"
	done
}

topics_are_in_the_order_of_the_readme() {
	same "$(topics)" "$(sed -n 's/^| \[\([a-z-]*\)\](docs.*/\1/p' "$ROOT/README.md")"
}

the_topics_of_version_0_1_still_open() {
	for topic in hosts install internals latency limits markers perf performance places plans \
		postgresql probe recordings safety specs stacks stat trace values; do
		run 0 vartap help $topic.md
		run 0 vartap help $topic
	done
}

# A heading's anchor is its words in lower case, joined by hyphens.
anchors() {
	sed -n 's/^##* //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd 'a-z0-9_\n-'
}

every_link_leads_somewhere() {
	for page in "$ROOT/README.md" "$ROOT"/docs/*.md; do
		sed -e '/^```/,/^```/d' -e 's/`[^`]*`//g' "$page" | grep -o ']([^):]*)' |
			tr -d ']()' | sed "s|^#|${page##*/}#|; s|^|${page%/*}/|"
	done | sort -u >links
	has links 'docs/tutorial.md'
	while IFS='#' read -r file anchor; do
		[ -e "$file" ] || fail "a link leads to $file, which does not exist"
		[ -z "$anchor" ] || anchors "$file" | grep -qx -- "$anchor" ||
			fail "a link leads to #$anchor, which is no heading of $file"
	done <links
}

every_command_has_help() {
	for command in $(commands); do
		vartap "$command" --help >options
		vartap help "$command" | head -c "$(wc -c <options)" | cmp - options
	done
	has options 'vartap help [TOPIC|COMMAND]'
}

a_command_or_a_link_opens_its_page() {
	for row in record:recordings evlist:script doctor:hosts clean:safety 'specs.md#points:specs'; do
		page=$ROOT/docs/${row#*:}.md
		vartap help "${row%:*}" | tail -c "$(wc -c <"$page")" | cmp - "$page"
	done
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
	fixture worker stats/worker.c gcc -g -O0 -pthread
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

check every_page_for_users_is_compiled_in
check pages_for_contributors_are_only_pointed_to
check topics_are_in_the_order_of_the_readme
check the_topics_of_version_0_1_still_open
check every_link_leads_somewhere
check every_command_has_help
check a_command_or_a_link_opens_its_page
check a_wrong_topic_gets_the_nearest
check the_man_page_has_every_option_and_page
check completion_knows_commands_options_and_topics
check completion_knows_functions
check completion_knows_qualified_names
