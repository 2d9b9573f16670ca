#include "value/print.h"

#include <ctype.h>

#include "value/choice.h"

/* The digits come from Steele and White's free-format method: the number is an exact fraction,
 * and digits are taken from it until what is left falls inside the interval that rounds to it. */

#define MAX_LIMBS 264 /* the 2^16494 under the least binary128, and some room */
#define MAX_DIGITS 40
#define FIXED_FROM (-3)
#define FIXED_UP_TO 16

/* Lets the compiler unroll the two-limb case, which covers most numbers. */
#define SPECIALISED static inline __attribute__((always_inline))

typedef unsigned __int128 wide;

static const struct float_layout {
	unsigned size, fraction_bits, exponent_bits;
	bool stores_leading_bit;
} layouts[] = {
	[REAL_BINARY32] = { 4, 23, 8, false },
	[REAL_BINARY64] = { 8, 52, 11, false },
	[REAL_X87] = { 10, 63, 15, true },
	[REAL_BINARY128] = { 16, 112, 15, false },
};

/* significand * 2^exponent */
struct float_parts {
	wide significand;
	int exponent;
	bool negative, infinite, nan;
	bool closer_below; /* at a power of two, the lower neighbour is half as far */
};

/* 0.DIGITS * 10^point */
struct decimal {
	char digits[MAX_DIGITS];
	int n, point;
};

static struct float_parts decode(enum real_format format, const uint8_t *bytes)
{
	const struct float_layout *l = &layouts[format];
	wide bits = load_le(bytes, l->size), leading = (wide)1 << l->fraction_bits;

	if (l->size > 8)
		bits |= (wide)load_le(bytes + 8, l->size - 8) << 64;

	unsigned significand_bits = l->fraction_bits + l->stores_leading_bit;
	int top = (1 << l->exponent_bits) - 1;
	int biased = (int)(bits >> significand_bits) & top;
	wide fraction = bits & (leading - 1);
	bool has_leading = l->stores_leading_bit ? (bits & leading) != 0 : biased != 0;

	return (struct float_parts){
		.significand = has_leading ? fraction | leading : fraction,
		.exponent = MAX(biased, 1) - top / 2 - (int)l->fraction_bits,
		.negative = bits >> (significand_bits + l->exponent_bits),
		.infinite = biased == top && !fraction,
		/* The x87 takes a large number without its leading bit as invalid. */
		.nan = (biased == top && fraction) || (biased && !has_leading),
		.closer_below = !fraction && biased > 1,
	};
}

SPECIALISED void big_set(uint64_t *big, size_t n, wide value, unsigned shift)
{
	for (size_t i = 0; i < n; i++) {
		long from = (long)i * 64 - shift;

		if (from <= -64 || from >= 128)
			big[i] = 0;
		else
			big[i] = (uint64_t)(from < 0 ? value << -from : value >> from);
	}
}

SPECIALISED void big_multiply(uint64_t *big, size_t n, uint64_t factor)
{
	wide carry = 0;

	for (size_t i = 0; i < n; i++, carry >>= 64) {
		carry += (wide)big[i] * factor;
		big[i] = (uint64_t)carry;
	}
}

SPECIALISED void big_scale(uint64_t *big, size_t n, int power_of_ten)
{
	uint64_t factor = 1;

	for (; power_of_ten >= 19; power_of_ten -= 19)
		big_multiply(big, n, UINT64_C(10000000000000000000));
	while (power_of_ten-- > 0)
		factor *= 10;
	big_multiply(big, n, factor);
}

SPECIALISED void big_subtract(uint64_t *big, const uint64_t *less, size_t n)
{
	uint64_t borrow = 0;

	for (size_t i = 0; i < n; i++) {
		wide difference = (wide)big[i] - less[i] - borrow;

		big[i] = (uint64_t)difference;
		borrow = (uint64_t)(difference >> 127);
	}
}

SPECIALISED int big_compare(const uint64_t *a, const uint64_t *b, size_t n)
{
	while (n--)
		if (a[n] != b[n])
			return a[n] < b[n] ? -1 : 1;
	return 0;
}

