#include "base/hash.h"

#include <stdlib.h>

#include "base/arena.h"

uint64_t hash_bytes(const void *at, size_t n)
{
	const uint8_t *bytes = at;
	uint64_t hash = n;

	for (size_t i = 0; i < n; i += 8) {
		hash = (hash ^ load_le(bytes + i, n - i)) * 0x9e3779b97f4a7c15u;
		hash ^= hash >> 32;
	}
	hash *= 0x9e3779b97f4a7c15u;
	return (hash ^ hash >> 29) | UINT64_C(1) << 63;
}

static bool key_is_far(const struct hash_entry *entry)
{
	return entry->key_size > sizeof(entry->key.near);
}

static bool key_equals(const struct hash_entry *entry, const uint8_t *key, size_t size)
{
	const uint8_t *held = key_is_far(entry) ? entry->key.far : entry->key.near;

	if (entry->key_size != size)
		return false;
	/* By words: musl's memcmp goes a byte at a time. */
	for (size_t i = 0; i < size; i += 8)
		if (load_le(held + i, size - i) != load_le(key + i, size - i))
			return false;
	return true;
}

/* The key's slot, or the empty one where it would go. */
static struct hash_entry *find(const struct hash *h, uint64_t hash, const void *key, size_t size)
{
	for (size_t i = hash;; i++) {
		struct hash_entry *entry = &h->slots[i & (h->cap - 1)];

		if (!entry->hash || (entry->hash == hash && key_equals(entry, key, size)))
			return entry;
	}
}

static void grow(struct hash *h)
{
	size_t cap = h->cap ? h->cap * 2 : 16;
	struct hash_entry *slots = heap_alloc(cap * sizeof(*slots));

	for (size_t from = 0; from < h->cap; from++) {
		if (!h->slots[from].hash)
			continue;
		size_t to = h->slots[from].hash;
		while (slots[to & (cap - 1)].hash)
			to++;
		slots[to & (cap - 1)] = h->slots[from];
	}
	free(h->slots);
	h->slots = slots;
	h->cap = cap;
}

void *hash_get(const struct hash *h, const void *key, size_t size)
{
	return h->n ? find(h, hash_bytes(key, size), key, size)->value : NULL;
}

void **hash_put(struct hash *h, const void *key, size_t size)
{
	uint64_t hash = hash_bytes(key, size);

	if (h->n * 3 >= h->cap * 2)
		grow(h);
	struct hash_entry *entry = find(h, hash, key, size);
	if (!entry->hash) {
		*entry = (struct hash_entry){ .hash = hash, .key_size = size };
		if (key_is_far(entry))
			entry->key.far = memcpy(heap_alloc(size), key, size);
		else if (size)
			memcpy(entry->key.near, key, size);
		h->n++;
	}
	return &entry->value;
}

void *hash_remove(struct hash *h, const void *key, size_t size)
{
	struct hash_entry *entry = h->n ? find(h, hash_bytes(key, size), key, size) : NULL;

	if (!entry || !entry->hash)
		return NULL;
	void *value = entry->value;
	if (key_is_far(entry))
		free(entry->key.far);

	/* Pull back each later entry whose search would otherwise stop at the gap. */
	size_t mask = h->cap - 1, gap = (size_t)(entry - h->slots);
	for (size_t i = (gap + 1) & mask; h->slots[i].hash; i = (i + 1) & mask) {
		if (((i - h->slots[i].hash) & mask) >= ((i - gap) & mask)) {
			h->slots[gap] = h->slots[i];
			gap = i;
		}
	}
	h->slots[gap] = (struct hash_entry){ 0 };
	h->n--;
	return value;
}

struct hash_entry *hash_next(const struct hash *h, size_t *position)
{
	while (*position < h->cap) {
		struct hash_entry *entry = &h->slots[(*position)++];

		if (entry->hash)
			return entry;
	}
	return NULL;
}

void hash_free(struct hash *h)
{
	for (size_t i = 0; i < h->cap; i++)
		if (key_is_far(&h->slots[i]))
			free(h->slots[i].key.far);
	free(h->slots);
	*h = (struct hash){ 0 };
}

void hash_free_values(struct hash *h)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(h, &position));)
		free(entry->value);
	hash_free(h);
	*h = (struct hash){ 0 };
}
