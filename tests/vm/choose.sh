# shellcheck shell=sh
# In a machine this follows lib.sh, whose `check` is renamed, and keeps to the patterns in $CHOSEN.

is_chosen() {
	case " $CHOSEN" in *' '[!-]*) wanted=false ;; *) wanted=true ;; esac
	set -f
	for pattern in $CHOSEN; do
		# shellcheck disable=SC2254 # they are patterns
		case $1 in
		${pattern#-}) case $pattern in -*) wanted=false ;; *) wanted=true ;; esac ;;
		esac
	done
	set +f
	$wanted
}

check() {
	! is_chosen "$*" || check_chosen "$@"
}
