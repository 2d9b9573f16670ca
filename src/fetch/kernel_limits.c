#include "fetch/kernel_limits.h"

const struct kernel_limits kernel_limits_usual = {
	.record_bytes = 3072,
	.args = 128,
	.array_elements = 64,
	.line_text = 4094,
	.fetch_text = 63,
	.filter_text = 4095,
	.arg_name = 32,
	.event_name = 63,
	.has_arrays = true,
	.has_immediates = true,
	.has_strings = true,
};

#define SMALL_RECORD_BYTES 2048
#define KERNELS_OWN_BYTES 48 /* the common fields, the probe's addresses and the alignment */
#define MOST_SINGLE_WORDS 2
#define LONGEST_TYPE ":x64[64]"
#define LONGEST_GLOBAL "-2147483648(%ip)"
#define LONGEST_PLACE "p:/ :0x1234567890123456(0x1234567890123456) "
/* What a fetch's text grows by when its last read moves on. */
#define OFFSET_GROWTH 3

/* The packer's own arguments: the site's number, the words that pair a call with its return, and
 * the typed copies that the kernel's filter tests. */
static const struct line_load packers_share = { .bytes = 192, .args = 20, .text = 400 };

struct kernel_limits kernel_limits_for_small_records(void)
{
	struct kernel_limits limits = kernel_limits_usual;

	limits.record_bytes = SMALL_RECORD_BYTES - KERNELS_OWN_BYTES;
	limits.has_strings = false;
	return limits;
}

bool kernel_limits_hold_line(const struct kernel_limits *limits, struct line_load load)
{
	size_t head = strlen(LONGEST_PLACE) + 2 * limits->event_name + KERNEL_LIMITS_PATH_TEXT;

	return load.bytes <= limits->record_bytes && load.args <= limits->args &&
	       head + load.text <= limits->line_text;
}

/* The entry's fetches count with the hit's, since one address can serve as both. */
bool kernel_limits_hold_program(const struct kernel_limits *limits, const struct program *p,
				const struct arch *arch)
{
	struct line_load load = packers_share;

	for (size_t i = 0; i < p->n_fetches; i++)
		kernel_limits_add_fetch(limits, &p->fetches[i], arch, &load);
	return kernel_limits_hold_line(limits, load);
}

size_t kernel_limits_program_bytes(const struct kernel_limits *limits)
{
	return limits->record_bytes - packers_share.bytes;
}

static size_t count_digits(uint64_t number, unsigned base)
{
	size_t n = 1;

	for (; number >= base; number /= base)
		n++;
	return n;
}

static size_t root_length(const struct fetch *f, const struct arch *arch, uint32_t skip)
{
	if (f->root == FETCH_REGISTER)
		return strlen("%") + strlen(arch->reg_name(f->reg));
	if (f->root == FETCH_GLOBAL)
		return strlen(LONGEST_GLOBAL);
	return strlen("@0x") + count_digits(f->address + (f->depth ? 0 : skip), 16);
}

/* The length of what program_print_fetch() gives, for any probe. */
static size_t text_length(const struct fetch *f, const struct arch *arch, uint32_t skip)
{
	size_t length = root_length(f, arch, skip);

	for (size_t i = 0; i < f->depth; i++) {
		int64_t offset = (int64_t)f->offsets[i] + (i + 1 == f->depth ? skip : 0);

		length += strlen("+()") + count_digits((uint64_t)MAX(offset, -offset), 10);
	}
	return length;
}

bool kernel_limits_hold_fetch(const struct fetch *f, const struct arch *arch)
{
	return text_length(f, arch, 0) + strlen(LONGEST_TYPE) + OFFSET_GROWTH <=
	       kernel_limits_usual.fetch_text;
}

bool kernel_limits_use_arrays(const struct kernel_limits *limits, const struct fetch *f)
{
	return limits->has_arrays && f->size / 8 > MOST_SINGLE_WORDS;
}

size_t kernel_limits_count_arrays(const struct kernel_limits *limits, size_t words)
{
	return round_up(words, limits->array_elements) / limits->array_elements;
}

void kernel_limits_add_fetch(const struct kernel_limits *limits, const struct fetch *f,
			     const struct arch *arch, struct line_load *load)
{
	size_t words = f->size / 8;
	size_t n = kernel_limits_use_arrays(limits, f) ? kernel_limits_count_arrays(limits, words)
						       : words;
	size_t longest = MAX(text_length(f, arch, 0), text_length(f, arch, f->size));

	load->bytes += f->size;
	load->args += n;
	load->text += n * (strlen(" w100=") + longest + strlen(LONGEST_TYPE));
}
