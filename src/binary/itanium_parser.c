/* itanium_parser.c - what every rule of the C++ grammar uses: tokens, nodes and bounds. */
#include "binary/itanium.h"

#define MAX_DEPTH 128
#define MAX_NUMBER 100000000

itanium_ref itanium_fail(struct itanium_parser *p)
{
	static const struct itanium_node placeholder = { .kind = IT_NAME, .text = "" };

	p->bad = true;
	p->at = "";
	return &placeholder;
}

void itanium_expect(struct itanium_parser *p, const char *code)
{
	if (!itanium_eat(p, code))
		itanium_fail(p);
}

bool itanium_until(struct itanium_parser *p, const char *end)
{
	if (!*p->at)
		itanium_fail(p);
	return !p->bad && !itanium_eat(p, end);
}

itanium_ref itanium_descend(struct itanium_parser *p, itanium_ref (*rule)(struct itanium_parser *))
{
	if (p->bad || p->depth == MAX_DEPTH)
		return itanium_fail(p);
	p->depth++;
	itanium_ref node = rule(p);

	p->depth--;
	return node;
}

itanium_ref itanium_list_until(struct itanium_parser *p, const char *end,
			       itanium_ref (*rule)(struct itanium_parser *))
{
	struct itanium_list list = { 0 };

	while (itanium_until(p, end))
		itanium_append(p, &list, rule(p));
	return list.first;
}

uint32_t itanium_number(struct itanium_parser *p)
{
	uint32_t value = 0;

	while (itanium_is_digit(*p->at)) {
		value = value * 10 + (*p->at++ - '0');
		if (value > MAX_NUMBER)
			itanium_fail(p);
	}
	return value;
}

uint32_t itanium_index(struct itanium_parser *p)
{
	uint32_t index = *p->at == '_' ? 0 : itanium_number(p) + 1;

	itanium_expect(p, "_");
	return index;
}

struct itanium_node *itanium_new(struct itanium_parser *p, enum itanium_kind kind, itanium_ref a,
				 itanium_ref b)
{
	struct itanium_node *node = ARENA_NEW(p->arena, struct itanium_node);

	*node = (struct itanium_node){ .kind = kind, .text = "", .a = a, .b = b };
	return node;
}

struct itanium_node *itanium_text(struct itanium_parser *p, enum itanium_kind kind,
				  const char *text, itanium_ref a)
{
	struct itanium_node *node = itanium_new(p, kind, a, NULL);

	node->text = text;
	node->length = strlen(text);
	return node;
}

/* The input from `start` up to here, as a name. */
struct itanium_node *itanium_since(struct itanium_parser *p, const char *start)
{
	struct itanium_node *node = itanium_new(p, IT_NAME, NULL, NULL);

	node->text = start;
	node->length = p->bad ? 0 : p->at - start;
	return node;
}

itanium_ref itanium_numbered(struct itanium_parser *p, const char *format, uint32_t number)
{
	struct itanium_node *node = itanium_text(p, IT_PRIMARY, format, NULL);

	node->number = number;
	return node;
}

void itanium_append(struct itanium_parser *p, struct itanium_list *list, itanium_ref item)
{
	struct itanium_node *cell = itanium_new(p, IT_LIST, item, NULL);

	if (list->last)
		list->last->b = cell;
	else
		list->first = cell;
	list->last = cell;
}

itanium_ref itanium_remember(struct itanium_parser *p, itanium_ref node)
{
	*ARENA_PUSH(p->arena, &p->substitutions) = node;
	return node;
}

static itanium_ref operand(struct itanium_parser *p, char letter)
{
	switch (letter) {
	case 't':
		return itanium_type(p);
	case 'e':
		return itanium_expression(p);
	case 'l':
		return itanium_list_until(p, "E", itanium_expression);
	case 'n':
		return itanium_name(p);
	case 's':
		return itanium_source_name(p);
	case 'u':
		return itanium_with_arguments(p, itanium_unqualified(p, NULL));
	case 'a':
		return itanium_argument(p);
	case 'A':
		return itanium_list_until(p, "E", itanium_argument);
	default: /* 'f', a function */
		return itanium_encoding(p);
	}
}

struct itanium_node *itanium_operands(struct itanium_parser *p, const char *operands,
				      const char *format)
{
	struct itanium_node *node = itanium_text(p, IT_FORMAT, format, NULL);
	itanium_ref *slots[] = { &node->a, &node->b, &node->c };

	for (size_t i = 0; i < COUNT(slots) && operands[i]; i++)
		*slots[i] = operand(p, operands[i]);
	return node;
}
