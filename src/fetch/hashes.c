#include "fetch/hashes.h"

static uint64_t word_at(const uint8_t *at)
{
	return load_le(at, 8);
}

/* To the right, by 1 to 63 bits. */
static uint64_t rotate(uint64_t x, unsigned bits)
{
	return x >> bits | x << (64 - bits);
}

static uint64_t fold(uint64_t x)
{
	return x ^ x >> 47;
}

/* libstdc++: MurmurHash64A. */
static uint64_t murmur(const uint8_t *at, size_t n)
{
	const uint64_t factor = 0xc6a4a7935bd1e995, seed = 0xc70f6907;
	uint64_t hash = seed ^ n * factor;

	for (; n >= 8; at += 8, n -= 8)
		hash = (hash ^ fold(word_at(at) * factor) * factor) * factor;
	if (n)
		hash = (hash ^ word_at(at)) * factor;
	return fold(fold(hash) * factor);
}

/* libc++: CityHash64, as of its release 1.0.3. */

static const uint64_t city[] = { 0xc3a5c85c97cb3127, 0xb492b66fbe98f273, 0x9ae16a3b2f90404f,
				 0xc949d7c7509e6557 };

struct city_pair {
	uint64_t low, high;
};

static uint64_t city_join(uint64_t low, uint64_t high)
{
	const uint64_t factor = 0x9ddfea08eb382d69;

	return fold((high ^ fold((low ^ high) * factor)) * factor) * factor;
}

static uint64_t city_up_to_32(const uint8_t *at, size_t n)
{
	const uint8_t *end = at + n;

	if (!n)
		return city[2];
	if (n < 4)
		return fold((at[0] + at[n / 2] * 256u) * city[2] ^ (n + end[-1] * 4u) * city[3]) *
		       city[2];
	if (n <= 8)
		return city_join(n + (uint32_t)(load_le(at, 4) << 3), load_le(end - 4, 4));
	if (n <= 16)
		return city_join(word_at(at), rotate(word_at(end - 8) + n, (unsigned)n)) ^
		       word_at(end - 8);

	uint64_t first = word_at(at) * city[1], second = word_at(at + 8);
	uint64_t last = word_at(end - 8) * city[2];
	return city_join(rotate(first - second, 43) + rotate(last, 30) +
				 word_at(end - 16) * city[0],
			 first + rotate(second ^ city[3], 20) - last + n);
}

/* Adds the two words at `at` to `sum`. */
static struct city_pair city_half(uint64_t sum, const uint8_t *at, uint64_t other)
{
	uint64_t more = sum + word_at(at), all = more + word_at(at + 8);

	return (struct city_pair){ .low = all + other,
				   .high = rotate(sum + other, 52) + rotate(sum, 37) +
					   rotate(more, 7) + rotate(all, 31) };
}

static uint64_t city_up_to_64(const uint8_t *at, size_t n)
{
	const uint8_t *end = at + n;
	struct city_pair front = city_half(word_at(at) + (n + word_at(end - 16)) * city[0], at + 8,
					   word_at(at + 24));
	struct city_pair back = city_half(word_at(at + 16) + word_at(end - 32), end - 24,
					  word_at(at + 24) + word_at(end - 8));
	uint64_t both = fold((front.low + back.high) * city[2] + (back.low + front.high) * city[0]);

	return fold(both * city[0] + front.high) * city[2];
}

/* Of 32 bytes. */
static struct city_pair city_block(const uint8_t *at, uint64_t seed, uint64_t other_seed)
{
	uint64_t first = seed + word_at(at), three = first + word_at(at + 8) + word_at(at + 16);

	return (struct city_pair){ .low = three + word_at(at + 24),
				   .high = rotate(other_seed + first + word_at(at + 24), 21) +
					   rotate(three, 44) + first };
}

static uint64_t city_hash(const uint8_t *at, size_t n)
{
	const uint8_t *end = at + n;

	if (n <= 64)
		return n <= 32 ? city_up_to_32(at, n) : city_up_to_64(at, n);

	uint64_t x = word_at(end - 40), y = word_at(end - 16) + word_at(end - 56);
	uint64_t z = city_join(word_at(end - 48) + n, word_at(end - 24));
	struct city_pair v = city_block(end - 64, n, z), w = city_block(end - 32, y + city[1], x);

	for (x = x * city[1] + word_at(at); end - at > 64; at += 64) {
		uint64_t next_z = rotate(x + y + v.low + word_at(at + 8), 37) * city[1] ^ w.high;

		y = rotate(y + v.high + word_at(at + 48), 42) * city[1] + v.low + word_at(at + 40);
		x = rotate(z + w.low, 33) * city[1];
		z = next_z;
		v = city_block(at, v.high * city[1], z + w.low);
		w = city_block(at + 32, x + w.high, y + word_at(at + 16));
	}
	return city_join(city_join(v.low, w.low) + fold(y) * city[1] + z,
			 city_join(v.high, w.high) + x);
}

