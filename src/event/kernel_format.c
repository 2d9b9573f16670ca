#include "event/kernel_format.h"

#include <ctype.h>
#include <stdlib.h>

#define MAX_FIELDS 256
#define MAX_RAW 65535
#define STRING_ROOM 4096       /* the kernel's longest, with its NUL */
#define LISTED_STRING_ROOM 256 /* for each string of an array */
#define MAX_LISTED_STRINGS 64
#define DYNAMIC_ARRAY_ROOM 1024
#define LOCATOR_SIZE 4

enum storage {
	IN_PLACE,
	STRING,      /* a locator: u32 length << 16 | offset */
	STRING_LIST, /* several of those */
	DYNAMIC_ARRAY,
};

/* One "field:" line. */
struct format_slot {
	const char *declaration, *name;
	uint32_t offset, size, count; /* `count` is 0 unless the declaration gives one */
	bool is_signed, is_array, is_dynamic, is_relative;
	char conversion; /* how the print fmt shows it, or 0 */
	enum storage storage;
	uint8_t *bytes, *marks; /* for what is not in place */
};

struct format_private {
	struct {
		struct format_slot *at;
		size_t n, cap;
	} slots;
	struct value *values;
	struct format_slot ip, caller; /* of size 0 if absent */
	size_t least_size;
};

static bool is_name_char(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

static bool number_after(const char *line, const char *label, uint32_t *number)
{
	const char *at = strstr(line, label);

	if (!at || !isdigit((unsigned char)at[strlen(label)]))
		return false;
	unsigned long value = strtoul(at + strlen(label), NULL, 10);
	*number = (uint32_t)value;
	return value <= MAX_RAW;
}

/* "TYPE NAME[COUNT];\toffset:N;\tsize:N;\tsigned:N;" */
static bool parse_slot(const char *line, struct arena *a, struct format_slot *slot)
{
	size_t end = strcspn(line, ";");
	const char *numbers = line + end;
	uint32_t is_signed = 0;

	if (end && line[end - 1] == ']') {
		while (end && line[--end] != '[')
			;
		slot->is_array = true;
		if (!number_after(line + end, "[", &slot->count))
			slot->count = 0;
	}
	size_t start = end;
	while (start && is_name_char(line[start - 1]))
		start--;
	slot->name = arena_strndup(a, line + start, end - start);
	slot->declaration = arena_strndup(a, line, start);
	slot->is_relative = str_starts(line, "__rel_loc");
	slot->is_dynamic = slot->is_relative || str_starts(line, "__data_loc");
	slot->is_signed = number_after(numbers, "signed:", &is_signed) && is_signed;
	return start < end && number_after(numbers, "offset:", &slot->offset) &&
	       number_after(numbers, "size:", &slot->size) &&
	       (!slot->is_dynamic || slot->size >= LOCATOR_SIZE);
}

static bool add_slot(struct format_private *p, const char *line, struct arena *a)
{
	struct format_slot slot = { 0 };

	if (!parse_slot(line, a, &slot) || p->slots.n == MAX_FIELDS)
		return false;
	if (str_starts(slot.name, "common_") || !slot.size)
		return true;
	p->least_size = MAX(p->least_size, slot.offset + slot.size);
	if (str_equal(slot.name, "__probe_ip") || str_equal(slot.name, "__probe_func"))
		p->ip = slot;
	else if (str_equal(slot.name, "__probe_ret_ip"))
		p->caller = slot;
	else
		*ARENA_PUSH(a, &p->slots) = slot;
	return true;
}

/* From an opening quote to just past the closing one. */
static const char *skip_quoted(const char *at)
{
	for (at++; *at && *at != '"'; at++)
		at += at[0] == '\\' && at[1];
	return at + (*at == '"');
}

/* The comma that ends the argument at `at`, or the end of the text. */
static const char *argument_end(const char *at)
{
	for (long depth = 0; *at && (*at != ',' || depth > 0);) {
		depth += (*at == '(' || *at == '{') - (*at == ')' || *at == '}');
		at = *at == '"' ? skip_quoted(at) : at + 1;
	}
	return at;
}

/* The letter of the next conversion before `end`, or '*' for a width that takes an argument. */
static char next_conversion(const char **at, const char *end, bool *inside)
{
	while (*at < end) {
		char c = *(*at)++;

		if (!*inside) {
			*inside = c == '%';
		} else if (c == '*') {
			return c;
		} else if (!strchr("-+ #.0123456789hlLzjt", c)) {
			*inside = false;
			if (c != '%')
				return c;
		}
	}
	return 0;
}

/* Only an argument that is a field, with casts or an index at most, says how to show that field. */
static void note_conversion(struct format_private *p, const char *at, const char *end, char letter)
{
	at += strspn(at, " (abcdefghijklmnopqrstuvwxyz0123456789*)");
	if (at >= end || !str_starts(at, "REC->"))
		return;
	at += strlen("REC->");

	size_t length = 0;
	while (is_name_char(at[length]))
		length++;
	if (at + length + strspn(at + length, " )[]0123456789") < end)
		return;
	for (size_t i = 0; i < p->slots.n; i++) {
		struct format_slot *slot = &p->slots.at[i];

		if (!slot->conversion && !strncmp(slot->name, at, length) && !slot->name[length])
			slot->conversion = letter;
	}
}

static void parse_print(struct format_private *p, const char *text)
{
	const char *at = strchr(text, '"');
	bool inside = false;

	if (!at)
		return;
	const char *template_end = skip_quoted(at), *argument = argument_end(template_end);
	for (char letter; *argument && (letter = next_conversion(&at, template_end, &inside));) {
		const char *end = argument_end(++argument);

		note_conversion(p, argument, end, letter);
		argument = end;
	}
}

static bool has_word(const char *text, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = text; (at = strstr(at, word)); at++)
		if ((at == text || !is_name_char(at[-1])) && !is_name_char(at[length]))
			return true;
	return false;
}

