/* sample.h - a hit as the bytes of a sample, for reading and for writing. */
#pragma once

#include "base/out.h"
#include "event/source.h"

struct header_meta;
struct header;

/* A hit as the raw data of a sample:
 *
 *   common fields | addresses | a slot for each value | tail | the slots' text | u16 tail's offset
 *
 * perf sees the slots. The tail, which no format declares, holds whatever else it takes to give the
 * event back. An event that keeps the kernel's format has the kernel's bytes before its tail. */

#define SAMPLE_COMMON_SIZE 8
#define SAMPLE_NUMBER_SLOT 8
#define SAMPLE_TEXT_SLOT 4 /* u32 length << 16 | offset */

/* How perf's text shows a value. */
enum sample_shape {
	SAMPLE_SIGNED,
	SAMPLE_UNSIGNED,
	SAMPLE_HEX,
	SAMPLE_ADDRESS, /* in hex, with content behind it that perf does not see */
	SAMPLE_QUOTED,
	SAMPLE_TEXT, /* as print_value() has it */
};

enum sample_shape sample_shape(const struct field *field);

static inline bool sample_is_number(enum sample_shape shape)
{
	return shape != SAMPLE_QUOTED && shape != SAMPLE_TEXT;
}

/* As value_shown_status(), but an address is there even if its content is not. */
enum value_status sample_status(const struct field *field, enum sample_shape shape,
				const struct value *v);

/* What the slot of a value holds that is present and has a number's shape. */
uint64_t sample_number(const struct field *field, enum sample_shape shape, const struct value *v);

/* How many bytes at the start of `text` perf's text shows as they are. */
size_t sample_plain_length(struct bytes text);

/* Holds the values of the latest hit. */
struct sample_reader {
	const struct header_meta *meta;
	struct value *values;
	struct address_names *symbols;
	struct event_context *context;
	uint64_t *counters;
	uint8_t *room;
};

/* False if the types are too large to be real. */
bool sample_reader_init(struct sample_reader *h, const struct header_meta *meta, struct arena *a);

/* Fills what the record's other parts do not say, and cuts the tail off `raw`. False on damage. */
bool sample_read(struct sample_reader *h, struct bytes *raw, struct event *event);

/* Values as perf's text has them. A recording stores these, so that perf prints the same. */
void sample_print_escaped(struct out *o, struct bytes text);
void sample_print_value(struct out *o, const struct field *field, const struct value *v);
void sample_print_context(struct out *o, const struct event *event); /* " NAME=VALUE" for each */

/* The mark for the desc's `shared_with`, fit to stand in a print fmt. */
void sample_print_shared(struct out *o, const struct event_desc *desc);

/* With _ for each character that perf allows in no name. */
void sample_print_identifier(struct out *o, const char *name);

/* A hit's values as the raw data of a sample. */

/* Replaces what `raw` holds, and gives the event whose format it has. NULL if the hit does not fit
 * a record even without its largest values. */
struct header_event *sample_write(const struct header *head, const struct source_info *info,
				  const struct event *event, struct out *raw);
