#!/bin/sh
# Programs in other roots and namespaces, files that change under them, and which file is picked.
# shellcheck disable=SC2016 # specs hold $ words, and inner shells expand their own
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/trace.sh
. "$ROOT/tests/lib/trace.sh"

PROGRAM=root/app/tenant
LIBRARY=root/app/librent.so
MOVE_IN='move_in lease->flat'
RENEW='renew extra lease->months'
MOVED_IN='move_in: lease->flat="3b"'
RENEWED='renew: extra=6 lease->months=12'

# library OUTPUT [FLAG...]
library() {
	output=$1
	shift
	mkdir -p "$(dirname "$output")"
	fixture "$output" hosts/tenant.c gcc -g -O2 -shared -fPIC -DLIBRARY \
		-Wl,-soname,librent.so "$@"
}

# image [FLAG...]: ./root, with the program, its library, and copies of what they need.
image() {
	need_root
	need objcopy unshare pivot_root chroot ldd
	library $LIBRARY "$@"
	fixture $PROGRAM hosts/tenant.c gcc -g -O2 "$@" -Lroot/app -lrent -Wl,-rpath,'/app:$ORIGIN'
	for file in $(ldd $PROGRAM | grep -o '/[^ ]*' | grep -v librent); do
		mkdir -p "root${file%/*}"
		cp "$file" "root$file"
	done
}

# split_off FILE DEBUG_FILE
split_off() {
	mkdir -p "$(dirname "$2")"
	objcopy --only-keep-debug "$1" "$2"
	objcopy --strip-all --add-gnu-debuglink="$2" "$1"
}

# by_build_id FILE: the path of its debug file.
by_build_id() {
	readelf -n "$1" | sed -n 's|.*Build ID: \(..\)\(.*\)|/usr/lib/debug/.build-id/\1/\2.debug|p'
}

# enter chroot|pivot|overlay [ARGUMENT]: sets $target, once the program waits in its root.
enter() {
	how=$1
	shift
	pivot='cd root && pivot_root . old && exec /app/tenant "$@"'
	mkdir -p root/old upper overlay.work
	case $how in
	chroot) spawn chroot root /app/tenant "$@" ;;
	pivot) spawn unshare -m sh -c "mount --bind root root && $pivot" sh "$@" ;;
	overlay)
		layers=lowerdir=root,upperdir=upper,workdir=overlay.work
		unshare -m mount -t overlay -o $layers none root || skip "needs overlayfs"
		spawn unshare -m sh -c "mount -t overlay -o $layers none root && $pivot" sh "$@"
		;;
	esac
	target=$spawned
	wait_until test -f "/proc/$target/root/waiting"
}

# finish_with HIT...: lets the program run to its end.
finish_with() {
	touch "/proc/$target/cwd/go"
	wait "$tracer"
	same "$(hits out)" "$(printf '%s\n' "$@")"
}

traces_both() {
	start_trace -p "$target" "$MOVE_IN" "$RENEW"
	finish_with "$MOVED_IN" "$RENEWED"
}

# A vartap that has a /usr/lib/debug of its own: ./host/usr/lib/debug.
use_private_debug_folder() {
	need /usr/lib/debug
	printf '#!/bin/sh\nexec unshare -m sh -c '\''%s'\'' "%s" "$@"\n' \
		'mount --bind host/usr/lib/debug /usr/lib/debug && exec "$0" "$@"' "$VARTAP" >wrapper
	chmod +x wrapper
	VARTAP=./wrapper
}

debug_files_inside() {
	image
	split_off $PROGRAM root/usr/lib/debug/app/tenant.debug
	split_off $LIBRARY root/store/rent
	link=root$(by_build_id $LIBRARY)
	mkdir -p "${link%/*}"
	ln -s /store/rent "$link"
	enter "$1"
	traces_both
	has err 'the target has exited'
}