/* A probe's array is declared with no count, so only its element's name gives the size. */
static uint32_t element_size(const struct format_slot *slot)
{
	static const struct {
		const char *part;
		uint32_t size;
	} sizes[] = { { "*", 8 },  { "64", 8 },    { "long", 8 }, { "32", 4 },
		      { "16", 2 }, { "short", 2 }, { "8", 1 },    { "int", 4 } };

	if (slot->count && slot->size % slot->count == 0)
		return slot->size / slot->count;
	for (size_t i = 0; i < COUNT(sizes); i++)
		if (strstr(slot->declaration, sizes[i].part))
			return sizes[i].size;
	return 1;
}

static const struct vtype *new_type(struct arena *a, struct vtype type)
{
	return arena_copy(a, &type, sizeof(type));
}

/* NULL if no number has that size. */
static const struct vtype *number_type(const struct format_slot *slot, uint32_t size,
				       struct arena *a)
{
	struct vtype type = { .kind = slot->is_signed ? VT_SIGNED : VT_UNSIGNED, .size = size };

	if (size > 8 || (size & (size - 1)))
		return NULL;
	if (size == 8 && (slot->conversion == 'p' || strchr(slot->declaration, '*')))
		type.kind = VT_POINTER;
	else if (slot->conversion == 'c' && size == 1)
		type = (struct vtype){ .kind = VT_CHAR, .size = 1, .is_signed = slot->is_signed };
	/* The kernel prints even a system call's result in hex, but -2 must stay below 0. */
	else if (tolower((unsigned char)slot->conversion) == 'x' && !slot->is_signed)
		type.kind = VT_HEX;
	return new_type(a, type);
}

static const struct vtype *array_type(const struct vtype *element, uint32_t count, struct arena *a)
{
	return new_type(a, (struct vtype){ .kind = VT_ARRAY,
					   .size = count * element->size,
					   .count = count,
					   .element = element });
}

