/* print.h - values as text and as JSON. */
#pragma once

#include "base/out.h"
#include "value/value.h"

/* Binary floating-point numbers as the shortest decimal that reads back as the same
 * number. Works on the bits alone, so the host's own long double plays no part. */

enum real_format {
	REAL_BINARY32,
	REAL_BINARY64,
	REAL_X87, /* 10 bytes */
	REAL_BINARY128,
};

/* As in 19.5, 100, -0, 0.001, 1e+16, 2.5e-07, inf, -inf, nan. */
void real_print(struct out *o, enum real_format format, const uint8_t *bytes);

/* Values by their type. Whatever the bytes, text holds no control character, and JSON is
 * valid UTF-8. */

#define PRINT_MAX_NAMES 64

/* The names of the globals that some addresses lie in. */
struct address_names {
	size_t n;
	struct address_name {
		uint64_t address;
		const char *name;
	} at[PRINT_MAX_NAMES];
};

/* Whether it is a pointer or a word in hex, and not missing. */
bool print_is_address(const struct vtype *type, const struct value *v);

/* NULL unless the value is one of those addresses. `names` may be NULL. */
const char *print_name_of(const struct address_names *names, const struct vtype *type,
			  const struct value *v);

/* As print_value(), with each of those addresses as 0x404070<table+16>. */
void print_with_names(struct out *o, const struct address_names *names, const struct vtype *type,
		      const struct value *v);

/* 42, 1.5, true, OPEN, READ|WRITE, 0x7ffd1c, "text", "cut"..., {x=1, y=2}, [1, 2], <null>. */
void print_value(struct out *o, const struct vtype *type, const struct value *v);

/* A missing value, or part of one, is null. */
void print_json_value(struct out *o, const struct vtype *type, const struct value *v);

/* With its quotes. */
void print_json_string(struct out *o, struct bytes text);
void print_json_text(struct out *o, const char *text);

/* The shortest text that reads back as the same number; nan, inf and -inf as such. */
void print_double(struct out *o, double number);

/* Three figures and a unit: "812ns", "1.25ms". */
void print_duration(struct out *o, uint64_t ns);

/* Quoted if need be, and never a formula to a spreadsheet. */
void print_csv_cell(struct out *o, struct bytes text);

/* The inside of a JSON string, for one that is made of several pieces. */
void print_json_piece(struct out *o, const char *text);

/* The mark of a hit whose function shares its code with others: " [shared with a, b]", or
 * ,"shared_with":["a","b"]. Nothing without `others`. */
void print_shared(struct out *o, const struct strings *others);
void print_json_shared(struct out *o, const struct strings *others);
