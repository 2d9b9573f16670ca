/* crc32.c - the reflected CRC-32 of IEEE 802.3, sixteen bytes a step. */
#include <pthread.h>

#include "compress/compress.h"

#define POLYNOMIAL 0xedb88320u

/* tables[k][b] is the remainder of byte b followed by k zero bytes. */
static uint32_t tables[16][256];

static void fill_tables(void)
{
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint32_t crc = byte;

		for (size_t k = 0; k < COUNT(tables); k++) {
			for (int bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
			tables[k][byte] = crc;
		}
	}
}

static inline uint32_t fold_word(uint32_t word, size_t zeros)
{
	return tables[zeros + 3][word & 0xff] ^ tables[zeros + 2][word >> 8 & 0xff] ^
	       tables[zeros + 1][word >> 16 & 0xff] ^ tables[zeros][word >> 24];
}

uint32_t crc32_update(uint32_t crc, struct bytes data)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const uint8_t *at = data.at;
	size_t n = data.n;

	pthread_once(&once, fill_tables);
	crc = ~crc;
	for (; n >= 16; n -= 16, at += 16)
		crc = fold_word(load_le(at + 12, 4), 0) ^ fold_word(load_le(at + 8, 4), 4) ^
		      fold_word(load_le(at + 4, 4), 8) ^ fold_word(load_le(at, 4) ^ crc, 12);
	for (; n; n--)
		crc = crc >> 8 ^ tables[0][(crc ^ *at++) & 0xff];
	return ~crc;
}
