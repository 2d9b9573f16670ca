#include "base/scan.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

typedef uint8_t narrow __attribute__((vector_size(16)));
typedef char wide __attribute__((vector_size(32)));

static inline bool is_at(const uint8_t *at, struct bytes needle)
{
	for (size_t i = 0; i < needle.n; i++)
		if (at[i] != needle.at[i])
			return false;
	return true;
}

static inline narrow load_narrow(const uint8_t *at)
{
	narrow value;

	memcpy(&value, at, sizeof(value));
	return value;
}

/* The first lane that is set, or the number of lanes. */
static inline size_t first_lane(narrow lanes)
{
	uint64_t halves[2];

	memcpy(halves, &lanes, sizeof(halves));
	if (!(halves[0] | halves[1]))
		return sizeof(lanes);
	return (size_t)(halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) /
	       8;
}

/* These two pass the places where three of the needle's bytes rule it out, and stop short of the
 * end. The top byte of a 32-bit offset says little, so the three leave it out. */
struct sieve {
	size_t middle, last;
	uint8_t a, b, c;
};

static size_t pass_narrow(const uint8_t *hay, size_t from, size_t places, struct sieve s)
{
	for (; from + sizeof(narrow) <= places; from += sizeof(narrow)) {
		const uint8_t *at = hay + from;
		size_t lane = first_lane((narrow)((load_narrow(at) == s.a) &
						  (load_narrow(at + s.middle) == s.b) &
						  (load_narrow(at + s.last) == s.c)));

		if (lane < sizeof(narrow))
			return from + lane;
	}
	return from;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static inline wide sift_wide(const uint8_t *at, struct sieve s)
{
	wide a, b, c;

	memcpy(&a, at, sizeof(a));
	memcpy(&b, at + s.middle, sizeof(b));
	memcpy(&c, at + s.last, sizeof(c));
	return (wide)((a == (char)s.a) & (b == (char)s.b) & (c == (char)s.c));
}

__attribute__((target("avx2"))) static size_t pass_wide(const uint8_t *hay, size_t from,
							size_t places, struct sieve s)
{
	for (; from + 2 * sizeof(wide) <= places; from += 2 * sizeof(wide)) {
		wide low = sift_wide(hay + from, s), high = sift_wide(hay + from + sizeof(wide), s);

		if (__builtin_ia32_pmovmskb256(low | high))
			break;
	}
	return from;
}
#endif

size_t scan_for(struct bytes hay, size_t from, struct bytes needle)
{
	if (needle.n > hay.n)
		return hay.n;
	size_t last = needle.n == 4 ? 2 : needle.n - 1, places = hay.n - needle.n + 1;
	struct sieve s = { .middle = last / 2,
			   .last = last,
			   .a = needle.at[0],
			   .b = needle.at[last / 2],
			   .c = needle.at[last] };

	for (; from < places; from++) {
#ifdef __x86_64__
		if (__builtin_cpu_supports("avx2"))
			from = pass_wide(hay.at, from, places, s);
#endif
		from = pass_narrow(hay.at, from, places, s);
		if (from < places && is_at(hay.at + from, needle))
			return from;
	}
	return hay.n;
}

void scan_filter_add(struct scan_filter *f, const uint8_t *needle, unsigned group)
{
	for (size_t i = 0; i < SCAN_FILTER_BYTES; i++) {
		f->groups[i][0][needle[i] & 15] |= 1u << group;
		f->groups[i][1][needle[i] >> 4] |= 1u << group;
	}
}

/* These two pass the places that the filter rules out, and stop short of the end. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static inline __m256i look_up_wide(const uint8_t *table,
								   __m256i indexes)
{
	return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)load_narrow(table)),
				   indexes & _mm256_set1_epi8(15));
}

__attribute__((target("avx2"))) static size_t
filter_in_bulk(const struct scan_filter *f, const uint8_t *hay, size_t from, size_t places)
{
	for (; from + sizeof(__m256i) <= places; from += sizeof(__m256i)) {
		__m256i groups = _mm256_set1_epi8(-1), bytes;

#pragma GCC unroll 4
		for (size_t i = 0; i < SCAN_FILTER_BYTES; i++) {
			memcpy(&bytes, hay + from + i, sizeof(bytes));
			groups &= look_up_wide(f->groups[i][0], bytes) &
				  look_up_wide(f->groups[i][1], _mm256_srli_epi16(bytes, 4));
		}
		unsigned passed =
			~_mm256_movemask_epi8(_mm256_cmpeq_epi8(groups, _mm256_setzero_si256()));
		if (passed)
			return from + __builtin_ctz(passed);
	}
	return from;
}
#else
static size_t filter_in_bulk(const struct scan_filter *f, const uint8_t *hay, size_t from,
			     size_t places)
{
	for (; from + sizeof(narrow) <= places; from += sizeof(narrow)) {
		narrow groups = ~(narrow){ 0 };

		for (size_t i = 0; i < SCAN_FILTER_BYTES; i++) {
			narrow bytes = load_narrow(hay + from + i);

			groups &= vqtbl1q_u8(load_narrow(f->groups[i][0]), bytes & 15) &
				  vqtbl1q_u8(load_narrow(f->groups[i][1]), bytes >> 4);
		}
		size_t lane = first_lane(groups);
		if (lane < sizeof(narrow))
			return from + lane;
	}
	return from;
}
#endif

static bool passes(const struct scan_filter *f, const uint8_t *at)
{
	uint8_t groups = UINT8_MAX;

	for (size_t i = 0; groups && i < SCAN_FILTER_BYTES; i++)
		groups &= f->groups[i][0][at[i] & 15] & f->groups[i][1][at[i] >> 4];
	return groups;
}

size_t scan_filter_next(const struct scan_filter *f, struct bytes hay, size_t from)
{
	size_t places = hay.n - MIN(hay.n, SCAN_FILTER_BYTES - 1);

#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
#endif
		from = filter_in_bulk(f, hay.at, from, places);
	for (; from < places; from++)
		if (passes(f, hay.at + from))
			return from;
	return hay.n;
}

size_t scan_for_nul_or(struct bytes hay, uint8_t other)
{
	size_t at = 0;

	for (; at + sizeof(narrow) <= hay.n; at += sizeof(narrow)) {
		narrow bytes = load_narrow(hay.at + at);
		size_t lane = first_lane((narrow)((bytes == 0) | (bytes == other)));

		if (lane < sizeof(narrow))
			return at + lane;
	}
	while (at < hay.n && hay.at[at] && hay.at[at] != other)
		at++;
	return at;
}
