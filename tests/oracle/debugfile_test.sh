#!/bin/sh
# Debug files as objcopy, dwz and the compilers make them, and files that must be refused.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

DUMP=$TOOLS/elf_dump

# stripped NAME [FLAG...]: makes NAME.full, NAME.debug and the stripped NAME.
stripped() {
	name=$1
	shift
	fixture "$name.full" elf/sample.c gcc -g -O2 "$@"
	objcopy --only-keep-debug --compress-debug-sections "$name.full" "$name.debug"
	objcopy -S "$name.full" "$name"
}

id_path() {
	readelf -n "$1" | sed -n 's|.*Build ID: \(..\)\(.*\)|usr/lib/debug/.build-id/\1/\2.debug|p'
}

# put FILE PLACE
put() {
	mkdir -p "$(dirname "$2")"
	mv "$1" "$2"
}

# finds PATH COMMAND...
finds() {
	wanted=$1
	shift
	run 0 env "$@"
	same "$(cat out)" "$wanted"
}

in_the_binary() {
	stripped app
	finds app.full "$DUMP" debug app.full
}

installed_by_build_id() {
	libc=/lib/x86_64-linux-gnu/libc.so.6
	need "/$(id_path $libc)"
	finds "/$(id_path $libc)" "$DUMP" debug $libc
}

# under_a_root PLACE [FLAG]
under_a_root() {
	stripped app "${2:--Wl,--build-id}"
	objcopy --add-gnu-debuglink=app.debug app
	place=$1
	[ "$place" != build-id ] || place=$(id_path app)
	put app jail/usr/bin/app
	put app.debug "jail/$place"
	finds "jail/$place" ROOT=jail "$DUMP" debug /usr/bin/app
}

under_symfs() {
	stripped app
	for place in "$(id_path app)" "usr/lib/debug$PWD/app.debug" "${PWD#/}/app" app.debug; do
		put app.debug "symfs/$place"
		run 0 env SYMFS=symfs "$DUMP" debug "$PWD/app"
		cmp "$(cat out)" "symfs/$place"
		mv "symfs/$place" app.debug
	done
}

a_link_stays_in_the_root() {
	stripped app
	place=$(id_path app)
	put app jail/app
	ln -s "$PWD/app.debug" link
	put link "jail/$place"
	run 3 env ROOT=jail "$DUMP" debug /app
	put app.debug "jail$PWD/app.debug"
	finds "jail/$place" ROOT=jail "$DUMP" debug /app
}

absence_is_explained() {
	stripped app
	run 3 "$DUMP" debug "$PWD/app"
	has err "app has no debug info"
	has err "/$(id_path app)"
	has err --debug-file
}

# another_build_is_refused FLAG REASON
another_build_is_refused() {
	stripped app "$1"
	stripped other "$1" -DSTEP=5
	objcopy --add-gnu-debuglink=app.debug app
	mv app.debug right.debug
	mv other.debug app.debug
	run 3 "$DUMP" debug ./app
	matches err "app.debug belongs to another build: its $2"
	run 3 env DEBUG_FILE=app.debug "$DUMP" headers ./app
	matches err "app.debug belongs to another build: its $2"
	run 3 env DEBUG_FILE=other.full "$DUMP" headers ./app
	finds app.full DEBUG_FILE=app.full "$DUMP" debug ./app
	put right.debug .debug/app.debug
	finds ./.debug/app.debug "$DUMP" debug ./app
}

a_named_file_is_judged_by_its_layout() {
	stripped app -Wl,--build-id=none
	stripped other -Wl,--build-id=none -O0
	finds app.debug DEBUG_FILE=app.debug "$DUMP" debug app
	run 3 env DEBUG_FILE=other.debug "$DUMP" debug app
	has err "its sections differ"
	run 3 env SYMFS=. "$DUMP" debug "$PWD/app"
	has err "may belong to another build"
}

symbols_alone_are_used() {
	stripped app
	run 0 "$DUMP" symbols ./app
	lacks out twice_plainly
	objcopy -R '.debug_*' app.debug
	objcopy --add-gnu-debuglink=app.debug app
	run 0 "$DUMP" symbols ./app
	has out twice_plainly
	run 3 "$DUMP" debug ./app
	has err "app.debug has only symbols"
}

mini_debug_info() {
	need xz
	stripped app
	objcopy -S --keep-symbol=twice_plainly app.debug mini
	xz mini
	objcopy --add-section .gnu_debugdata=mini.xz app
	run 0 "$DUMP" symbols ./app
	matches out "^twice_plainly.*$(nm app.full | sed -n 's/^0*\(.*\) t twice_plainly/\1/p')"
	has out stdout
}

# alternate_file [DWZ_FLAG]
alternate_file() {
	need dwz
	for step in 5 9; do
		fixture "a$step" elf/sample.c gcc -g -DSTEP=$step "-O$((step / 9))"
		cp "a$step" "b$step"
		dwz "$@" -m "common$step" -M ../.dwz/common "a$step" "b$step"
	done
	put a5 real/bin/app
	ln -s real/bin/app app
	run 3 "$DUMP" alternate ./app
	has err "../.dwz/common, which is missing"
	put common9 real/.dwz/common
	run 3 "$DUMP" alternate ./app
	has err "belongs to another build"
	put common5 real/.dwz/common
	run 0 "$DUMP" alternate ./app
	cmp "$(cat out)" real/.dwz/common
}

