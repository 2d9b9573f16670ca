#!/bin/sh
# make install and make dist, and that what they ship works away from the checkout.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

make_here() {
	need make
	MAKEFLAGS='' make -s -C "$ROOT" "$@"
}

dist_into() {
	make_here dist DIST="$PWD/$1" DIST_WORK="$PWD/$1.work" >/dev/null
}

traces_with() {
	need_root
	fixture probed hosts/probed.c gcc -g -O2 -fno-omit-frame-pointer
	run 0 env -i "$1" trace 'step number tally->name' -- ./probed 3
	same "$(grep -c 'step: number=[012] tally->name="steps"$' out)" 3
}

install_and_uninstall_follow_prefix_and_destdir() {
	make_here install DESTDIR="$PWD/a stage" PREFIX=/opt
	same "$(cd 'a stage' && find . -type f | sort)" './opt/bin/vartap
./opt/share/bash-completion/completions/vartap
./opt/share/man/man1/vartap.1'
	same "$('a stage/opt/bin/vartap' --version)" "$(vartap --version)"
	has 'a stage/opt/share/man/man1/vartap.1' '.TH VARTAP 1'
	make_here uninstall DESTDIR="$PWD/a stage" PREFIX=/opt
	same "$(find 'a stage' -type f)" ''
}

dist_is_reproducible() {
	dist_into first
	sleep 1
	umask 077
	export TZ=Asia/Tokyo
	dist_into second
	cmp first/SHA256SUMS second/SHA256SUMS
	(cd first && sha256sum -c SHA256SUMS)
	tar -xzf first/*.tar.gz
	lacks vartap-*/bin/vartap "$ROOT/src"
}

the_packaged_binaries_trace() {
	need dpkg-deb readelf
	dist_into dist
	same "vartap $(dpkg-deb -f dist/*.deb Version)" "$(vartap --version)"
	dpkg-deb -x dist/*.deb root
	tar -xzf dist/*.tar.gz
	cmp root/usr/bin/vartap vartap-*/bin/vartap
	readelf -lSW root/usr/bin/vartap >headers
	lacks headers INTERP
	lacks headers .symtab
	traces_with root/usr/bin/vartap
	run 0 root/usr/bin/vartap doctor
}

# With few tools in reach, no hidden file, and unoptimised to be quick.
a_fresh_clone_builds_and_traces() {
	need git make "$ROOT/.git"
	git -c safe.directory='*' clone -q "$ROOT" clone
	rm -r clone/.ci
	mkdir tools
	for tool in make cc as ld sh basename find mkdir od rm sed uname; do
		ln -s "$(command -v $tool)" tools
	done
	jobs=$(nproc)
	run 0 env -i PATH="$PWD/tools" make -s -C clone -j"$jobs" CFLAGS=-O0
	lacks err 'not found'
	lacks err 'No such file'
	same "$(git -C clone ls-files --others --exclude-standard)" ''
	mv clone/build/vartap .
	rm -rf clone
	traces_with ./vartap
}

check install_and_uninstall_follow_prefix_and_destdir
check dist_is_reproducible
check the_packaged_binaries_trace
check a_fresh_clone_builds_and_traces
