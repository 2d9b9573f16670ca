/* hash.h - a table from byte strings to pointers. */
#pragma once

#include "base/util.h"

struct hash_entry {
	uint64_t hash; /* 0 in an empty slot */
	void *value;
	size_t key_size;
	union {
		uint8_t near[16]; /* short keys need no allocation */
		uint8_t *far;
	} key;
};

/* Ready when zeroed. Keys are copied; values are the caller's. */
struct hash {
	struct hash_entry *slots;
	size_t n, cap;
};

uint64_t hash_bytes(const void *at, size_t n);

/* NULL if absent. */
void *hash_get(const struct hash *h, const void *key, size_t size);

/* Where the key's value is kept, NULL in it if the key is new. Holds until the table changes. */
void **hash_put(struct hash *h, const void *key, size_t size);

/* Gives the value that was removed, or NULL. */
void *hash_remove(struct hash *h, const void *key, size_t size);

/* Walks the entries in no order, from *position == 0; NULL at the end. */
struct hash_entry *hash_next(const struct hash *h, size_t *position);

void hash_free(struct hash *h);
/* Frees each value too, and leaves the table ready for use. */
void hash_free_values(struct hash *h);

static inline void *hash_get_u64(const struct hash *h, uint64_t key)
{
	return hash_get(h, &key, sizeof(key));
}

static inline void **hash_put_u64(struct hash *h, uint64_t key)
{
	return hash_put(h, &key, sizeof(key));
}

static inline void *hash_remove_u64(struct hash *h, uint64_t key)
{
	return hash_remove(h, &key, sizeof(key));
}

static inline void *hash_get_str(const struct hash *h, const char *key)
{
	return hash_get(h, key, strlen(key));
}

static inline void **hash_put_str(struct hash *h, const char *key)
{
	return hash_put(h, key, strlen(key));
}
