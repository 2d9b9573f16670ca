# shellcheck shell=bash
# Completion for vartap. 'vartap help --bash' prints it, with _vartap_tables at the end: that sets
# $commands, $topics, and $options, which maps a command's options to their arguments' names.

_vartap_offer() {
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@" -- "$word")
}

_vartap_offer_files() {
	compopt -o filenames 2>/dev/null
	_vartap_offer -f
}

# bash cuts words at ':' and '=', which are a part of events, C++ names and long options.
_vartap_join_words() {
	local rest=$COMP_LINE i piece
	for ((i = 0; i < ${#COMP_WORDS[@]}; i++)); do
		piece=${COMP_WORDS[i]}
		if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then
			words+=("")
		fi
		words[-1]+=$piece
		rest=${rest#*"$piece"}
		if ((i == COMP_CWORD)); then
			at=$((${#words[@]} - 1))
			# An empty word takes none of the spaces before it.
			[[ $piece ]] || rest=" $rest"
		fi
	done
}

# The file that a spec would be looked up in: -x, else the process, else the command.
_vartap_find_file() {
	local i exec='' other=''
	for ((i = 2; i < ${#words[@]}; i++)); do
		case ${words[1]}:${words[i]} in
		stat:-x) ;;
		*:-x | *:--exec) ((i < at)) && exec=${words[i + 1]} ;;
		*:--exec=*) ((i < at)) && exec=${words[i]#*=} ;;
		*:-p | *:--pid | *:-t | *:--tid) other=/proc/${words[i + 1]%%,*}/exe ;;
		*:--)
			other=${other:-$(type -P -- "${words[i + 1]}")}
			break
			;;
		esac
	done
	file=${exec:-$other}
	file=${file/#\~\//$HOME/}
}

# Names come from a file that anyone may have made, so they are never evaluated.
_vartap_offer_functions() {
	local file name
	_vartap_find_file
	[[ $file ]] || return 0
	while IFS= read -r name; do
		name=${name%%(*}
		[[ $name == "$word"* && $name != *[^[:alnum:]_:./@]* ]] && COMPREPLY+=("$name")
	done < <("$program" probe -x "$file" "--funcs=$word*" 2>/dev/null)
}

_vartap_offer_events() {
	local -a names
	read -r -d '' -a names < <("$program" list --raw-dump "$word*" 2>/dev/null)
	local name
	for name in "${names[@]}"; do
		[[ $name == "$word"* && $name != *[^[:alnum:]_:-]* ]] && COMPREPLY+=("$name")
	done
}

_vartap_offer_argument() {
	case $1 in
	*SPEC* | FUNC* | POINT*) _vartap_offer_functions ;;
	*EVENT*) _vartap_offer_events ;;
	FILE* | PLAN | PATH | FOLDER) _vartap_offer_files ;;
	PID* | TID*) _vartap_offer -W "$(cd /proc && echo [0-9]*)" ;;
	GROUP) _vartap_offer -g ;;
	USER) _vartap_offer -u ;;
	esac
}

_vartap_offer_for_command() {
	local previous=${words[at - 1]} i
	for ((i = 2; i < at; i++)); do
		[[ ${words[i]} == -- ]] || continue
		if ((i == at - 1)); then _vartap_offer -c; else _vartap_offer_files; fi
		return
	done
	if [[ $previous == -* && ${options[$previous]} ]]; then
		_vartap_offer_argument "${options[$previous]}"
	elif [[ $word == --*=* ]]; then
		previous=${word%%=*} word=${word#*=}
		_vartap_offer_argument "${options[$previous]}"
	elif [[ $word == -* ]]; then
		_vartap_offer -W "${!options[*]}"
	else
		case ${words[1]} in
		help) _vartap_offer -W "$commands $topics" ;;
		trace | latency | probe) _vartap_offer_functions ;;
		record | stat) _vartap_offer -c ;;
		esac
	fi
}

_vartap() {
	local program=${1/#\~\//$HOME/} commands='' topics='' word at
	local -a words=()
	local -A options=()
	COMPREPLY=()
	_vartap_join_words
	word=${words[at]#[\'\"]}
	_vartap_tables "${words[1]}"
	if ((at == 1)); then
		_vartap_offer -W "$commands --help --version"
	else
		_vartap_offer_for_command
	fi
	# bash replaces only what follows the last colon, unless the word is quoted.
	if [[ $word == *:* && ${words[at]} != [\'\"]* && $COMP_WORDBREAKS == *:* ]]; then
		COMPREPLY=("${COMPREPLY[@]#"${word%:*}:"}")
	fi
}

complete -F _vartap vartap
