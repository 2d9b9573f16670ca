#!/bin/sh
# The fetch-argument compiler, from a spec to the fetches of its tracefs line. No root is needed.
# shellcheck source=tests/lib/check.sh
. "$(dirname "$0")/../lib/check.sh"

# table MODE COMPILER: each line of the input is "SPEC => OUTPUT".
table() {
	[ "$(uname -m)" = x86_64 ] || skip "the tables name x86-64's registers"
	fixture program expressions/compiled.c "$2" -g -O2 -no-pie -fno-pie
	while IFS= read -r row; do
		echo "$row" >>wanted
		echo "${row%% => *} => $("$TOOLS/compile_dump" "$1" program "${row%% => *}")" >>got
	done
	diff wanted got
}

specs_become_fetches() {
	table fetches "$1" <<'END'
charge i => %si
charge $arg2:u8 => %si
charge sizeof(*order)*i => %si
charge order->id => %di +0(%di)
charge order->items[2].price*100 => %di +16(%di) +40(+16(%di))
charge (order->items+2)->price => %di +16(%di) +40(+16(%di))
charge order->items->flags => %di +16(%di) +12(+16(%di))
charge order->id order->next => %di +0(%di) +24(%di)
charge order->customer => %di +8(%di) +0(+8(%di))/264
charge order->customer[0..5]:hex => %di +8(%di) +0(+8(%di))
charge order->customer[0..i] => %si %di +8(%di) +0(+8(%di))/256
charge order->items[i].price => %si %di +16(%di) +8(+16(%di))/1024
charge order->picks[0..2]->code => %di +32(%di) +0(+32(%di))/16 +0(+0(+32(%di))) +0(+8(+32(%di)))
charge (i ? order : order->next)->id => %si %di +0(%di) +24(%di) +0(+24(%di))
charge if order->id + i > 5ms => %si %di +0(%di)
charge +8(+0(%di)):s32 => %di +0(%di) +8(+0(%di))
charge%return order->id => entry:%di entry:+0(%di)
charge rate => cannot read 'rate' at charge: it is in a vector register
charge counter+1 => cannot read 'counter+1' at charge: it is thread-local
charge first->next->next->next->next->next->next->next->id => cannot read 'first->next->next->next->next->next->next->next->id' at charge: it is out of reach
END
}

# See compile_dump.c for what the registers and thread-locals hold.
the_plain_graph_reads_what_no_uprobe_can() {
	table plain "$1" <<'END'
charge first->next->next->next->next->next->next->next->id => 8
charge picks[last_pick]->code first->picks[last_pick-38]->price => 300 6
charge rate rate*2+i => 17 38
charge counter:x32 => 0x464c457f
charge first->customer len(first->customer) first->items[0..3].flags => "ada" 3 [1, 2, 3]
charge order9.next->id ((struct order *)0x7000000)->id => <null> <unreadable>
END
}

for cc in gcc clang; do
	check specs_become_fetches $cc
	check the_plain_graph_reads_what_no_uprobe_can $cc
done
