/* adler32.c - RFC 1950's checksum: the sum of the bytes, and the sum of those sums. */
#include "binary/decompress.h"

#define MODULUS 65521
#define COLUMNS 32
#define MAX_ROWS 2048   /* keeps a column's sum of sums within 32 bits */
#define ROWS_PER_RUN 16 /* and within 16 */

struct adler {
	uint64_t sum, sum_of_sums;
};

typedef uint16_t halves __attribute__((vector_size(COLUMNS)));
typedef uint32_t words __attribute__((vector_size(COLUMNS)));

/* Treats the bytes as rows, and adds up each column on its own. Column 4i + k is lane i of [k]. */
static inline __attribute__((always_inline)) void add_runs(struct adler *adler, const uint8_t *at,
							   size_t n_runs)
{
	words sums[4] = { { 0 } }, earlier[4] = { { 0 } };

	for (size_t run = 0; run < n_runs; run++) {
		halves even = { 0 }, odd = { 0 }, even_earlier = { 0 }, odd_earlier = { 0 }, row;

		for (size_t i = 0; i < ROWS_PER_RUN; i++, at += COLUMNS) {
			memcpy(&row, at, COLUMNS);
			even_earlier += even;
			odd_earlier += odd;
			even += row & 0xff;
			odd += row >> 8;
		}
		earlier[0] += sums[0] * ROWS_PER_RUN + ((words)even_earlier & 0xffff);
		earlier[1] += sums[1] * ROWS_PER_RUN + ((words)odd_earlier & 0xffff);
		earlier[2] += sums[2] * ROWS_PER_RUN + ((words)even_earlier >> 16);
		earlier[3] += sums[3] * ROWS_PER_RUN + ((words)odd_earlier >> 16);
		sums[0] += (words)even & 0xffff;
		sums[1] += (words)odd & 0xffff;
		sums[2] += (words)even >> 16;
		sums[3] += (words)odd >> 16;
	}
	adler->sum_of_sums += adler->sum * n_runs * ROWS_PER_RUN * COLUMNS;
	for (uint64_t column = 0; column < COLUMNS; column++) {
		uint64_t sum = sums[column % 4][column / 4];

		adler->sum += sum;
		adler->sum_of_sums += (uint64_t)COLUMNS * earlier[column % 4][column / 4] +
				      (COLUMNS - column) * sum;
	}
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void add_runs_avx2(struct adler *adler, const uint8_t *at,
							  size_t n_runs)
{
	add_runs(adler, at, n_runs);
}
#endif

static void add_bulk(struct adler *adler, const uint8_t *at, size_t n_runs)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2")) {
		add_runs_avx2(adler, at, n_runs);
		return;
	}
#endif
	add_runs(adler, at, n_runs);
}

uint32_t adler32_update(uint32_t checksum, struct bytes data)
{
	const size_t run_size = (size_t)ROWS_PER_RUN * COLUMNS;
	struct adler adler = { checksum & 0xffff, checksum >> 16 };

	for (size_t at = 0; at < data.n;) {
		size_t n_runs = MIN((data.n - at) / run_size, MAX_ROWS / ROWS_PER_RUN);

		add_bulk(&adler, data.at + at, n_runs);
		for (at += n_runs * run_size; at < data.n && data.n - at < run_size; at++) {
			adler.sum += data.at[at];
			adler.sum_of_sums += adler.sum;
		}
		adler.sum %= MODULUS;
		adler.sum_of_sums %= MODULUS;
	}
	return (uint32_t)(adler.sum_of_sums << 16 | adler.sum);
}