debug_files_on_the_host() {
	image
	split_off $PROGRAM host/usr/lib/debug/app/tenant.debug
	split_off $LIBRARY "host$(by_build_id $LIBRARY)"
	enter "$1"
	use_private_debug_folder
	traces_both
}

# named HOW NAME: -x NAME, where PID stands for the process.
named() {
	image
	split_off $LIBRARY root/usr/lib/debug/app/librent.so.debug
	ln -s /app/librent.so root/alias
	enter "$1"
	start_trace -p "$target" -x "$(echo "$2" | sed "s/PID/$target/")" "$RENEW"
	finish_with "$RENEWED"
	lacks err Warning
}

# With no -p, the probe is on the file.
named_without_a_target() {
	image
	split_off $LIBRARY root/usr/lib/debug/app/librent.so.debug
	enter pivot
	case $1 in
	--target-ns) set -- --target-ns "$target" -x /app/librent.so ;;
	*) set -- -x "/proc/$target/root/app/librent.so" ;;
	esac
	run 0 vartap probe "$@" -V renew
	has out extra
	start_trace --max-hits 1 "$@" "$RENEW"
	finish_with "$RENEWED"
}

host_file_is_not_taken_quietly() {
	image
	library other/libother.so -Wl,-soname,libother.so
	enter pivot
	run 1 env LD_LIBRARY_PATH=other "$VARTAP" trace -p "$target" --duration 1ms -x libother renew
	has err "no file named 'libother'"
	run 1 vartap trace -p "$target" -x /app/absent.so renew
	has err "not under /proc/$target/root either"
	run 1 vartap probe --target-ns 4999999 -x other/libother.so -F
	has err 'there is no process'
	cp "$VARTAP" vartap
	run 1 setpriv --reuid 65534 ./vartap probe --target-ns "$target" -x other/libother.so -F
	has err 'cannot see the mount namespace'
	start_trace -p "$target" -x "$PWD/other/libother.so" renew
	has err 'is a file of the host'
}

# upgraded HOW deleted|replaced [OPTION...]
upgraded() {
	image
	library new -DFEE=1
	ln -s librent.so root/app/alias.so
	enter "$1"
	rm "/proc/$target/root/app/librent.so"
	[ "$2" = deleted ] || cp new "/proc/$target/root/app/librent.so"
	shift 2
	start_trace -p "$target" "$@" "$RENEW" 'renew%return $retval'
	finish_with "$RENEWED" 'renew__return: $retval=18'
}

plugin_in_a_container() {
	image
	library root/plugins/late.so -DFEE=2 -Wl,-soname,late.so
	enter "$1" /plugins/late.so
	start_trace -p "$target" -x /plugins/late.so 'renew%return $retval'
	finish_with 'renew__return: $retval=20'
}

plugin_of_a_command() {
	image
	library late.so -DFEE=2 -Wl,-soname,late.so
	touch go
	run 0 vartap trace -x ./late.so 'renew%return $retval' -- $PROGRAM ./late.so
	same "$(hits out)" 'renew__return: $retval=20'
}

ids_of_a_process_in_a_pid_namespace() {
	image
	start_gated unshare -pf --kill-child $PROGRAM
	target=$(tr -d ' ' <"/proc/$target/task/$target/children")
	matches "/proc/$target/status" '^NSpid:.*[[:space:]]1$'
	traces_both
	has out " $target/$target "
}

# The program is the namespace's second process.
ids_when_vartap_is_in_a_pid_namespace() {
	image
	spawn unshare -pf --kill-child --mount-proc sh -c '"$1" &
		until [ -f waiting ]; do sleep 0.02; done
		"$0" trace -p 2 "$2"' "$VARTAP" $PROGRAM "$RENEW" >out 2>err
	wait_until grep -q tracing err
	touch go
	wait "$spawned"
	same "$(hits out)" "$RENEWED"
	has out ' tenant 2/2 '
}

# The file outside is the right one, so only confinement keeps it from being used.
stays_inside() {
	run 1 vartap probe --target-ns "$target" -x /app/librent.so -D "$RENEW"
	lacks out extra
	has err "$1"
}

