#!/bin/sh
# Installs the packages of a list (packages.txt by default, - for standard input) that this machine
# lacks. Without root it only names them.
set -eu

missing=$(grep -v '^#' "${1:-$(dirname "$0")/packages.txt}" | while read -r package; do
	dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' ||
		printf '%s ' "$package"
done)
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
	echo "Debian packages are missing. As root: apt-get install $missing" >&2
	exit 0
fi
echo "Installing $missing"
apt-get update -qq
# shellcheck disable=SC2086 # one word a package
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