static const struct vtype *element_type(const struct format_slot *slot, uint32_t total,
					struct arena *a)
{
	uint32_t size = element_size(slot);
	const struct vtype *type = total % size ? NULL : number_type(slot, size, a);

	return type ? type : new_type(a, (struct vtype){ .kind = VT_HEX, .size = 1 });
}

static bool holds_text(const struct format_slot *slot)
{
	return has_word(slot->declaration, "char") && !has_word(slot->declaration, "unsigned") &&
	       !strchr(slot->declaration, '*');
}

static const struct vtype *dynamic_type(struct format_slot *slot, struct arena *a)
{
	struct vtype text = { .kind = VT_TEXT, .size = STRING_ROOM, .is_cut = true };

	if (!holds_text(slot)) {
		const struct vtype *element = element_type(slot, DYNAMIC_ARRAY_ROOM, a);

		slot->storage = DYNAMIC_ARRAY;
		return new_type(
			a, (struct vtype){ .kind = VT_SLICE,
					   .size = sizeof(struct value_head) + DYNAMIC_ARRAY_ROOM,
					   .count = DYNAMIC_ARRAY_ROOM / element->size,
					   .element = element });
	}
	if (!strstr(slot->declaration, "][") && !slot->is_array) {
		slot->storage = STRING;
		return new_type(a, text);
	}
	slot->storage = STRING_LIST;
	text.size = LISTED_STRING_ROOM;
	return array_type(new_type(a, text), MIN(slot->size / LOCATOR_SIZE, MAX_LISTED_STRINGS), a);
}

static const struct vtype *type_of(struct format_slot *slot, struct arena *a)
{
	if (slot->is_dynamic)
		return dynamic_type(slot, a);
	if (slot->is_array && holds_text(slot))
		return new_type(a, (struct vtype){ .kind = VT_TEXT, .size = slot->size });

	const struct vtype *number = slot->is_array ? NULL : number_type(slot, slot->size, a);
	if (number)
		return number;
	const struct vtype *element = element_type(slot, slot->size, a);
	return array_type(element, slot->size / element->size, a);
}

static void describe(struct format *f, struct arena *a)
{
	struct format_private *p = f->private;
	struct field *fields = arena_array(a, p->slots.n, sizeof(*fields));

	for (size_t i = 0; i < p->slots.n; i++) {
		struct format_slot *slot = &p->slots.at[i];

		fields[i] = (struct field){ .key = slot->name,
					    .name = slot->name,
					    .type = type_of(slot, a),
					    .is_typed = true };
		if (slot->storage != IN_PLACE)
			slot->bytes = arena_alloc(a, fields[i].type->size);
		if (slot->storage == STRING_LIST)
			slot->marks = arena_alloc(a, fields[i].type->size);
	}
	p->values = arena_array(a, p->slots.n, sizeof(*p->values));
	f->desc.fields = fields;
	f->desc.n_fields = p->slots.n;
	f->desc.is_return = p->caller.size != 0;

	/* A kprobe's format looks like a uprobe's. Only its hits' addresses tell them apart. */
	f->desc.class = p->ip.size ? EVENT_PROBE : EVENT_TRACEPOINT;
}

static bool parse_line(struct format *f, const char *line, struct arena *a)
{
	uint32_t id;

	line += strspn(line, " \t");
	if (str_starts(line, "field:"))
		return add_slot(f->private, line + 6 + strspn(line + 6, " "), a);
	if (str_starts(line, "name: "))
		f->desc.name = line + strlen("name: ");
	else if (str_starts(line, "ID: ") && number_after(line, "ID: ", &id))
		f->id = id;
	else if (str_starts(line, "print fmt:"))
		parse_print(f->private, line);
	return true;
}

struct format *kernel_format_parse(const char *group, const char *text, struct arena *a,
				   struct err *e)
{
	struct format *f = ARENA_NEW(a, struct format);
	bool ok = true;