/* Compares a + b with c. */
SPECIALISED int big_compare_sum(const uint64_t *a, const uint64_t *b, const uint64_t *c, size_t n)
{
	wide carry = 0;
	int order = 0;

	for (size_t i = 0; i < n; i++, carry >>= 64) {
		carry += (wide)a[i] + b[i];
		if ((uint64_t)carry != c[i])
			order = (uint64_t)carry < c[i] ? -1 : 1;
	}
	return order;
}

static int bit_length(wide value)
{
	uint64_t high = (uint64_t)(value >> 64);

	return high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll((uint64_t)value);
}

/* The number is rest/unit; the midpoints to its neighbours lie above/unit and below/unit away.
 * `room` holds these four numbers, of `n` limbs each. */
SPECIALISED void find_digits(const struct float_parts *b, uint64_t *room, size_t n,
			     struct decimal *d)
{
	uint64_t *rest = room, *unit = room + n, *above = room + 2 * n, *below = room + 3 * n;
	unsigned up = MAX(b->exponent, 0), down = MAX(-b->exponent, 0);
	/* A midpoint itself reads back as the even neighbour. */
	int slack = !(b->significand & 1);

	big_set(rest, n, b->significand, up + 2);
	big_set(unit, n, 4, down);
	big_set(above, n, 2, up);
	big_set(below, n, b->closer_below ? 1 : 2, up);

	/* Never too high, and raised below. */
	d->point = (int)((bit_length(b->significand) + b->exponent - 1) * 0.30102999566398120);
	big_scale(unit, n, d->point);
	big_scale(rest, n, -d->point);
	big_scale(above, n, -d->point);
	big_scale(below, n, -d->point);
	for (; big_compare_sum(rest, above, unit, n) + slack > 0; d->point++)
		big_multiply(unit, n, 10);

	for (bool done = false; !done && d->n < MAX_DIGITS;) {
		int digit = 0;

		big_multiply(rest, n, 10);
		big_multiply(above, n, 10);
		big_multiply(below, n, 10);
		for (; big_compare(rest, unit, n) >= 0; digit++)
			big_subtract(rest, unit, n);

		bool down_fits = big_compare(rest, below, n) - slack < 0;
		bool up_fits = big_compare_sum(rest, above, unit, n) + slack > 0;
		if (up_fits && (!down_fits || big_compare_sum(rest, rest, unit, n) + digit % 2 > 0))
			digit++;
		d->digits[d->n++] = (char)('0' + digit);
		done = down_fits || up_fits;
	}
}

static void to_decimal(const struct float_parts *b, struct decimal *d)
{
	uint64_t room[4 * MAX_LIMBS];
	int bits = MAX(bit_length(b->significand) + MAX(b->exponent, 0), -b->exponent) + 12;

	if (bits <= 128)
		find_digits(b, room, 2, d);
	else
		find_digits(b, room, (size_t)bits / 64 + 1, d);
}

static void print_scientific(struct out *o, const struct decimal *d)
{
	int exponent = d->point - 1;

	out_char(o, d->digits[0]);
	if (d->n > 1)
		out_char(o, '.');
	out_bytes(o, d->digits + 1, d->n - 1);
	out_str(o, exponent < 0 ? "e-" : "e+");
	out_padded(o, exponent < 0 ? -exponent : exponent, 2, '0');
}

static void print_decimal(struct out *o, const struct decimal *d)
{
	if (d->point < FIXED_FROM || d->point > MAX(FIXED_UP_TO, d->n)) {
		print_scientific(o, d);
	} else if (d->point <= 0) {
		out_str(o, "0.");
		out_repeat(o, '0', -d->point);
		out_bytes(o, d->digits, d->n);
	} else if (d->point >= d->n) {
		out_bytes(o, d->digits, d->n);
		out_repeat(o, '0', d->point - d->n);
	} else {
		out_bytes(o, d->digits, d->point);
		out_char(o, '.');
		out_bytes(o, d->digits + d->point, d->n - d->point);
	}
}

static bool real_is_finite(enum real_format format, const uint8_t *bytes)
{
	struct float_parts b = decode(format, bytes);

	return !b.nan && !b.infinite;
}

