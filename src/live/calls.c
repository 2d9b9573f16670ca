/* calls.c - pair the traps of one call.
 *
 * An entry opens a call in its frame, and an exit in that frame ends it. If an entry finds the
 * frame taken, the earlier call is displaced. Usually longjmp or an exception had left it. But
 * where coroutines share a stack by copying it, it is only suspended:
 *
 *     longjmp:      enter A,  enter B,  return        the return is B's
 *     coroutines:   enter A,  enter B,  return        the return may be A's
 *
 * So A stays as B's rival, and the witnesses decide. A return that looks more like A's is not given
 * to B, and shows that the frame is shared. In a shared frame, a return goes to the one call whose
 * witness it has exactly, or else to none. */
#include "live/calls.h"

#include <stdlib.h>

#define MAX_BYTES (64 << 20)
#define MAX_LOOKED_BACK 256
#define MAX_RIVALS 64
#define MAX_SHARING 1024

static size_t size_for(const struct live_trap *entry)
{
	return sizeof(struct call) + round_up(entry->reads ? 2u * entry->size : entry->size, 32);
}

size_t calls_size(const struct call *call)
{
	return size_for(call->entry);
}

size_t calls_uretprobe_depth(const struct call *call)
{
	const struct call *inner = call, *outer = call->older;
	size_t depth = 1;

	for (int i = 0; outer && i < MAX_LOOKED_BACK; i++, outer = outer->older) {
		if (outer->tid == call->tid && outer->key.frame > inner->key.frame &&
		    plan_has_uretprobe(outer->entry->probe->plan)) {
			inner = outer;
			depth++;
		}
	}
	return depth;
}

struct fetched calls_fetched(const struct call *call)
{
	if (!call)
		return (struct fetched){ 0 };
	return (struct fetched){ .raw = call->raw,
				 .offsets = call->entry->offsets,
				 .marks = call->has_marks ? call->raw + call->entry->size : NULL };
}

/* Memory */

static struct call *latest_in(const struct calls *c, struct call_key key)
{
	return hash_get(&c->open, &key, sizeof(key));
}

static void release(struct calls *c, struct call *call)
{
	void **spare = hash_put_u64(&c->spare, size_for(call->entry));
	struct call *later = latest_in(c, call->key);

	if (later == call && call->rival) {
		*hash_put(&c->open, &call->key, sizeof(call->key)) = call->rival;
	} else if (later == call) {
		hash_remove(&c->open, &call->key, sizeof(call->key));
	} else {
		while (later->rival != call)
			later = later->rival;
		later->rival = call->rival;
	}
	*(call->older ? &call->older->newer : &c->oldest) = call->newer;
	*(call->newer ? &call->newer->older : &c->newest) = call->older;
	call->older = *spare;
	*spare = call;
}

static void give_up(struct calls *c, struct call *call)
{
	if (!call->is_given_up)
		c->abandoned(c->context, call);
	call->is_given_up = true;
}

static void abandon(struct calls *c, struct call *call)
{
	give_up(c, call);
	release(c, call);
}

static void free_spares(struct calls *c)
{
	struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&c->spare, &position));) {
		for (struct call *call; (call = entry->value);) {
			entry->value = call->older;
			c->bytes -= size_for(call->entry);
			free(call);
		}
	}
}

static struct call *allocate(struct calls *c, size_t size)
{
	for (;;) {
		void **spare = hash_put_u64(&c->spare, size);
		struct call *call = *spare;

		if (call) {
			*spare = call->older;
			return call;
		}
		if (c->bytes + size > MAX_BYTES)
			free_spares(c);
		if (c->bytes + size <= MAX_BYTES || !c->oldest) {
			c->bytes += size;
			return heap_alloc(size);
		}
		abandon(c, c->oldest);
	}
}

/* Calls that have one frame */

static bool is_shared(const struct calls *c, struct call_key key)
{
	return c->shared.n && hash_get(&c->shared, &key, sizeof(key));
}

static void note_shared(struct calls *c, struct call_key key)
{
	*hash_put(&c->shared, &key, sizeof(key)) = c;
}

static struct call *running_in(const struct calls *c, struct call_key key)
{
	struct call *call = latest_in(c, key);