split_files() {
	need llvm-dwp
	gcc -g -gdwarf-4 -gsplit-dwarf -c -o unit.o "$ROOT/fixtures/elf/sample.c"
	gcc -o app unit.o
	finds ./unit.dwo "$DUMP" split ./app objects/unit.dwo
	run 3 "$DUMP" split ./app absent.dwo
	llvm-dwp -o app.dwp unit.dwo
	finds ./app.dwp "$DUMP" split ./app unit.dwo
}

# refused FILE TEXT
refused() {
	run 3 "$DUMP" headers "$1"
	has err "$2"
	matches err '^remedy: .'
}

# patched OFFSET OCTAL: ./bad is ./app with one byte changed.
patched() {
	cp app bad
	printf '%b' "\\0$2" | dd of=bad bs=1 seek="$1" conv=notrunc
}

bad_files_are_told_apart() {
	stripped app
	refused absent "No such file"
	refused . "is a folder"
	mkfifo fifo
	refused fifo "not a regular file"
	: >bad
	refused bad "it is empty"
	echo '#!/bin/sh' >bad
	refused bad "it is a script"
	for size in 20 100 5000; do
		head -c $size app >bad
		refused bad "cut short"
	done
	patched 4 1 && refused bad 32-bit
	patched 5 2 && refused bad big-endian
	patched 16 4 && refused bad "core dump"
	patched 18 363 && refused bad "another processor"
}

claimed_sizes_are_bounded() {
	stripped app
	mv app.debug app
	header=$("$DUMP" headers app | awk '$2 == ".debug_info" { print $4 }')
	for case in '12 limit of 4 GB' '11 implausible size' '10 data is damaged'; do
		patched $((0x$header + ${case%% *})) 177
		run 3 "$DUMP" section bad .debug_info
		has err "${case#* }"
	done
}

# A large compressed .debug_info is kept in memory only where a question leads.
a_sweep_gives_the_same_answers() {
	libc=/usr/lib/$(uname -m)-linux-gnu/libc.so.6
	packed=/$(id_path "$libc")
	need "$packed"
	objcopy --decompress-debug-sections "$packed" plain
	address=0x$(nm plain | awk '$3 == "__libc_malloc" { print $1 }')
	for spec in 'tcache_get tc_idx' 'malloc bytes main_arena.top' 'read fd' \
		'fclose fp->_lock->cnt' 'getenv.c:47 name' "$address bytes"; do
		for debug in "$packed" plain; do
			vartap probe -x "$libc" --debug-file "$debug" -D "$spec" -D 'checked_request2size req' \
				-D 'getenv.c:41 name' >"${debug##*.}.txt"
		done
		has plain.txt checked_request2size_1
		cmp debug.txt plain.txt
	done
	cp "$packed" bad
	info=$("$DUMP" headers bad | awk '$2 == ".debug_info" { print $4 }')
	printf damage | dd of=bad bs=1 seek=$((0x$info + 2000000)) conv=notrunc
	run 1 vartap probe -x "$libc" --debug-file bad -D tcache_get
	has err "compressed data is damaged"
	run 1 vartap probe -x "$libc" --debug-file bad -V malloc
	has err "compressed data is damaged"
	run 0 vartap probe -x "$libc" --debug-file bad -D malloc
	has err "Warning: inlined copies of malloc may be missed"
}

# Line tables and lists lie at the start of sections that are made large, and damaged at their end.
large_sections_are_unpacked_only_as_far_as_needed() {
	version=$1
	shift
	fixture plain elf/long_lists.c gcc -O2 -gdwarf-"$version"
	cp plain padded
	for section in info "$@"; do
		objcopy --dump-section ".debug_$section=part" plain unused
		[ "$section" = info ] || seq 300000 >>part
		truncate -s +5M part
		objcopy --update-section ".debug_$section=part" padded
	done
	objcopy --compress-debug-sections padded packed
	for section in "$@"; do
		start=$("$DUMP" headers packed | awk -v name=".debug_$section" '$2 == name { print $4 }')
		printf damage | dd of=packed bs=1 seek=$((0x$start + 600000)) conv=notrunc
		run 3 "$DUMP" section packed ".debug_$section"
	done
	for debug in plain packed; do
		vartap probe -x plain --debug-file $debug -D 'walk:3 value' \
			-D 'finish total' >$debug.txt 2>&1
	done
	has plain.txt value=%
	has plain.txt total=%
	diff plain.txt packed.txt

	# Lists that cannot be unpacked are no sign that a value was optimized out.
	start=$("$DUMP" headers packed | awk '$2 ~ /^.debug_loc/ { print $4 }')
	printf damage | dd of=packed bs=1 seek=$((0x$start + 30)) conv=notrunc
	run 1 vartap probe -x plain --debug-file packed -D 'walk:3 value'
	matches err 'cannot read section .debug_loc.*damaged'
}

check a_sweep_gives_the_same_answers
check large_sections_are_unpacked_only_as_far_as_needed 5 line loclists rnglists
check large_sections_are_unpacked_only_as_far_as_needed 4 line loc ranges
check in_the_binary
check installed_by_build_id
for where in build-id usr/bin/app.debug usr/bin/.debug/app.debug usr/lib/debug/usr/bin/app.debug \
	usr/lib/debug/usr/bin/app usr/lib/debug/bin/app.debug; do
	check under_a_root $where
done
check under_a_root usr/bin/app.debug -Wl,--build-id=none
check under_symfs
check a_link_stays_in_the_root
check absence_is_explained
check another_build_is_refused -Wl,--build-id build-id
check another_build_is_refused -Wl,--build-id=none CRC
check a_named_file_is_judged_by_its_layout
check symbols_alone_are_used
check mini_debug_info
check alternate_file
check alternate_file --dwarf-5
check split_files
check bad_files_are_told_apart
check claimed_sizes_are_bounded