void real_print(struct out *o, enum real_format format, const uint8_t *bytes)
{
	struct float_parts b = decode(format, bytes);
	struct decimal d = { 0 };

	if (b.negative && !b.nan)
		out_char(o, '-');
	if (b.nan || b.infinite) {
		out_str(o, b.nan ? "nan" : "inf");
	} else if (!b.significand) {
		out_char(o, '0');
	} else {
		to_decimal(&b, &d);
		print_decimal(o, &d);
	}
}

/* Values by their type. */

#define CUT_MARK "..."

typedef unsigned __int128 wide;

enum syntax {
	AS_TEXT,
	AS_JSON,
};

static struct bytes bytes_of(const char *text)
{
	return (struct bytes){ (const uint8_t *)text, strlen(text) };
}

static void put_hex_byte(struct out *o, const char *prefix, uint8_t byte)
{
	out_str(o, prefix);
	out_char(o, "0123456789abcdef"[byte >> 4]);
	out_char(o, "0123456789abcdef"[byte & 15]);
}

/* Writes the escape for what starts at `at`, and gives the number of bytes that it stands for. */
static size_t put_escape(struct out *o, enum syntax syntax, const uint8_t *at, size_t n)
{
	static const char letters[] = {
		['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['"'] = '"', ['\''] = '\'', ['\\'] = '\\',
	};
	uint32_t code = 0;
	size_t length = out_decode_utf8(at, n, &code);

	if (*at < sizeof(letters) && letters[*at]) {
		out_char(o, '\\');
		out_char(o, letters[*at]);
	} else if (syntax == AS_TEXT) {
		put_hex_byte(o, "\\x", *at);
	} else if (*at < 0x80) {
		put_hex_byte(o, "\\u00", *at);
	} else if (length) {
		out_printf(o, "\\u%04x", (unsigned)code);
		return length;
	} else {
		out_str(o, "\\ufffd");
	}
	return 1;
}

static void put_escaped(struct out *o, enum syntax syntax, struct bytes text, uint8_t quote)
{
	size_t clean = 0;

	for (size_t i = 0; i < text.n;) {
		uint8_t c = text.at[i];
		size_t length = c >= 0x20 && c < 0x7f ? c != quote && c != '\\'
						      : out_printable_utf8(text.at + i, text.n - i);

		if (!length) {
			out_bytes(o, text.at + clean, i - clean);
			i += put_escape(o, syntax, text.at + i, text.n - i);
			clean = i;
		}
		i += length;
	}
	if (clean < text.n)
		out_bytes(o, text.at + clean, text.n - clean);
}

static void put_quoted(struct out *o, enum syntax syntax, struct bytes text, uint8_t quote)
{
	out_char(o, quote);
	put_escaped(o, syntax, text, quote);
	out_char(o, quote);
}

void print_json_string(struct out *o, struct bytes text)
{
	put_quoted(o, AS_JSON, text, '"');
}

void print_json_text(struct out *o, const char *text)
{
	print_json_string(o, bytes_of(text));
}

void print_json_piece(struct out *o, const char *text)
{
	put_escaped(o, AS_JSON, bytes_of(text), '"');
}

/* Around what is a bare word in text and a string in JSON. */
static void put_word_edge(struct out *o, enum syntax syntax)
{
	if (syntax == AS_JSON)
		out_char(o, '"');
}

static void put_name(struct out *o, enum syntax syntax, struct bytes name)
{
	put_escaped(o, syntax, name, syntax == AS_JSON ? '"' : 0);
}

static void put_unsigned(struct out *o, wide number)
{
	const uint64_t chunk = UINT64_C(10000000000000000000);

	if (number >> 64) {
		put_unsigned(o, number / chunk);
		out_padded(o, (uint64_t)(number % chunk), 19, '0');
	} else {
		out_u64(o, (uint64_t)number);
	}
}

static void put_integer(struct out *o, const struct vtype *type, wide bits)
{
	if (bits >> 127 && value_type_is_signed(type)) {
		out_char(o, '-');
		bits = -bits;
	}
	put_unsigned(o, bits);
}

static void put_hex(struct out *o, wide bits)
{
	out_str(o, "0x");
	if (bits >> 64) {
		out_hex(o, (uint64_t)(bits >> 64));
		out_repeat(o, '0', (size_t)__builtin_clzll((uint64_t)bits | 1) / 4);
	}
	out_hex(o, (uint64_t)bits);
}

