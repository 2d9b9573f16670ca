#include "live/calls.h"

#include <stdlib.h>

#define MAX_BYTES (64 << 20)
#define MAX_LOOKED_BACK 256

static size_t size_for(const struct live_trap *entry)
{
	return sizeof(struct call) + round_up(entry->reads ? 2u * entry->size : entry->size, 32);
}

size_t calls_size(const struct call *call)
{
	return size_for(call->entry);
}

size_t calls_kernel_depth(const struct call *call)
{
	const struct call *inner = call, *outer = call->older;
	size_t depth = 1;

	for (int i = 0; outer && i < MAX_LOOKED_BACK; i++, outer = outer->older) {
		if (outer->tid == call->tid && outer->key.frame > inner->key.frame &&
		    outer->entry->probe->plan->traps.at[0].is_kernel_return) {
			inner = outer;
			depth++;
		}
	}
	return depth;
}

struct call *calls_find(const struct calls *c, struct call_key key)
{
	return hash_get(&c->open, &key, sizeof(key));
}

void calls_leave(struct calls *c, struct call *call)
{
	void **spare = hash_put_u64(&c->spare, size_for(call->entry));

	hash_remove(&c->open, &call->key, sizeof(call->key));
	*(call->older ? &call->older->newer : &c->oldest) = call->newer;
	*(call->newer ? &call->newer->older : &c->newest) = call->older;
	call->older = *spare;
	*spare = call;
}

void calls_abandon(struct calls *c, struct call *call)
{
	c->abandoned(c->context, call);
	calls_leave(c, call);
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
		calls_abandon(c, c->oldest);
	}
}

struct call *calls_enter(struct calls *c, struct call_key key, const struct live_trap *entry,
			 const struct record *record)
{
	struct call *call = calls_find(c, key);

	if (call)
		calls_abandon(c, call);
	call = allocate(c, size_for(entry));
	*call = (struct call){
		key, c->newest, NULL, entry, record->time, .tid = record->tid, .cpu = record->cpu
	};
	memcpy(call->counters, record->counters, sizeof(call->counters));
	memcpy(call->raw, record->raw.at, entry->size);
	*(c->newest ? &c->newest->newer : &c->oldest) = call;
	c->newest = call;
	*hash_put(&c->open, &key, sizeof(key)) = call;
	return call;
}

void calls_keep_marks(struct call *call, const uint8_t *marks)
{
	call->has_marks = marks != NULL;
	if (marks)
		memcpy(call->raw + call->entry->size, marks, call->entry->size);
}

struct fetched calls_fetched(const struct call *call)
{
	if (!call)
		return (struct fetched){ 0 };
	return (struct fetched){ .raw = call->raw,
				 .offsets = call->entry->offsets,
				 .marks = call->has_marks ? call->raw + call->entry->size : NULL };
}

void calls_abandon_process(struct calls *c, uint32_t pid)
{
	for (struct call *call = c->oldest, *next; call; call = next) {
		next = call->newer;
		if (pid == CALLS_EVERY_PROCESS || call->key.pid == pid)
			calls_abandon(c, call);
	}
	if (pid == CALLS_EVERY_PROCESS) {
		hash_free(&c->turning);
		c->turning = (struct hash){ 0 };
	}
}

void calls_free(struct calls *c)
{
	while (c->oldest)
		calls_leave(c, c->oldest);
	free_spares(c);
	hash_free(&c->open);
	hash_free(&c->spare);
	hash_free(&c->turning);
}