	f->private = ARENA_NEW(a, struct format_private);
	f->desc.group = arena_strdup(a, group);
	f->desc.format = arena_strdup(a, text);
	for (char *rest = arena_strdup(a, text); ok && rest;)
		ok = parse_line(f, strsep(&rest, "\n"), a);
	if (!ok || !f->desc.name || !f->id) {
		err_set(e, ERR_BAD_FILE, "the format of the event %s:%s is malformed", group,
			f->desc.name ? f->desc.name : "?");
		return NULL;
	}
	describe(f, a);
	return f;
}

bool kernel_format_is_probe(const struct event_desc *desc)
{
	return desc->class == EVENT_PROBE ||
	       (desc->format &&
		(strstr(desc->format, " __probe_ip;") || strstr(desc->format, " __probe_func;")));
}

/* False if the locator at `at` leads out of the record. */
static bool locate(const struct format_slot *slot, struct bytes raw, size_t at, struct bytes *found)
{
	uint32_t locator = (uint32_t)load_le(raw.at + at, LOCATOR_SIZE);
	size_t start = (locator & 0xffff) + (slot->is_relative ? at + LOCATOR_SIZE : 0);
	size_t length = locator >> 16;

	if (start + length > raw.n)
		return false;
	*found = (struct bytes){ raw.at + start, length };
	return true;
}

/* The kernel gives a string that it could not read no length at all; "" has its NUL. */
static enum value_status copy_string(const struct format_slot *slot, struct bytes raw, size_t at,
				     uint8_t *to, size_t room)
{
	struct bytes text;

	if (!locate(slot, raw, at, &text) || !text.n)
		return VALUE_UNREADABLE;
	memcpy(to, text.at, MIN(text.n, room));
	if (text.n < room)
		to[text.n] = 0;
	return VALUE_OK;
}

static void copy_strings(const struct format_slot *slot, const struct vtype *type, struct bytes raw,
			 struct value *v)
{
	for (size_t i = 0; i < type->count; i++) {
		size_t at = i * LISTED_STRING_ROOM;
		enum value_status status = copy_string(slot, raw, slot->offset + i * LOCATOR_SIZE,
						       slot->bytes + at, LISTED_STRING_ROOM);

		memset(slot->marks + at, status, LISTED_STRING_ROOM);
		if (status != VALUE_OK)
			v->marks = slot->marks;
	}
}

static enum value_status copy_elements(const struct format_slot *slot, const struct vtype *type,
				       struct bytes raw)
{
	struct bytes content;

	if (!locate(slot, raw, slot->offset, &content))
		return VALUE_UNREADABLE;

	size_t size = MIN(content.n, DYNAMIC_ARRAY_ROOM);
	struct value_head head = { .length = size / type->element->size,
				   .is_cut = size < content.n };
	memcpy(slot->bytes, &head, sizeof(head));
	memcpy(slot->bytes + sizeof(head), content.at, size);
	return VALUE_OK;
}

bool kernel_format_decode(struct format *f, struct bytes raw, struct event *event)
{
	struct format_private *p = f->private;

	if (raw.n < p->least_size)
		return false;
	for (size_t i = 0; i < p->slots.n; i++) {
		const struct format_slot *slot = &p->slots.at[i];
		const struct vtype *type = f->desc.fields[i].type;
		struct value *v = &p->values[i];

		*v = (struct value){ .bytes = slot->bytes };
		switch (slot->storage) {
		case IN_PLACE:
			v->bytes = raw.at + slot->offset;
			break;
		case STRING:
			v->status = copy_string(slot, raw, slot->offset, slot->bytes, STRING_ROOM);
			break;
		case STRING_LIST:
			copy_strings(slot, type, raw, v);
			break;
		case DYNAMIC_ARRAY:
			v->status = copy_elements(slot, type, raw);
			break;
		}
	}
	event->desc = &f->desc;
	event->values = p->values;
	event->interrupt = event_interrupt_of(raw, p->ip.size != 0);
	if (p->ip.size)
		event->ip = load_le(raw.at + p->ip.offset, p->ip.size);
	if (p->caller.size)
		event->caller = load_le(raw.at + p->caller.offset, p->caller.size);
	return true;
}