static void put_address(struct out *o, enum syntax syntax, wide bits)
{
	put_word_edge(o, syntax);
	put_hex(o, bits);
	put_word_edge(o, syntax);
}

static void put_float(struct out *o, enum syntax syntax, unsigned size, const uint8_t *bytes)
{
	enum real_format format = size == 4    ? REAL_BINARY32
				  : size == 8  ? REAL_BINARY64
				  : size == 10 ? REAL_X87
					       : REAL_BINARY128;
	bool is_quoted = syntax == AS_JSON && !real_is_finite(format, bytes);

	if (is_quoted)
		out_char(o, '"');
	real_print(o, format, bytes);
	if (is_quoted)
		out_char(o, '"');
}

void print_double(struct out *o, double number)
{
	real_print(o, REAL_BINARY64, (const uint8_t *)&number);
}

static uint64_t enumerator_bits(const struct vtype *type, uint32_t i)
{
	return bits_low(type->enumerators[i].value, type->size * 8);
}

static bool is_one_bit(uint64_t bits)
{
	return bits && !(bits & (bits - 1));
}

/* The bits that have names of their own, or 0 if the enum is not one of flags. Flags may come with
 * a few masks; an enum that counts 0, 1, 2 only looks like them. */
static uint64_t flag_bits(const struct vtype *type)
{
	uint64_t flags = 0, masked = 0;
	int masks = 0;
	bool has_zero = false;

	for (uint32_t i = 0; i < type->count; i++) {
		uint64_t bits = enumerator_bits(type, i);

		if (is_one_bit(bits)) {
			flags |= bits;
		} else if (bits) {
			masked |= bits;
			masks++;
		} else {
			has_zero = true;
		}
	}

	int n = __builtin_popcountll(flags);
	bool counts_up = (flags == 3 && (has_zero || masks)) ||
			 (flags == 7 && masks && masked < 8 && (masks > 1 || masked == 3));
	return n < 2 || masks >= n || masked & ~flags || counts_up ? 0 : flags;
}

static void put_flags(struct out *o, enum syntax syntax, const struct vtype *type, uint64_t bits)
{
	put_word_edge(o, syntax);
	for (uint32_t i = 0; i < type->count; i++) {
		uint64_t flag = enumerator_bits(type, i);

		if (!is_one_bit(flag) || !(bits & flag))
			continue;
		put_name(o, syntax, bytes_of(type->enumerators[i].name));
		bits &= ~flag;
		if (bits)
			out_char(o, '|');
	}
	if (bits)
		put_hex(o, bits);
	put_word_edge(o, syntax);
}

static void put_enum(struct out *o, enum syntax syntax, const struct vtype *type, wide bits)
{
	uint64_t low = bits_low((uint64_t)bits, type->size * 8);
	bool fits = !(bits >> 64) || (value_type_is_signed(type) && !(~bits >> 63));

	for (uint32_t i = 0; fits && i < type->count; i++) {
		if (enumerator_bits(type, i) == low) {
			put_word_edge(o, syntax);
			put_name(o, syntax, bytes_of(type->enumerators[i].name));
			put_word_edge(o, syntax);
			return;
		}
	}
	if (fits && low & flag_bits(type))
		put_flags(o, syntax, type, low);
	else
		put_integer(o, type, bits);
}

/* Exactly, and as Go writes it: 1h2m3.5s, 250ms. */
static void put_exact_duration(struct out *o, int64_t signed_ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	const uint64_t minute = 60 * NS_PER_SECOND, hour = 60 * minute;
	uint64_t ns = signed_ns < 0 ? -(uint64_t)signed_ns : (uint64_t)signed_ns, one = 1;
	size_t unit = 0;

	if (signed_ns < 0)
		out_char(o, '-');
	if (ns >= hour) {
		out_u64(o, ns / hour);
		out_char(o, 'h');
	}
	if (ns >= minute) {
		out_u64(o, ns % hour / minute);
		out_char(o, 'm');
	}
	for (; unit + 1 < COUNT(units) && (!ns || ns >= one * 1000); unit++)
		one *= 1000;
	out_u64(o, ns % minute / one);
	if (ns %= one)
		out_char(o, '.');
	for (; ns; ns %= one) {
		one /= 10;
		out_char(o, (char)('0' + ns / one));
	}
	out_str(o, units[unit]);
}

