#!/bin/sh
# The recipe of docs/postgresql.md, on a private copy of Debian's stripped server.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/debian.sh
. "$ROOT/tests/lib/debian.sh"

UNPACKED=$FIXTURE_CACHE/postgresql-15
BIN=usr/lib/postgresql/15/bin

as_nobody() {
	setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}

sql() {
	"$home/$BIN/psql" -X -q -A -t -h "$home/data" -U tester postgres "$@"
}

# In /var/tmp, since /tmp is often no disk.
start_server() {
	home=$(mktemp -d /var/tmp/vartap-pg.XXXXXX)
	on_exit "rm -rf $home"
	mkdir -p "$home/usr/share" "$home/data"
	cp -r "$UNPACKED/usr/lib" "$home/usr"
	cp -r "$UNPACKED/usr/share/postgresql" "$home/usr/share"
	chmod 755 "$home"
	chown 65534 "$home/data"
	as_nobody "$home/$BIN/initdb" -D "$home/data" -U tester -A trust --locale C --no-sync >initdb.log
	setpriv --reuid 65534 --regid 65534 --clear-groups "$home/$BIN/postgres" -D "$home/data" \
		-k "$home/data" -c listen_addresses= -c jit=off -c autovacuum=off 2>server.log &
	postmaster=$!
	on_exit "kill -QUIT $postmaster && wait_until test ! -e $home/data/postmaster.pid"
	wait_until sql -c 'create table orders (id int, note text)' 2>/dev/null
}

# A backend that is there before vartap; `ask_old QUERY` waits for its answer.
connect_early() {
	mkfifo queries
	exec 8<>queries
	spawn sh -c 'exec "$@" <queries >answers' sh "$home/$BIN/psql" -X -q -A -t -h "$home/data" \
		-U tester postgres
	n_asked=0
	ask_old 'select 0;'
}

ask_old() {
	n_asked=$((n_asked + 1))
	printf '%s\n\\echo answer %s\n' "$1" $n_asked >&8
	wait_until grep -qs "answer $n_asked" answers
}

# watch OLD_QUERY NEW_QUERY COMMAND ARGUMENT...: vartap's data goes to ./seen. Beside -p, a
# command only marks the start and the end of the run.
watch() {
	old=$1 new=$2 command=$3
	shift 3
	rm -f armed
	spawn "$VARTAP" "$command" -p "$postmaster" -o seen "$@" -- \
		sh -c ': >armed; while [ -e armed ]; do sleep 0.02; done'
	wait_until test -e armed
	ask_old "$old"
	sql -c "$new" >/dev/null
	rm armed
	wait "$spawned"
}

disk_io_by_query() {
	watch "insert into orders values (1, 'old');" "insert into orders values (2, 'new')" \
		stat --context "%postgresql:query__start query=\$arg1:string" \
		-e block:block_bio_queue --by query
	matches seen "[1-9].*insert into orders values \(1, 'old'\);"
	matches seen "[1-9].*insert into orders values \(2, 'new'\)"
}

query_by_symbol() {
	watch 'select 11;' 'select 12' trace 'standard_ExecutorStart debug_query_string:string'
	same "$(cut -d' ' -f4- seen)" 'standard_ExecutorStart: debug_query_string="select 11;"
standard_ExecutorStart: debug_query_string="select 12"'
}

query_by_borrowed_types() {
	printf '#include "postgres.h"\n#include "executor/execdesc.h"\nQueryDesc query;\n' >types.c
	gcc -g -c -I "$UNPACKED/usr/include/postgresql/15/server" types.c
	watch 'select 21;' 'select 22' trace --types types.o \
		"standard_ExecutorStart ((QueryDesc *)\$arg1)->sourceText"
	same "$(sed 's/.*sourceText=//' seen)" '"select 21;"
"select 22"'
}

# One server serves all three, since making it takes most of the time.
the_recipe() {
	need_root
	need setpriv gcc $TRACEFS/events/block/block_bio_queue
	unpack_packages "$UNPACKED" postgresql-15 postgresql-client-15 postgresql-server-dev-15
	start_server
	same "$(vartap list -x "$home/$BIN/postgres" --raw-dump 'sdt_postgresql:query__start')" \
		sdt_postgresql:query__start
	connect_early
	query_by_symbol
	query_by_borrowed_types
	disk_io_by_query
	same "$(sql -c 'select count(*) from orders')" 2
	lacks server.log terminated
}

check the_recipe
