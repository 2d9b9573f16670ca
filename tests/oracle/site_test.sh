#!/bin/sh
# The site finder against gdb and perf, and against assembly whose answers are known.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

sites() {
	"$TOOLS/site_dump" "$@"
}

addresses() {
	sed -n 's/^\([0-9a-f][0-9a-f]*\) .*/\1/p' | sort
}

# Without the addresses, which depend on the linker.
places() {
	sed -n 's/^  \([a-z-]*\) [0-9a-f]* /\1 /p' out | tr '\n' ,
}

# gdb moves a function's first line past the prologue, so these all lie further in.
lines_are_among_gdbs() {
	need gdb
	fixture clones places/clones.c "$@" -g
	for text in 'note(parcel' '18 rounds' 'seal %d' 'grams += 50' 'note(1)' 'ledger = grams'; do
		line=clones.c:$(line_of places/clones.c "$text")
		sites clones "$line" | addresses >ours
		gdb -nx -batch -ex "break $line" -ex 'info breakpoints' clones |
			sed -n 's/^[0-9.]* .* 0x0*\([0-9a-f]*\) in .*/\1/p' | sort >theirs
		[ -s theirs ] || fail "gdb has no address for $line"
		same "$(comm -13 ours theirs)" ''
	done
}

entries_are_perfs() {
	need perf
	fixture clones places/clones.c gcc -O2 -g
	for spec in declare customs+0 declare:4; do
		same "$(sites clones $spec | addresses)" \
			"$(perf probe -x ./clones -D $spec | sed 's/.*:0x\([0-9a-f]*\).*/\1/' | sort)"
	done
}

errors_name_what_is_near() {
	fixture clones places/clones.c gcc -O2 -g
	blank=$(($(line_of places/clones.c '(void)argv') - 1))
	run 1 sites clones "clones.c:$blank" inpsect clone.c:3 'declare@other.c' 'declare+4096' 0x0
	has out "clones.c:$((blank - 1)) and clones.c:$((blank + 1))"
	has out 'did you mean inspect?'
	has out 'did you mean clones.c?'
	has out 'it has declare@clones.c'
	has out 'lies past the end of declare'
	has out 'neither an address nor a file offset'
}

stripped_file_keeps_cold_parts() {
	fixture clones places/clones.c gcc -O2 -rdynamic
	strip -o stripped clones
	sites clones 'inspect%return' 'declare%return' | awk '/^  /{print $1, $2}' >named
	sites stripped 'inspect%return' 'declare%return' | awk '/^  /{print $1, $2}' >bare
	has named callee-return
	same "$(cat bare)" "$(cat named)"
}

x86_64_refusals() {
	[ "$(uname -m)" = x86_64 ] || skip 'needs x86-64'
	fixture odd places/x86_64.S gcc
	while read -r spec reason; do
		run 1 sites odd "$spec"
		has out "$reason"
	done <<-EOF
		thousand+1 not the start of an instruction
		locked+0 lock prefix
		with_table+7 are data
		restartable+1 restartable sequence
		from_signal signal handler
	EOF
	run 0 sites odd locked restartable+3
}

x86_64_exits() {
	[ "$(uname -m)" = x86_64 ] || skip 'needs x86-64'
	fixture odd places/x86_64.S gcc
	run 0 sites odd 'falls%return'
	same "$(places)" 'tail falls,callee fallen_into,callee-return fallen_into+2,'
	run 0 sites odd 'branches_out%return'
	same "$(places)" \
		'callee thousand,callee-return thousand+5,tail branches_out+2,return branches_out+4,'
	run 0 sites odd 'switches%return'
	same "$(places)" 'return switches+19,'
	lacks out unseen
	run 0 sites odd 'through_*%return'
	has out 'unseen: it ends in a jump through a pointer'
	has out 'unseen: it ends in a jump to puts'
}

arm64_exclusive_and_tail() {
	fixture odd places/arm64.S clang --target=aarch64-linux-gnu -fuse-ld=lld -shared -nostdlib
	run 1 sites odd increment+8
	has out 'between an exclusive load and its store'
	run 0 sites odd increment+16 'increment_next%return'
	same "$(places)" 'callee increment,callee-return increment+20,tail increment_next+4,'
}

arm64_ifunc() {
	echo >stdio.h
	fixture chosen places/chosen.c clang --target=aarch64-linux-gnu -fuse-ld=lld -shared -fPIC \
		-nostdlib -I. -O2
	same "$(sites chosen convert | addresses)" "$(sites chosen 'convert_by_*' | addresses)"
	same "$(sites chosen convert | addresses | wc -l)" 2
}

check lines_are_among_gdbs gcc -O0
check lines_are_among_gdbs gcc -O2
check lines_are_among_gdbs clang -O2
check entries_are_perfs
check errors_name_what_is_near
check stripped_file_keeps_cold_parts
check x86_64_refusals
check x86_64_exits
check arm64_exclusive_and_tail
check arm64_ifunc