static void put_scalar(struct out *o, enum syntax syntax, const struct vtype *type,
		       const uint8_t *bytes)
{
	wide bits = value_bits(type, bytes);
	uint8_t utf8[4];
	size_t n_utf8 = type->form == FORM_CHARACTER ? out_encode_utf8((uint64_t)bits, utf8) : 0;

	if (type->kind == VT_HEX || type->kind == VT_POINTER)
		put_address(o, syntax, bits);
	else if (type->form == FORM_DURATION && syntax == AS_TEXT)
		put_exact_duration(o, (int64_t)bits);
	else if (type->kind == VT_ENUM)
		put_enum(o, syntax, type, bits);
	else if (type->kind == VT_BOOL && bits <= 1)
		out_str(o, bits ? "true" : "false");
	else if (type->kind == VT_CHAR && syntax == AS_TEXT)
		put_quoted(o, syntax, (struct bytes){ bytes, 1 }, '\'');
	else if (n_utf8 && syntax == AS_TEXT)
		put_quoted(o, syntax, (struct bytes){ .at = utf8, .n = n_utf8 }, '\'');
	else
		put_integer(o, type, bits);
}

static void put_text(struct out *o, enum syntax syntax, const struct vtype *type,
		     const struct value *v)
{
	struct bytes text;

	if (!value_text(type, v, &text)) {
		put_address(o, syntax, value_head_at(v->bytes).address);
		return;
	}
	if ((type->kind == VT_CODE || (type->is_hex && text.n)) && syntax == AS_TEXT)
		put_name(o, syntax, text);
	else
		put_quoted(o, syntax, text, '"');
	if (syntax == AS_TEXT && value_ends_early(type, v))
		out_str(o, CUT_MARK);
}

bool print_is_address(const struct vtype *type, const struct value *v)
{
	return (type->kind == VT_POINTER || type->kind == VT_HEX) && type->size == 8 &&
	       !value_shown_status(type, v);
}

const char *print_name_of(const struct address_names *names, const struct vtype *type,
			  const struct value *v)
{
	for (size_t i = 0; names && i < names->n && print_is_address(type, v); i++)
		if (names->at[i].address == load_le(v->bytes, 8))
			return names->at[i].name;
	return NULL;
}

static void put_value(struct out *o, const struct address_names *names, enum syntax syntax,
		      const struct vtype *type, const struct value *v);

static void put_comma(struct out *o, enum syntax syntax)
{
	out_char(o, ',');
	if (syntax == AS_TEXT)
		out_char(o, ' ');
}

static void put_elements(struct out *o, const struct address_names *names, enum syntax syntax,
			 const struct vtype *type, const struct value *v)
{
	size_t n = value_count(type, v);

	out_char(o, '[');
	for (size_t i = 0; i < n; i++) {
		struct value element = value_element(type, v, i);

		if (i)
			put_comma(o, syntax);
		put_value(o, names, syntax, type->element, &element);
	}
	if (syntax == AS_TEXT && value_ends_early(type, v))
		out_str(o, n ? ", " CUT_MARK : CUT_MARK);
	out_char(o, ']');
}

static void put_members(struct out *o, const struct address_names *names, enum syntax syntax,
			const struct vtype *type, const struct value *v, size_t *printed)
{
	for (uint32_t i = 0; i < type->count; i++) {
		const struct vtype_member *member = &type->members[i];
		uint8_t room[16];
		struct value part = value_member(member, v, room);

		if (value_member_is_flattened(member)) {
			put_members(o, names, syntax, member->type, &part, printed);
			continue;
		}
		if ((*printed)++)
			put_comma(o, syntax);
		put_word_edge(o, syntax);
		put_name(o, syntax, bytes_of(member->name));
		put_word_edge(o, syntax);
		out_char(o, syntax == AS_JSON ? ':' : '=');
		put_value(o, names, syntax, member->type, &part);
	}
}

