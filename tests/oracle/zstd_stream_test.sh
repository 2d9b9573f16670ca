#!/bin/sh
# The streaming zstd decoder against the zstd program.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

DECODE=$TOOLS/zstd_stream

# Text, a run of one byte, and bytes that do not compress: each kind of block.
prepare() {
	need zstd
	cat "$ROOT"/src/base/*.c "$ROOT"/src/dwarf/*.c >text
	{ cat text && head -c 400000 /dev/zero && zstd <text && cat text text; } >plain
}

# decodes PIECE OPTION...: two frames, of which only the second states its size.
decodes() {
	piece=$1
	shift
	prepare
	{ zstd --no-check "$@" <plain && zstd --no-check -c "$@" text; } >packed
	"$DECODE" packed "$piece" >got
	cat plain text | cmp - got
}
check decodes 1 -1
check decodes 65000 -9
check decodes 999 --zstd=wlog=10
check decodes 999 --zstd=wlog=19

refuses() {
	prepare
	zstd "$@" <plain >packed
	run 3 "$DECODE" packed 4096
}
check refuses --check
check refuses --no-check --long=28

a_cut_stream_gives_its_whole_blocks() {
	prepare
	zstd --no-check <plain | head -c -20 >packed
	run 4 "$DECODE" packed 4096
	[ -s out ]
	head -c "$(wc -c <out)" plain | cmp - out
}
check a_cut_stream_gives_its_whole_blocks

damage_stays_within_the_buffers() {
	prepare
	zstd --no-check --zstd=wlog=12 <plain >packed
	for place in $(seq 4 12) $(seq 13 1531 45000); do
		cp packed damaged
		printf '\267' | dd of=damaged bs=1 seek="$place" conv=notrunc status=none
		status=0
		"$DECODE" damaged 4096 >/dev/null || status=$?
		case $status in
		0 | 3 | 4) ;;
		*) fail "status $status for damage at $place" ;;
		esac
	done
}
check damage_stays_within_the_buffers
