#include "check.h"
#include "compress/compress.h"

TEST(gives_the_standard_check_value)
{
	CHECK_EQ(t, "digits", crc32_update(0, (struct bytes){ (const uint8_t *)"123456789", 9 }),
		 0xcbf43926);
	CHECK_EQ(t, "nothing", crc32_update(0, (struct bytes){ 0 }), 0);
}

TEST(is_the_same_in_bulk_and_byte_by_byte)
{
	uint8_t data[100];
	uint32_t crc = 0;

	for (size_t n = 0; n < sizeof(data); n++) {
		data[n] = test_random(t);
		crc = crc32_update(crc, (struct bytes){ data + n, 1 });
		CHECK_EQ(t, "prefix", crc32_update(0, (struct bytes){ data, n + 1 }), crc);
	}
}