static void put_missing(struct out *o, enum syntax syntax, enum value_status status)
{
	if (syntax == AS_JSON) {
		out_str(o, "null");
		return;
	}
	out_char(o, '<');
	out_str(o, value_reason(status));
	if (status == VALUE_VECTOR_REGISTER || status == VALUE_THREAD_LOCAL)
		out_str(o, ": needs --pause");
	out_char(o, '>');
}

static void put_tuple(struct out *o, const struct address_names *names, enum syntax syntax,
		      const struct vtype *type, const struct value *v)
{
	out_char(o, syntax == AS_JSON ? '[' : '(');
	for (uint32_t i = 0; i < type->count; i++) {
		uint8_t room[16];
		struct value part = value_member(&type->members[i], v, room);

		if (i)
			put_comma(o, syntax);
		put_value(o, names, syntax, type->members[i].type, &part);
	}
	out_char(o, syntax == AS_JSON ? ']' : ')');
}

/* Ok(12), None, Square{side=9} */
static void put_rust_enum(struct out *o, const struct address_names *names,
			  const struct vtype *type, const struct value *v)
{
	struct value name = value_member(type->members, v, NULL), fields;
	const struct vtype_member *live = choice_live(type, v, &fields);

	put_value(o, names, AS_TEXT, type->members->type, &name);
	if (!live)
		return;

	const struct vtype *inner = live->type;
	if (inner->kind == VT_STRUCT && inner->count && str_equal(inner->members->name, "__0"))
		put_tuple(o, names, AS_TEXT, inner, &fields);
	else
		put_value(o, names, AS_TEXT, inner, &fields);
}

/* Whether it ends in a bare nullopt, which would pass for that of an optional around it. */
static bool is_empty_optional(const struct vtype *type, struct value v)
{
	type = choice_open(type, &v);
	return type->form == FORM_OPTIONAL && !choice_status(type, &v);
}

/* False if it is shown as its members after all. */
static bool put_form(struct out *o, const struct address_names *names, enum syntax syntax,
		     const struct vtype *type, const struct value *v)
{
	static const char *const nothing[FORM_COUNT] = {
		[FORM_OPTIONAL] = "nullopt", [FORM_VARIANT] = "valueless", [FORM_INTERFACE] = "nil"
	};
	struct value part;
	const struct vtype_member *live =
		choice_hides_others(type) ? choice_live(type, v, &part) : NULL;

	if (type->form == FORM_TUPLE) {
		put_tuple(o, names, syntax, type, v);
	} else if (type->form == FORM_RUST_ENUM && syntax == AS_TEXT) {
		put_rust_enum(o, names, type, v);
	} else if (choice_hides_others(type) && !live) {
		out_str(o, syntax == AS_JSON ? "null" : nothing[type->form]);
	} else if (live && type->form == FORM_OPTIONAL && syntax == AS_TEXT &&
		   is_empty_optional(live->type, part)) {
		out_str(o, "optional(");
		put_value(o, names, syntax, live->type, &part);
		out_str(o, ")");
	} else if (live && choice_is_transparent(type)) {
		put_value(o, names, syntax, live->type, &part);
	} else if (live && syntax == AS_TEXT) {
		struct value name = value_member(type->members, v, NULL), held = part;
		bool is_struct = choice_open(live->type, &held)->kind == VT_STRUCT &&
				 !value_shown_status(live->type, &part);

		put_value(o, names, syntax, type->members->type, &name);
		out_str(o, is_struct ? "" : "(");
		put_value(o, names, syntax, live->type, &part);
		out_str(o, is_struct ? "" : ")");
	} else {
		return false;
	}
	return true;
}

