# shellcheck shell=sh
# For the suites that trace Debian's servers.

# unpack_packages FOLDER PACKAGE...: unpacks them into FOLDER, once. Installing a server's package
# would add a user, and start the server.
unpack_packages() {
	unpack_folder=$1
	shift
	[ ! -d "$unpack_folder" ] || return 0
	need apt-get dpkg-deb
	apt-get download -qq "$@" || { apt-get update -qq && apt-get download -qq "$@"; } ||
		skip "needs Debian's $*"
	for package in ./*.deb; do
		dpkg-deb -x "$package" tree
	done
	rm -rf ./*.deb tree/usr/lib/postgresql/*/lib/bitcode tree/usr/share/locale
	mkdir -p "$(dirname "$unpack_folder")"
	mv tree "$unpack_folder.$$"
	mv -T "$unpack_folder.$$" "$unpack_folder"
}
