/* In a word, \xNN stands for a byte that would not be safe as it is; "" is the empty word.
 * A type is its kind and size, then what that kind needs:
 *
 *   char SIGNED | text CUT | array CUT COUNT TYPE | slice CUT COUNT TYPE
 *   enum SIGNED COUNT (NAME VALUE)... | struct COUNT (NAME OFFSET SHIFT BITS TYPE)...
 *
 * A type that has a form starts with its name, as in "duration signed 8".
 * A field is KEY NAME FLAGS TYPE.
 */
#include "value/wordfile.h"

#include <ctype.h>

#include "base/number.h"
#include "value/choice.h"
#include "value/member_names.h"

#define EMPTY_WORD "\"\""
#define BOM "\xef\xbb\xbf"
#define HEAD sizeof(struct value_head)
#define MAX_DEPTH 64
#define MAX_SIZE (1u << 20)
/* Unions and empty structs let a small type have any number of parts to print. */
#define MAX_PARTS (1u << 21)

#define HEX_STRING "digits" /* the kind of a string with `is_hex` */

enum field_flags {
	FIELD_TYPED = 1,
	FIELD_ON_ENTRY = 2,
};

static const struct {
	const char *name;
	uint32_t least, most;
} kinds[VT_KIND_COUNT] = {
	[VT_SIGNED] = { "signed", 1, 16 },
	[VT_UNSIGNED] = { "unsigned", 1, 16 },
	[VT_HEX] = { "hex", 1, 16 },
	[VT_BOOL] = { "bool", 1, 16 },
	[VT_CHAR] = { "char", 1, 1 },
	[VT_FLOAT] = { "float", 4, 16 },
	[VT_POINTER] = { "pointer", 1, 16 },
	[VT_ENUM] = { "enum", 1, 16 },
	[VT_TEXT] = { "text", 0, MAX_SIZE },
	[VT_STRING] = { "string", HEAD, MAX_SIZE },
	[VT_CODE] = { "code", HEAD, MAX_SIZE },
	[VT_ARRAY] = { "array", 0, MAX_SIZE },
	[VT_SLICE] = { "slice", HEAD, MAX_SIZE },
	[VT_STRUCT] = { "struct", 0, MAX_SIZE },
};

static const char *const forms[FORM_COUNT] = {
	[FORM_DURATION] = "duration",   [FORM_TUPLE] = "tuple",
	[FORM_OPTIONAL] = "optional",   [FORM_VARIANT] = "variant",
	[FORM_RUST_ENUM] = "rust-enum", [FORM_INTERFACE] = "interface",
	[FORM_CHARACTER] = "character",
};

void wordfile_put(struct out *o, const char *text)
{
	out_char(o, ' ');
	if (!*text)
		out_str(o, EMPTY_WORD);
	for (const char *at = text; *at; at++) {
		uint8_t c = (uint8_t)*at;

		if (c <= ' ' || c >= 0x7f || c == '\\' || (at == text && (c == '"' || c == '#')))
			out_printf(o, "\\x%02x", c);
		else
			out_char(o, *at);
	}
}

void wordfile_put_number(struct out *o, uint64_t number)
{
	out_char(o, ' ');
	out_u64(o, number);
}

void wordfile_put_signed(struct out *o, int64_t number)
{
	out_char(o, ' ');
	out_i64(o, number);
}

static void wordfile_put_type(struct out *o, const struct vtype *type);

static void put_member(struct out *o, const struct vtype_member *member)
{
	wordfile_put(o, member->name);
	wordfile_put_number(o, member->offset);
	wordfile_put_number(o, member->bit_shift);
	wordfile_put_number(o, member->bit_size);
	wordfile_put_type(o, member->type);
}

static bool has_sign(enum vtype_kind kind)
{
	return kind == VT_CHAR || kind == VT_ENUM;
}

static bool has_element(enum vtype_kind kind)
{
	return kind == VT_ARRAY || kind == VT_SLICE;
}

static bool has_count(enum vtype_kind kind)
{
	return has_element(kind) || kind == VT_ENUM || kind == VT_STRUCT;
}

/* Several words each. */
static void wordfile_put_type(struct out *o, const struct vtype *type)
{
	if (type->form)
		wordfile_put(o, forms[type->form]);
	wordfile_put(o, type->is_hex ? HEX_STRING : kinds[type->kind].name);
	wordfile_put_number(o, type->size);
	if (has_sign(type->kind))
		wordfile_put_number(o, type->is_signed);
	if (type->kind == VT_TEXT || has_element(type->kind))
		wordfile_put_number(o, type->is_cut);
	if (has_count(type->kind))
		wordfile_put_number(o, type->count);
	if (has_element(type->kind))
		wordfile_put_type(o, type->element);
	for (uint32_t i = 0; type->kind == VT_ENUM && i < type->count; i++) {
		wordfile_put(o, type->enumerators[i].name);
		wordfile_put_number(o, type->enumerators[i].value);
	}
	for (uint32_t i = 0; type->kind == VT_STRUCT && i < type->count; i++)
		put_member(o, &type->members[i]);
}