	return call && !call->is_displaced ? call : NULL;
}

static void limit_rivals(struct calls *c, struct call *latest, size_t most)
{
	struct call *oldest = latest;
	size_t n = 1;

	for (; oldest->rival; n++)
		oldest = oldest->rival;
	if (n <= most)
		return;
	/* With no return since it began, all of them may be waiting. */
	latest->has_lost_rival |= !oldest->is_outer && oldest->time > latest->returned_at;
	abandon(c, oldest);
}

/* A rival that looks the same as a later one adds nothing. */
static void drop_twin(struct calls *c, const struct call *latest)
{
	for (struct call *call = latest->rival; call; call = call->rival) {
		if (memcmp(&call->witness, &latest->witness, sizeof(call->witness)) == 0) {
			abandon(c, call);
			return;
		}
	}
}

/* Something else uses the frame, so the call that had it is abandoned or suspended. */
static void displace(struct calls *c, struct call_key key)
{
	struct call *latest = running_in(c, key);

	if (!latest)
		return;
	while (latest->rival && latest->rival->is_outer)
		abandon(c, latest->rival);
	if (!latest->has_witness) {
		abandon(c, latest);
		return;
	}
	latest->is_displaced = true;
	if (!is_shared(c, key)) {
		give_up(c, latest);
		drop_twin(c, latest);
	}
	limit_rivals(c, latest,
		     is_shared(c, key) || latest->has_lost_rival ? MAX_SHARING : MAX_RIVALS);
}

static struct call *enter(struct calls *c, const struct passage *p)
{
	const struct record *record = p->record;
	/* Where tail calls can lead back to the function, TRAP_CALLEE has just displaced any call
	 * that did not come that way. */
	struct call *outer = p->trap->probe->plan->is_reentered ? running_in(c, p->key) : NULL;

	if (outer) {
		outer->is_outer = true;
		limit_rivals(c, outer, MAX_SHARING);
	} else {
		displace(c, p->key);
	}

	struct call *call = allocate(c, size_for(p->trap));
	void **slot = hash_put(&c->open, &p->key, sizeof(p->key));
	struct call *rival = *slot;
	*call = (struct call){ .key = p->key,
			       .older = c->newest,
			       .rival = rival,
			       .entry = p->trap,
			       .time = record->time,
			       .returned_at = rival ? rival->returned_at : 0,
			       .tid = record->tid,
			       .cpu = record->cpu,
			       .has_lost_rival = rival && rival->has_lost_rival,
			       .has_marks = p->marks != NULL,
			       .has_witness = p->witness != NULL };
	if (p->witness)
		call->witness = *p->witness;
	memcpy(call->counters, record->counters, sizeof(call->counters));
	memcpy(call->raw, record->raw.at, p->trap->size);
	if (p->marks)
		memcpy(call->raw + p->trap->size, p->marks, p->trap->size);
	*(c->newest ? &c->newest->newer : &c->oldest) = call;
	return *slot = c->newest = call;
}

/* -1 if the exit cannot be this call's, and otherwise the number of words that agree. */
static int likeness(const struct call *call, const struct witness *exit)
{
	int n = 0;

	if (memcmp(call->witness.regs, exit->regs, sizeof(exit->regs)) != 0)
		return -1;
	for (size_t i = 0; i < COUNT(exit->words); i++)
		n += call->witness.words[i] == exit->words[i];
	return n;
}

/* The call that an exit ends, or NULL. `is_sure` if some call ends there. */
static struct call *find_ending(struct calls *c, const struct passage *p, bool is_sure)
{
	struct call *latest = latest_in(c, p->key), *best = latest;

	if (!latest || !latest->has_witness || !p->witness || latest->is_outer ||
	    (latest->rival && latest->rival->is_outer))
		return latest && !latest->is_displaced ? latest : NULL;