/* Rust: SipHash-1-3. */

static void sip_round(uint64_t v[4])
{
	static const unsigned lefts[2][2] = { { 13, 16 }, { 17, 21 } };

	for (unsigned half = 0; half < 2; half++) {
		uint64_t *one = &v[half ? 2 : 0], *other = &v[half ? 0 : 2];

		*one += v[1];
		*other += v[3];
		v[1] = rotate(v[1], 64 - lefts[half][0]) ^ *one;
		v[3] = rotate(v[3], 64 - lefts[half][1]) ^ *other;
		*one = rotate(*one, 32);
	}
}

static uint64_t sip_hash(const uint64_t seeds[2], const struct hashes_key *key)
{
	uint64_t v[] = { seeds[0] ^ 0x736f6d6570736575, seeds[1] ^ 0x646f72616e646f6d,
			 seeds[0] ^ 0x6c7967656e657261, seeds[1] ^ 0x7465646279746573 };
	size_t n = key->size + key->is_text; /* Rust ends text with the byte 0xff */

	for (size_t at = 0; at <= n; at += 8) {
		uint64_t word =
			at < key->size ? load_le(key->bytes + at, MIN(key->size - at, 8)) : 0;

		if (key->is_text && key->size - at < 8)
			word |= UINT64_C(0xff) << key->size % 8 * 8;
		if (n - at < 8)
			word |= (uint64_t)n << 56;
		v[3] ^= word;
		sip_round(v);
		v[0] ^= word;
	}
	v[2] ^= 0xff;
	for (int i = 0; i < 3; i++)
		sip_round(v);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* Go: rounds of AES. */

#ifdef __x86_64__

typedef uint64_t aes_block __attribute__((vector_size(16)));

static aes_block block_at(const uint8_t *at)
{
	return (aes_block){ word_at(at), word_at(at + 8) };
}

static aes_block aes_round(aes_block state, aes_block key)
{
	__asm__("aesenc %1, %0" : "+x"(state) : "x"(key));
	return state;
}

/* Text is spread over up to eight lanes of 16 bytes, each with its own seed. */
static uint64_t go_lane(const struct hashes_function *f, const struct hashes_key *key, size_t lane,
			size_t n_lanes)
{
	size_t n = key->size;
	bool is_from_start = n <= 128 && 2 * lane < n_lanes;
	aes_block state =
		(aes_block){ f->seeds[0], n * 0x0001000100010001 } ^ block_at(f->go_schedule[lane]);

	state = aes_round(state, state);
	if (!n)
		return aes_round(state, state)[0];
	state ^= block_at(key->bytes + (is_from_start ? 16 * lane : n - 16 * (n_lanes - lane)));
	for (size_t at = 0; at + 128 < n; at += 128)
		state = aes_round(aes_round(state, state), block_at(key->bytes + at + 16 * lane));
	for (int i = 0; i < 3; i++)
		state = aes_round(state, state);
	return state[0];
}

static bool go_hash(const struct hashes_function *f, const struct hashes_key *key, uint64_t *hash)
{
	size_t n_lanes = 1;

	if (!__builtin_cpu_supports("aes"))
		return false;
	if (!key->is_text) {
		aes_block state = { f->seeds[0], load_le(key->bytes, key->size) };

		for (int i = 0; i < 3; i++)
			state = aes_round(state, block_at(f->go_schedule[i]));
		*hash = state[0];
		return key->size >= 4;
	}
	while (n_lanes < COUNT(f->go_schedule) && 16 * n_lanes < key->size)
		n_lanes *= 2;
	*hash = 0;
	for (size_t lane = 0; lane < n_lanes; lane++)
		*hash ^= go_lane(f, key, lane, n_lanes);
	return true;
}

#endif

bool hashes_compute(const struct hashes_function *f, const struct hashes_key *key, uint64_t *hash)
{
	switch (f->kind) {
	case HASHES_LIBSTDCXX:
		*hash = key->is_text ? murmur(key->bytes, key->size) : word_at(key->bytes);
		return true;
	case HASHES_LIBCXX:
		*hash = key->is_text ? city_hash(key->bytes, key->size) : word_at(key->bytes);
		return true;
	case HASHES_LIBCXX_POINTER:
		*hash = city_hash(key->bytes, key->size);
		return true;
	case HASHES_RUST:
		*hash = sip_hash(f->seeds, key);
		return true;
#ifdef __x86_64__
	case HASHES_GO:
		return go_hash(f, key, hash);
#endif
	default:
		return false;
	}
}
