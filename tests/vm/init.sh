#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a test machine: runs the staged suites, and then looks for what they broke.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin HOME=/
# shellcheck source=/dev/null
. /settings
SUITE_SECONDS=600

mkdir -p /proc /sys /dev /run /tmp /etc
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tracefs nodev /sys/kernel/tracing
insmod /overlay.ko
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: tracing:x:900: nogroup:x:65534: >/etc/group

# verdict NAME FILE: the file holds what is wrong.
verdict() {
	if [ -s "$2" ]; then
		echo "FAIL $1"
		head -n 60 "$2" | sed 's/^/    /'
	else
		echo "ok $1"
	fi
}

# Adds to each verdict the seconds since the one before, for whoever chooses the suites.
add_times() {
	read -r before _ </proc/uptime
	while IFS= read -r line; do
		case $line in
		'ok '* | 'FAIL '*)
			read -r now _ </proc/uptime
			line="$line ($((${now%.*} - ${before%.*})) s)" before=$now
			;;
		esac
		printf '%s\n' "$line"
	done
}

run_suite() {
	started=$(date +%s)
	{
		timeout $SUITE_SECONDS sh "$ROOT/tests/$1_test.sh" 2>&1 </dev/null ||
			echo "FAIL the suite ended with status $?"
	} | add_times | tee /log
	[ -s /log ] || [ -n "$ONLY" ] || echo "FAIL the suite reported nothing"
	echo "== $1: $(grep -c '^ok ' /log) ok, $(($(date +%s) - started)) s"
}

echo "== runs Linux $(uname -r), up after $(cut -d. -f1 /proc/uptime) s"
dmesg -c >/dev/null
# Opened now, because lockdown forbids that later.
exec 3</sys/kernel/tracing/uprobe_events
export CHOSEN
while read -r suite CHOSEN; do
	run_suite "$suite" 3<&-
done </suites

cat <&3 >/log
verdict no_probe_is_left /log
dmesg | grep -E -A 30 'WARNING:|BUG:|Oops|Call [Tt]race|cut here' >/log
verdict the_kernel_logged_no_warning /log
echo "== finished"
poweroff -f