finds_it_inside() {
	run 0 vartap probe --target-ns "$target" -x /app/librent.so -D "$RENEW"
	has out extra
}

# link_stays_inside HOW debuglink|build-id absolute|relative
link_stays_inside() {
	image
	split_off $LIBRARY outside/rent.debug
	link=root/app/rent.debug
	[ "$2" = debuglink ] || link=root$(by_build_id $LIBRARY)
	up=
	[ "$3" = absolute ] || up=../../../../../../../../../../../..
	mkdir -p "${link%/*}" "root$PWD"
	ln -s "$up$PWD/outside/rent.debug" "$link"
	test -f "$link"
	enter "$1"
	stays_inside 'no debug info'
	cp -r outside "root$PWD"
	finds_it_inside
}

# dwz_name_stays_inside HOW PREFIX
dwz_name_stays_inside() {
	need dwz
	image
	mkdir -p outside "root$PWD"
	cp $LIBRARY twin
	dwz -m outside/common -M "$2$PWD/outside/common" $LIBRARY twin
	enter "$1"
	stays_inside outside/common
	cp -r outside "root$PWD"
	finds_it_inside
}

# dwo_name_stays_inside HOW dots|link
dwo_name_stays_inside() {
	image
	mkdir -p outside "root$PWD"
	folder=/app
	[ "$2" = link ] || folder=../../../../../../../../../../../..$PWD/outside
	(cd outside && gcc -g -gsplit-dwarf -O2 -fPIC -DLIBRARY -fdebug-prefix-map="$PWD=$folder" \
		-c -o rent.o "$ROOT/fixtures/hosts/tenant.c")
	gcc -shared -o $LIBRARY outside/rent.o
	[ "$2" = dots ] || ln -s "$PWD/outside/rent.dwo" root/app/rent.dwo
	enter "$1"
	stays_inside 'librent.so'
	cp -r outside "root$PWD"
	finds_it_inside
}

mini_debug_info() {
	need xz
	image
	objcopy --only-keep-debug $PROGRAM mini
	objcopy --strip-all --keep-symbol=move_in mini
	xz mini
	objcopy --strip-all $PROGRAM
	touch go
	run 1 vartap trace -x $PROGRAM move_in -- $PROGRAM
	objcopy --add-section .gnu_debugdata=mini.xz $PROGRAM
	enter pivot
	start_trace -p "$target" 'move_in months=+8($arg1):s32'
	finish_with 'move_in: months=12'
}

plan_from_the_host() {
	image
	run 0 vartap probe -x $LIBRARY --export rent.plan "$RENEW"
	objcopy --strip-all $LIBRARY
	enter "$1"
	start_trace -p "$target" --plan rent.plan
	finish_with "$RENEWED"
}

# vartap reads the second plan only once the debug file that it has mapped is empty.
file_shrinks() {
	image
	split_off $LIBRARY root/app/rent.debug
	run 0 vartap probe -x $LIBRARY --export rent.plan "$RENEW"
	mkfifo pipe
	touch go
	spawn "$VARTAP" trace -x $LIBRARY renew --plan pipe 'renew%return' -- $PROGRAM >out 2>err
	wait_until grep -q rent.debug "/proc/$spawned/maps"
	: >root/app/rent.debug
	cat rent.plan >pipe
	status=0
	wait "$spawned" || status=$?
	same $status 1
	has err 'a file shrank'
	has_no_probes "$spawned"
}

# planted fifo|device|holes|loop: in place of the debug file.
planted() {
	image -Wl,--build-id=none
	split_off $LIBRARY root/app/rent.debug
	[ "$1" = holes ] || rm root/app/rent.debug
	case $1 in
	fifo) mkfifo root/app/rent.debug ;;
	device) mknod root/app/rent.debug c 1 5 ;;
	holes) truncate -s 1T root/app/rent.debug ;;
	loop) ln -s /app/rent.debug root/app/rent.debug ;;
	esac
	enter pivot
	run 1 timeout 60 "$VARTAP" trace -p "$target" "$RENEW"
	has err 'no debug info'
	has err "$2"
}

