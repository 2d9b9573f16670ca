#!/bin/sh
# A folder of src/ may include only itself and the folders before it in this list. A private.h
# belongs to its folder, and no struct name is defined twice.
set -eu
cd "$(dirname "$0")/../src"

LAYERS='base arch compress demangle elf dwarf code value spec site fetch plan host perf event stack
tracefs pause live perfdata stats view cmd'

allowed='' status=0
complain() {
	echo "$1" >&2
	status=1
}

for layer in $LAYERS; do
	allowed="$allowed${allowed:+|}$layer"
	if grep -rnE '^#include "[a-z]+/' "$layer" | grep -vE "#include \"($allowed)/"; then
		complain "src/$layer includes a later layer"
	fi
	if grep -rnE '^#include "[a-z]+/private.h' "$layer" | grep -vF "\"$layer/"; then
		complain "src/$layer includes another folder's private header"
	fi
done
for folder in *; do
	echo "$folder" | grep -qxE "$allowed" || complain "src/$folder has no place among the layers"
done
twice=$(grep -rhoE '\bstruct [a-z_0-9]+ \{' . | sort | uniq -d)
[ -z "$twice" ] || complain "defined twice: $twice"
exit $status
