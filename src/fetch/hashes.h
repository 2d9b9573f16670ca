/* hashes.h - the hash functions of standard libraries, by which a key's place in a table is found.
 */
#pragma once

#include "base/util.h"

/* Plan files store these numbers: add at the end only. */
enum hashes_kind {
	HASHES_NONE,
	HASHES_LIBSTDCXX,
	HASHES_LIBCXX,
	HASHES_LIBCXX_POINTER,
	HASHES_RUST,
	HASHES_GO, /* on an x86-64 that has AES instructions */
};

#define HASHES_LONGEST_KEY 1024

struct hashes_function {
	enum hashes_kind kind;
	uint64_t seeds[2];          /* Rust has two, and Go one */
	uint8_t go_schedule[8][16]; /* runtime.aeskeysched */
};

struct hashes_key {
	bool is_text;
	size_t size;
	/* Zeros follow text. A number fills a whole word, whatever its size. */
	uint8_t bytes[HASHES_LONGEST_KEY + 16];
};

/* False if it is not known for such a key. */
bool hashes_compute(const struct hashes_function *f, const struct hashes_key *key, uint64_t *hash);