# Neither name may start a line of its own in tracefs, or reach the terminal raw.
names_with_control_characters() {
	image
	line=$(printf '\np:planted_%s\033[2J' $$)
	objcopy --redefine-sym "move_in=move_in$line" --strip-debug $PROGRAM
	mv $LIBRARY "root/app/rent$line"
	ln -s "rent$line" $LIBRARY
	enter pivot
	start_trace -p "$target" 'move_in*' "$RENEW"
	same "$(grep -c "^p:planted_$$" "$TRACEFS/uprobe_events")" 0
	touch root/go
	wait "$tracer"
	has err '2 hits'
	has out "$RENEWED"
	lacks out "$(printf '\033')"
	lacks err "$(printf '\033')"
}

lasting_probe() {
	image
	split_off $LIBRARY root/usr/lib/debug/app/librent.so.debug
	enter "$1"
	on_exit "vartap probe -d 'tenant_$$:*'"
	run 0 vartap probe --target-ns "$target" -x /app/librent.so "tenant_$$:renew=$RENEW"
	start_trace -p "$target" -e "tenant_$$:renew"
	finish_with "$RENEWED"
}

stack() {
	image
	split_off $PROGRAM root/usr/lib/debug/app/tenant.debug
	enter "$1"
	start_trace -p "$target" -g renew
	# The stack is read only when the container has gone.
	freeze "$tracer"
	touch "/proc/$target/cwd/go"
	wait "$target"
	thaw "$tracer"
	wait "$tracer"
	matches out 'main.*tenant.c'
	lacks err warning
}

# build_for_the_processor SUBFOLDER [OPTION...]
build_for_the_processor() {
	image
	library "root/app/$1/librent.so" -DFEE=3
	ldd $PROGRAM | grep -q "$1" || skip "needs a loader that looks in $1"
	touch go
	run 0 vartap trace -x $LIBRARY renew -- $PROGRAM
	has err "$1/librent.so may be loaded in place of"
	shift
	run 0 vartap trace "$@" 'renew%return $retval' -- $PROGRAM
	same "$(hits out)" 'renew__return: $retval=21'
}

library_is_named_when_picked() {
	image
	touch go
	run 0 vartap trace 'ren[e]w' "$MOVE_IN" -- $PROGRAM
	same "$(grep 'in the library' err)" "vartap: found ren[e]w in the library $PWD/$LIBRARY"
}

for how in chroot pivot overlay; do
	check debug_files_inside $how
	check upgraded $how replaced
	check plugin_in_a_container $how
done
for how in chroot pivot; do
	check debug_files_on_the_host $how
	check named $how /alias
	check link_stays_inside $how debuglink absolute
	check link_stays_inside $how build-id relative
	check dwz_name_stays_inside $how ''
	check dwo_name_stays_inside $how link
done
check dwz_name_stays_inside pivot ../../../../../../../../../../../..
check dwo_name_stays_inside pivot dots
check named pivot librent
check named pivot /proc/PID/root/alias
check named_without_a_target --target-ns
check named_without_a_target /proc
check host_file_is_not_taken_quietly
check upgraded pivot deleted -x /app/librent.so
check upgraded pivot replaced -x /app/alias.so
check plugin_of_a_command
check ids_of_a_process_in_a_pid_namespace
check ids_when_vartap_is_in_a_pid_namespace
check mini_debug_info
check plan_from_the_host overlay
check file_shrinks
check planted fifo 'not a regular file'
check planted device 'not a regular file'
check planted holes 'nearly all holes'
check planted loop rent.debug
check names_with_control_characters
check lasting_probe overlay
check lasting_probe chroot
check stack pivot
check stack chroot
check stack overlay
check build_for_the_processor glibc-hwcaps/x86-64-v2
check build_for_the_processor tls/x86_64 -x librent
check library_is_named_when_picked
