/* Pairing of the traps of one call, by frame. */
#include "check.h"

#include "base/out.h"
#include "live/calls.h"

static const struct {
	char letter;
	unsigned roles;
} traps[] = {
	{ '(', TRAP_ENTRY },
	{ ')', TRAP_HIT },
	{ 'j', TRAP_TAIL },
	{ 'g', TRAP_CALLEE },
	{ 'r', TRAP_CALLEE_HIT },
	{ 'b', TRAP_RETURNED },
	{ 'o', TRAP_OUTSIDE },
	{ '|', TRAP_ENTRY | TRAP_HIT },
	{ '{', TRAP_ENTRY | TRAP_ENTRY_ONCE | TRAP_STRAIGHT },
	{ 't', TRAP_TURN },
	{ 's', TRAP_STRAIGHT },
};

static void note_abandoned(void *log, const struct call *call)
{
	out_printf(log, "!%c ", call->raw[0]);
}

/* Each word of a script is one trap: its letter, and then any of these, which default to 0:
 *   a-z  the name of the call that an entry opens      @N  frame      #N  process
 *   %N   a preserved register      $N  a word of the caller's stack
 * The word L is a loss. The result names each hit's call, with "?" for none, and "!" before a call
 * that was abandoned. */
static const char *play(const char *script, bool has_witness, struct arena *a)
{
	struct out log = { 0 };
	struct calls calls = { .abandoned = note_abandoned, .context = &log };
	struct plan plan = { .is_return = true };
	struct live_probe probe = { .plan = &plan };
	uint64_t time = 0;

	for (char *rest = arena_strdup(a, script), *word; (word = strsep(&rest, " "));) {
		struct trap *planned = ARENA_NEW(a, struct trap);
		struct live_trap *trap = ARENA_NEW(a, struct live_trap);
		struct record record = { .time = ++time, .raw = { (uint8_t *)word + 1, 1 } };
		struct witness witness = { 0 };
		struct passage passage = { .trap = trap,
					   .record = &record,
					   .witness = has_witness ? &witness : NULL };
		struct call *call;

		*trap = (struct live_trap){ .probe = &probe, .planned = planned, .size = 1 };
		for (size_t i = 0; i < COUNT(traps); i++)
			planned->roles |= traps[i].letter == *word ? traps[i].roles : 0;
		for (const char *at = word + 1; *at; at++) {
			uint32_t digit = (uint32_t)(at[1] - '0');

			passage.key.frame += *at == '@' ? digit : 0;
			passage.key.pid += *at == '#' ? digit : 0;
			witness.regs[0] += *at == '%' ? digit : 0;
			witness.words[1] += *at == '$' ? digit : 0;
		}
		if (*word == 'L')
			calls_abandon_process(&calls, CALLS_EVERY_PROCESS);
		else if (calls_follow(&calls, &passage, &call))
			out_printf(&log, "%c ", call ? call->raw[0] : '?');
	}
	calls_abandon_process(&calls, CALLS_EVERY_PROCESS);
	calls_free(&calls);
	return out_take(&log, a);
}

struct script_row {
	const char *name, *script, *wanted;
};

TEST(roles)
{
	static const struct script_row rows[] = {
		{ "one call", "(a )", "a " },
		{ "recursion", "(a@2 (b@1 )@1 )@2", "b a " },
		{ "fibers return in any order", "(a@1 (b@2 )@1 )@2", "a b " },
		{ "processes have the same frames", "(a#1 (b#2 )#1 )#2", "a b " },
		{ "began before the run", ") (a )", "? a " },
		{ "open at the end", "(a", "!a " },
		{ "longjmp", "(a (b )", "!a b " },
		{ "a loss", "(a L )", "!a ? " },
		{ "a lone return instruction", "|a |b", "a b " },
		{ "a jump that is followed", "(a j g r", "a " },
		{ "the callee on its own", "g r", "" },
		{ "the callee after longjmp", "(a j g g r", "!a " },
		{ "a branch to the callee that is not taken", "(a j )", "a " },
		{ "back in the caller", "(a b", "a " },
		{ "the caller after a return", "(a ) b", "a " },
		{ "the caller after longjmp and a return", "(a (b ) b", "!a b " },
		{ "the caller by another way", "(a o b", "!a " },
		{ "a pointer to this function", "o (a b o b", "a " },
		{ "turns of a loop", "{a t {b t s )", "a " },
		{ "a call after a loop", "{a t s {b )", "!a b " },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		for (int has_witness = 0; has_witness < 2; has_witness++)
			CHECK_STR(t, rows[i].name, play(rows[i].script, has_witness, &t->arena),
				  rows[i].wanted);
}

TEST(witnesses)
{
	static const struct script_row rows[] = {
		{ "told by a register", "(a%1 (b%2 )%1 (c%1 )%2 )%1", "!a a b c " },
		{ "told by the stack", "(a$1 (b$2 )$1 (c$3 )$2 )$3", "!a a b c " },
		{ "began before the run", "(a%1 )%2 )%1", "? a " },
		{ "an out parameter", "(a$1 )$2", "a " },
		{ "an out parameter after longjmp", "(a$1 (b$2 )$3", "!a b " },
		{ "alike in a shared frame", "(a%1 (b%2 )%1 (c%2 )%2", "!a a ? !b !c " },
		{ "the same exception again", "(a (b (c (d ) (e )", "!a !b !c d e " },
		{ "two returns in a row", "(a (b ) ) (c (d )", "!a b a ? !c !d " },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].name, play(rows[i].script, true, &t->arena), rows[i].wanted);
}

TEST(a_forgotten_rival_gets_no_other_call)
{
	struct out script = { 0 };

	out_str(&script, "(a$1");
	for (int i = 0; i < 2000; i++)
		out_printf(&script, " (b$%c", '2' + i % 70);
	out_str(&script, " )$1");
	CHECK_HAS(t, "first of many", play(out_take(&script, &t->arena), true, &t->arena), "? ");
}
