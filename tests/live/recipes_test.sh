#!/bin/sh
# Runs the commands of docs/recipes.md, and checks their answers against the requests that were
# sent. Each probed program and library is a private copy.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"
# shellcheck source=tests/lib/pages.sh
. "$ROOT/tests/lib/pages.sh"
# shellcheck source=tests/lib/debian.sh
. "$ROOT/tests/lib/debian.sh"

REDIS=$FIXTURE_CACHE/redis
MULTIARCH=$(uname -m)-linux-gnu

# recipe HEADING
recipe() {
	need_root
	need gcc
	extract_steps recipes.md "$1"
	mkdir lib
	cp "/lib/$MULTIARCH/libc.so.6" "/lib/$MULTIARCH/libssl.so.3" lib
	n_steps=0
}

take_step() {
	n_steps=$((n_steps + 1))
	command=$(cat "step/0$n_steps.command")
	echo "\$ $command"
}

# answer WORKLOAD...: runs the recipe's next command on $PID for as long as the workload takes, and
# leaves all that it prints in ./out. Beside -p, a command only marks the start and the end of a run.
answer() {
	take_step
	rm -f armed
	eval "spawn \"\$VARTAP\" ${command#vartap } \
		-- sh -c ': >armed; while [ -e armed ]; do sleep 0.02; done'" >out 2>&1
	tracer=$spawned
	wait_until test -e armed
	"$@" >replies
	rm armed
	wait "$tracer" || fail "$(cat out)"
	matches out ' hits?, 0 lost$'
	# A long key has a line of its own, above its figures.
	awk '/^   / { printf "%s", $0; next } { printf "\n%s", $0 } END { print "" }' out |
		tr -s ' ' >rows
}

no_step_is_left() {
	same "$(find step -name '*.command' | wc -l)" "$n_steps"
}

# hits: the lines of a trace, without their times and threads.
hits() {
	sed -nE 's/ \([0-9.]+[num]?s\)$//; s/^[0-9]+\.[0-9]{6} [^ ]+ [0-9/]+ //p' out
}

# counts: the rows of stat, as "COUNT KEY=VALUE".
counts() {
	sed -nE 's/^ +([0-9]+) +[a-z0-9_]+:[A-Za-z_]+ +/\1 /p' out | sort
}

# start_worker COMMAND...: a program that takes commands by line, and repeats each when it is done.
start_worker() {
	mkfifo commands receipts
	exec 8<>commands 9<>receipts
	spawn sh -c 'exec "$@" <commands >receipts' sh env LD_LIBRARY_PATH="$PWD/lib" "$@"
	PID=$spawned
	send hello
}

send() {
	for line; do
		echo "$line" >&8
		same "$(timeout 30 head -n 1 <&9)" "$line"
	done
}

start_clerk() {
	fixture clerk recipes/clerk.c gcc -O2 -g -pthread
	start_worker ./clerk
}

start_python() {
	need /usr/bin/python3.11
	cp /usr/bin/python3.11 python3
	start_worker ./python3 -B "$ROOT/fixtures/recipes/worker.py"
}

redis() {
	LD_LIBRARY_PATH=$REDIS/usr/lib/$MULTIARCH "$REDIS/usr/bin/redis-cli" -s redis.sock "$@"
}

# Debian's redis-server is a link to this file, which goes by the name that it is called by.
start_redis() {
	unpack_packages "$REDIS" redis-tools libjemalloc2 liblzf1
	cp "$REDIS/usr/bin/redis-check-rdb" redis-server
	cp "$REDIS/usr/lib/$MULTIARCH"/*.so.* lib
	spawn env LD_LIBRARY_PATH="$PWD/lib" ./redis-server --port 0 --unixsocket redis.sock \
		--save '' --enable-debug-command yes >redis.log
	PID=$spawned
	wait_until redis ping 2>/dev/null
}

# redis_script COMMAND...
redis_script() {
	for line; do
		# shellcheck disable=SC2086 # a word for each argument
		redis $line
	done
}

AT_LEAST_50MS='(([5-9][0-9]|[0-9]{3})[0-9.]*ms|[0-9.]+s)'

a_slow_request() {
	recipe 'A slow request'
	start_redis
	answer redis_script 'set color blue' 'debug sleep 0.05' 'get color'
	matches out "^ +$AT_LEAST_50MS +$AT_LEAST_50MS +[^ ]+ +1 +\(pointer\) debugCommand$"
	matches out '^call +3 +0 '
	same "$(cat replies)" 'OK
OK
blue'
	answer redis debug sleep 0.05
	matches out "^ +$AT_LEAST_50MS +$AT_LEAST_50MS +[^ ]+ +1 +nanosleep$"
	no_step_is_left
}

a_leak() {
	recipe 'A leak'
	start_clerk
	answer send visit visit visit
	same "$(sed -nE 's/.* caller=([a-z_]+ [0-9]+ [0-9]+) [^ ]+ ([0-9]+ [0-9]+) .*/\1 \2/p' rows)" \
		'remember_visitor 3 300 0 0
parse_form 0 0 12 0'
	no_step_is_left
}