static void put_value(struct out *o, const struct address_names *names, enum syntax syntax,
		      const struct vtype *type, const struct value *v)
{
	enum value_status status = value_shown_status(type, v);
	size_t printed = 0;

	if (status != VALUE_OK) {
		put_missing(o, syntax, status);
		return;
	}
	switch (type->kind) {
	case VT_FLOAT:
		if (value_scalar_type(VT_FLOAT, type->size))
			put_float(o, syntax, type->size, v->bytes);
		else
			put_missing(o, syntax, VALUE_UNSUPPORTED);
		break;
	case VT_TEXT:
	case VT_STRING:
	case VT_CODE:
		put_text(o, syntax, type, v);
		break;
	case VT_ARRAY:
	case VT_SLICE:
		put_elements(o, names, syntax, type, v);
		break;
	case VT_STRUCT:
		if (put_form(o, names, syntax, type, v))
			break;
		out_char(o, '{');
		put_members(o, names, syntax, type, v, &printed);
		out_char(o, '}');
		break;
	default:
		put_scalar(o, syntax, type, v->bytes);
	}

	const char *name = print_name_of(names, type, v);
	if (name) {
		out_char(o, '<');
		out_safe(o, name);
		out_char(o, '>');
	}
}

void print_with_names(struct out *o, const struct address_names *names, const struct vtype *type,
		      const struct value *v)
{
	put_value(o, names, AS_TEXT, type, v);
}

void print_value(struct out *o, const struct vtype *type, const struct value *v)
{
	put_value(o, NULL, AS_TEXT, type, v);
}

void print_json_value(struct out *o, const struct vtype *type, const struct value *v)
{
	put_value(o, NULL, AS_JSON, type, v);
}

void print_duration(struct out *o, uint64_t ns)
{
	static const char *const units[] = { "us", "ms", "s" };
	uint64_t step = 10; /* what the last figure is worth, in ns */

	if (ns < 1000) {
		out_u64(o, ns);
		out_str(o, "ns");
		return;
	}
	for (unsigned i = 0;; i++, step *= 10) {
		uint64_t figures = ns / step + (ns % step >= step / 2);
		unsigned decimals = 2 - i % 3, one = decimals == 2 ? 100 : decimals ? 10 : 1;

		if (figures >= 1000 && step < NS_PER_SECOND)
			continue;
		out_u64(o, figures / one);
		if (decimals) {
			out_char(o, '.');
			out_padded(o, figures % one, decimals, '0');
		}
		out_str(o, units[i / 3]);
		return;
	}
}

static size_t skip_digits(struct bytes text, size_t i)
{
	while (i < text.n && isdigit(text.at[i]))
		i++;
	return i;
}

static bool is_negative_number(struct bytes text)
{
	size_t i = skip_digits(text, 1);

	if (text.at[0] != '-' || i == 1)
		return false;
	if (i < text.n && text.at[i] == '.')
		i = skip_digits(text, i + 1);
	if (i + 2 < text.n && text.at[i] == 'e' && (text.at[i + 1] == '+' || text.at[i + 1] == '-'))
		i = skip_digits(text, i + 2);
	return i == text.n;
}

static bool looks_like_formula(struct bytes text)
{
	size_t i = 0;

	while (i < text.n && text.at[i] == ' ')
		i++;
	return i < text.n && text.at[i] && strchr("=+-@", text.at[i]) && !is_negative_number(text);
}

void print_csv_cell(struct out *o, struct bytes text)
{
	bool is_quoted = false;

	/* Some locales split cells at semicolons. */
	for (size_t i = 0; i < text.n; i++)
		is_quoted |= text.at[i] == ',' || text.at[i] == '"' || text.at[i] == ';';
	if (is_quoted)
		out_char(o, '"');
	if (looks_like_formula(text))
		out_char(o, '\'');
	for (size_t i = 0; i < text.n;) {
		size_t length = out_printable_utf8(text.at + i, text.n - i);

		if (text.at[i] == '"')
			out_char(o, '"');
		out_bytes(o, text.at + i, length);
		i += length ? length : put_escape(o, AS_TEXT, text.at + i, text.n - i);
	}
	if (is_quoted)
		out_char(o, '"');
}

void print_shared(struct out *o, const struct strings *others)
{
	for (size_t i = 0; i < others->n; i++) {
		out_str(o, i ? ", " : " [shared with ");
		out_safe(o, others->at[i]);
	}
	if (others->n)
		out_char(o, ']');
}

void print_json_shared(struct out *o, const struct strings *others)
{
	for (size_t i = 0; i < others->n; i++) {
		out_str(o, i ? "," : ",\"shared_with\":[");
		print_json_text(o, others->at[i]);
	}
	if (others->n)
		out_char(o, ']');
}
