#!/bin/sh
# A folder of src/ may include only itself and the folders before it in this list.
set -eu
cd "$(dirname "$0")/../src"

allowed='' status=0
for layer in base arch binary dwarf probe kernel stream view cmd; do
	allowed="$allowed${allowed:+|}$layer"
	if grep -rnE '^#include "[a-z]+/' "$layer" | grep -vE "#include \"($allowed)/"; then
		echo "src/$layer includes a later layer" >&2
		status=1
	fi
done
exit $status