void wordfile_put_field(struct out *o, const struct field *field)
{
	wordfile_put(o, field->key);
	wordfile_put(o, field->name);
	wordfile_put_number(o, (field->is_typed ? FIELD_TYPED : 0) |
				       (field->is_on_entry ? FIELD_ON_ENTRY : 0));
	wordfile_put_type(o, field->type);
}

static struct bytes take(struct bytes *from, size_t n)
{
	struct bytes taken = { from->at, n };

	from->at += n;
	from->n -= n;
	return taken;
}

/* The length of the blank at `i`, or 0. A web page turns indents into no-break spaces. */
static size_t blank_at(struct bytes line, size_t i)
{
	uint8_t c = line.at[i];

	if (c == 0xc2 && i + 1 < line.n && line.at[i + 1] == 0xa0)
		return 2;
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

bool wordfile_line_has_more(struct words *w)
{
	while (w->line.n && blank_at(w->line, 0))
		take(&w->line, blank_at(w->line, 0));
	return w->line.n && !w->bad;
}

/* With its end, which is LF, CRLF or CR. */
static size_t line_length(struct bytes text)
{
	for (size_t n = 1; n < text.n; n++)
		if (text.at[n - 1] == '\n' || (text.at[n - 1] == '\r' && text.at[n] != '\n'))
			return n;
	return text.n;
}

const char *wordfile_next_line(struct words *w)
{
	if (wordfile_line_has_more(w))
		w->bad = true;
	if (!w->line_number && w->rest.n >= strlen(BOM) &&
	    memcmp(w->rest.at, BOM, strlen(BOM)) == 0)
		take(&w->rest, strlen(BOM));
	while (w->rest.n && !w->bad) {
		w->line = take(&w->rest, line_length(w->rest));
		w->line_number++;
		if (wordfile_line_has_more(w) && *w->line.at != '#') {
			const char *first = wordfile_get(w);

			return w->bad ? NULL : first;
		}
		w->line.n = 0;
	}
	return NULL;
}

/* 0 if `word` does not start with a whole escape. */
static char take_escape(struct bytes *word)
{
	uint64_t byte;

	if (word->n < 4 || word->at[1] != 'x' || !isxdigit(word->at[3]))
		return 0;

	const uint8_t *at = take(word, 4).at;
	char hex[] = { '0', 'x', (char)at[2], (char)at[3], 0 };
	return (char)(number_parse(hex, &byte) ? byte : 0);
}

const char *wordfile_get(struct words *w)
{
	size_t n = 0;

	if (!wordfile_line_has_more(w)) {
		w->bad = true;
		return "";
	}
	while (n < w->line.n && !blank_at(w->line, n))
		n++;

	struct bytes word = take(&w->line, n);
	if (n == strlen(EMPTY_WORD) && memcmp(word.at, EMPTY_WORD, n) == 0)
		return "";

	char *text = arena_alloc(w->arena, n + 1);
	for (char *to = text; word.n; to++) {
		*to = (char)(*word.at == '\\' ? take_escape(&word) : *take(&word, 1).at);
		if (!*to) {
			w->bad = true;
			return "";
		}
	}
	return text;
}

static bool require(struct words *w, bool holds)
{
	w->bad |= !holds;
	return !w->bad;
}

uint64_t wordfile_get_number(struct words *w, uint64_t most)
{
	uint64_t number = 0;

	return require(w, number_parse(wordfile_get(w), &number) && number <= most) ? number : 0;
}

int64_t wordfile_get_signed(struct words *w)
{
	int64_t number = 0;

	return require(w, number_parse_signed(wordfile_get(w), &number)) ? number : 0;
}

static const struct vtype *get_type(struct words *w, unsigned depth, uint64_t *parts);

static void get_enumerators(struct words *w, struct vtype *type)
{
	struct {
		struct vtype_enumerator *at;
		size_t n, cap;
	} list = { 0 };

	while (list.n < type->count && !w->bad) {
		struct vtype_enumerator *enumerator = ARENA_PUSH(w->arena, &list);

		enumerator->name = wordfile_get(w);
		enumerator->value = wordfile_get_number(w, UINT64_MAX);
	}
	type->enumerators = list.at;
}

static bool member_fits(const struct vtype_member *member, uint64_t whole)
{
	const struct vtype *type = member->type;

	if (!member->bit_size)
		return (uint64_t)member->offset + type->size <= whole;
	return value_type_is_number(type) && member->bit_size <= 128 &&
	       (uint64_t)member->offset * 8 + member->bit_shift + member->bit_size <= whole * 8;
}

static void get_members(struct words *w, struct vtype *type, unsigned depth, uint64_t *parts)
{
	struct {
		struct vtype_member *at;
		size_t n, cap;
	} list = { 0 };

	while (list.n < type->count && !w->bad) {
		struct vtype_member *member = ARENA_PUSH(w->arena, &list);
		uint64_t inside;

		member->name = wordfile_get(w);
		member->offset = (uint32_t)wordfile_get_number(w, MAX_SIZE);
		member->bit_shift = (uint8_t)wordfile_get_number(w, UINT8_MAX);
		member->bit_size = (uint8_t)wordfile_get_number(w, UINT8_MAX);
		member->type = get_type(w, depth + 1, &inside);
		*parts += inside;
		require(w, member_fits(member, type->size));
	}
	if (!w->bad)
		member_names_make_unique(list.at, list.n, w->arena);
	type->members = list.at;
}

static void get_element(struct words *w, struct vtype *type, unsigned depth, uint64_t *parts)
{
	uint64_t inside, head = type->kind == VT_SLICE ? HEAD : 0;

	type->element = get_type(w, depth + 1, &inside);
	*parts += inside * type->count;
	require(w, head + (uint64_t)type->count * type->element->size <= type->size);
}

static bool has_sound_form(const struct vtype *type)
{
	if (type->form == FORM_DURATION)
		return value_types_equal(type, &value_duration);
	if (type->form == FORM_CHARACTER)
		return value_types_equal(type, &value_character);
	return !type->form || (type->kind == VT_STRUCT && choice_is_sound(type));
}

static bool get_kind_and_size(struct words *w, struct vtype *type)
{
	const char *name = wordfile_get(w);

	for (enum vtype_form form = FORM_PLAIN + 1; form < FORM_COUNT && !type->form; form++) {
		if (str_equal(name, forms[form])) {
			type->form = form;
			name = wordfile_get(w);
		}
	}
	type->is_hex = str_equal(name, HEX_STRING);
	if (type->is_hex)
		name = kinds[VT_STRING].name;
	while (type->kind < VT_KIND_COUNT && !str_equal(name, kinds[type->kind].name))
		type->kind++;
	if (!require(w, type->kind < VT_KIND_COUNT))
		return false;
	type->size = (uint32_t)wordfile_get_number(w, kinds[type->kind].most);
	return require(w,
		       type->size >= kinds[type->kind].least &&
			       (type->kind != VT_FLOAT || value_scalar_type(VT_FLOAT, type->size)));
}

static const struct vtype *get_type(struct words *w, unsigned depth, uint64_t *parts)
{
	struct vtype *type = ARENA_NEW(w->arena, struct vtype);

	*parts = 1;
	if (require(w, depth < MAX_DEPTH) && get_kind_and_size(w, type)) {
		if (has_sign(type->kind))
			type->is_signed = wordfile_get_number(w, 1);
		if (type->kind == VT_TEXT || has_element(type->kind))
			type->is_cut = wordfile_get_number(w, 1);
		if (has_count(type->kind))
			type->count = (uint32_t)wordfile_get_number(w, MAX_SIZE);
		if (has_element(type->kind))
			get_element(w, type, depth, parts);
		else if (type->kind == VT_ENUM)
			get_enumerators(w, type);
		else if (type->kind == VT_STRUCT)
			get_members(w, type, depth, parts);
	}
	if (require(w, !w->bad && *parts <= MAX_PARTS && has_sound_form(type)))
		return type;
	*parts = 1;
	return value_scalar_type(VT_UNSIGNED, 1);
}

const struct vtype *wordfile_get_type(struct words *w)
{
	uint64_t parts;

	return get_type(w, 0, &parts);
}

void wordfile_get_field(struct words *w, struct field *field)
{
	field->key = wordfile_get(w);
	field->name = wordfile_get(w);

	uint64_t flags = wordfile_get_number(w, FIELD_TYPED | FIELD_ON_ENTRY);
	field->is_typed = flags & FIELD_TYPED;
	field->is_on_entry = flags & FIELD_ON_ENTRY;
	field->type = wordfile_get_type(w);
}