	int most = likeness(latest, p->witness);
	bool is_tied = false;
	for (struct call *call = latest->rival; call; call = call->rival) {
		int n = likeness(call, p->witness);

		is_tied = n == most || (is_tied && n < most);
		best = n > most ? call : best;
		most = MAX(most, n);
	}
	if (!is_shared(c, p->key) && most >= 0 && !best->is_displaced)
		return most == PLAN_WITNESS_WORDS || !best->has_lost_rival ? best : NULL;
	/* A call that was displaced goes on. After an ordinary return, a caller's trap follows in
	 * the same frame, which shows nothing. */
	if (!is_shared(c, p->key)) {
		if (most < 0 || (!is_sure && latest->is_displaced))
			return NULL;
		note_shared(c, p->key);
	}
	return most == PLAN_WITNESS_WORDS && !is_tied ? best : NULL;
}

/* Roles */

/* Gives the trap's roles, less those that a further turn of a loop passes over. */
static unsigned follow_loop(struct calls *c, unsigned roles, struct call_key key)
{
	if (roles & (TRAP_ENTRY_ONCE | TRAP_HIT_ONCE) && hash_get(&c->turning, &key, sizeof(key)))
		roles &= ~((roles & TRAP_ENTRY_ONCE ? TRAP_ENTRY | TRAP_CALLEE : 0u) |
			   (roles & TRAP_HIT_ONCE ? TRAP_HIT : 0u));
	if (roles & TRAP_TURN)
		*hash_put(&c->turning, &key, sizeof(key)) = c;
	else if (roles & TRAP_STRAIGHT)
		hash_remove(&c->turning, &key, sizeof(key));
	return roles;
}

bool calls_has_outer(const struct calls *c, struct call_key key)
{
	const struct call *call = latest_in(c, key);

	return call && call->is_outer;
}

static bool follow_exit(struct calls *c, const struct passage *p, unsigned roles,
			struct call **call)
{
	*call = find_ending(c, p, roles & TRAP_HIT);
	if (*call && !(roles & (TRAP_HIT | TRAP_RETURNED)) && (*call)->state == CALL_OWN)
		*call = NULL;
	if (*call)
		release(c, *call);

	struct call *rival = *call ? latest_in(c, p->key) : NULL;
	if (rival)
		rival->returned_at = p->record->time;
	return *call || roles & TRAP_HIT;
}

bool calls_follow(struct calls *c, const struct passage *p, struct call **call)
{
	unsigned roles = follow_loop(c, p->trap->planned->roles, p->key);
	struct call *running = roles & TRAP_CALLEE ? running_in(c, p->key) : NULL;
	bool is_hit = roles & TRAP_HIT;

	/* Entered without a jump from our call, so that call is not what uses the frame. */
	if (running && running->state != CALL_JUMPING && !running->is_outer)
		displace(c, p->key);
	else if (running)
		running->state = CALL_HANDED_OVER;
	if (roles & TRAP_ENTRY)
		enter(c, p);
	running = roles & TRAP_TAIL ? running_in(c, p->key) : NULL;
	if (running)
		running->state = CALL_JUMPING;

	*call = NULL;
	if (p->trap->probe->plan->is_return && roles & TRAP_MAY_HIT)
		is_hit = follow_exit(c, p, roles, call);
	else if (is_hit || roles & TRAP_ENTRY)
		*call = running_in(c, p->key);
	if (roles & TRAP_OUTSIDE)
		displace(c, p->key);
	return is_hit;
}

static void empty(struct hash *h)
{
	hash_free(h);
	*h = (struct hash){ 0 };
}

void calls_abandon_process(struct calls *c, uint32_t pid)
{
	for (struct call *call = c->oldest, *next; call; call = next) {
		next = call->newer;
		if (pid == CALLS_EVERY_PROCESS || call->key.pid == pid)
			abandon(c, call);
	}
	if (pid == CALLS_EVERY_PROCESS && c->turning.n)
		empty(&c->turning);
}

void calls_abandon_program(struct calls *c, uint32_t pid)
{
	for (struct call *call = c->oldest, *next; call; call = next) {
		next = call->newer;
		if (call->key.pid == pid && !call->entry->probe->plan->module->kernel)
			abandon(c, call);
	}
}

void calls_free(struct calls *c)
{
	while (c->oldest)
		release(c, c->oldest);
	free_spares(c);
	empty(&c->open);
	empty(&c->spare);
	empty(&c->turning);
	empty(&c->shared);
}