lock_contention() {
	recipe 'Lock contention'
	start_clerk
	answer send visit visit post visit
	matches rows "<ledger_lock> caller=post_entry 1 0 $AT_LEAST_50MS "
	matches rows '<tally_lock> caller=count_visit 3 0 '
	answer send visit post
	matches rows "<ledger_lock> caller=audit_ledger 1 0 $AT_LEAST_50MS "
	matches rows '<tally_lock> caller=count_visit 1 0 '
	no_step_is_left
}

# Python sends PING, and s_server sends what comes from its standard input.
ping_pong() {
	: >heard
	{ wait_until grep -q PING heard && echo PONG >&7; } &
	send 'ping tls.sock'
	wait $!
}

tls_plaintext() {
	recipe 'TLS plaintext'
	need /usr/bin/openssl
	cp /usr/bin/openssl .
	./openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem
	mkfifo speech
	exec 7<>speech
	spawn sh -c 'exec "$@" <speech >>heard' sh env LD_LIBRARY_PATH="$PWD/lib" \
		./openssl s_server -quiet -unix tls.sock -key key.pem -cert cert.pem
	server=$spawned
	wait_until test -S tls.sock
	start_python
	client=$PID
	PID=$server
	answer ping_pong
	same "$(hits)" 'SSL_read__return: got="PING\n"
SSL_write: sent="PONG\n"'
	PID=$client
	answer ping_pong
	same "$(hits)" 'SSL_write_ex: sent="PING\n"
SSL_read_ex__return: got="PONG\n"'
	no_step_is_left
}

the_errno_of_a_failing_call() {
	# shellcheck disable=SC2016 # Markdown
	recipe 'The `errno` of a failing call'
	start_clerk
	answer send 'load absent' 'load clerk' 'load clerk/x'
	same "$(hits)" 'open__return: errno=ENOENT on entry: path="absent"
open__return: errno=ENOTDIR on entry: path="clerk/x"'
	need $TRACEFS/events/syscalls/sys_exit_openat
	answer send 'load absent' 'load clerk' 'load clerk/x' 'load gone'
	same "$(counts)" '1 ret=-20
2 ret=-2'
	no_step_is_left
}

get() {
	for path; do
		curl --noproxy '*' -sS "http://$(cat address)/$path"
	done
}

a_go_http_server() {
	recipe 'A Go HTTP server'
	need curl
	fixture site recipes/site.go go
	spawn ./site >address
	PID=$spawned
	wait_until test -s address
	answer get cart report cart
	matches out 'req.Method="GET" req.URL.Path="/report" \('
	matches rows "Path=\"/report\" 1 0 $AT_LEAST_50MS "
	matches rows 'Path="/cart" 2 0 '
	answer get cart report absent
	same "$(hits)" 'WriteHeader: code=503 path="/report"
WriteHeader: code=404 path="/absent"'
	no_step_is_left
}

the_keys_of_redis() {
	recipe redis
	start_redis
	answer redis_script 'set color blue' 'get color' 'get size' 'get color'
	same "$(counts)" '1 key="size"
3 key="color"'
	answer redis_script 'get color' 'get size' 'set shape round'
	same "$(hits)" 'lookupKey__return: on entry: key="size"
lookupKey__return: on entry: key="shape"'
	no_step_is_left
}

pythons_exceptions_and_collector() {
	recipe "Python's exceptions and collector"
	need /usr/include/python3.11/Python.h
	start_python
	answer send order 'price apple' 'price pear' order
	same "$(counts)" '1 type="KeyError"
2 type="OutOfStock"'
	take_step
	eval "$command"
	answer send order 'price apple' 'price pear' order
	same "$(counts)" '1 function="price"
2 function="order"
2 function="reserve"'
	send 'collect 2'
	answer send 'collect 0' 'cycles 20000' 'collect 2' 'collect 0'
	matches out ': generation=2 found=20000 .*\('
	matches rows ' generation=0 2 0 '
	matches rows ' generation=2 1 0 '
	no_step_is_left
}

check a_slow_request
check a_leak
check lock_contention
check tls_plaintext
check the_errno_of_a_failing_call
check a_go_http_server
check the_keys_of_redis
check pythons_exceptions_and_collector
