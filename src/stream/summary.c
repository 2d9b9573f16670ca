#include "stream/summary.h"

#include <math.h>

static bool is_less(const struct value_number *a, const struct value_number *b)
{
	return a->is_float || b->is_float ? a->real < b->real : a->integer < b->integer;
}

static void add_to_sum(struct value_number *sum, const struct value_number *number)
{
	__int128 exact;

	if (!sum->is_float && !number->is_float &&
	    !__builtin_add_overflow(sum->integer, number->integer, &exact)) {
		sum->integer = exact;
		sum->real = (double)exact;
	} else {
		sum->is_float = true;
		sum->real += number->real;
	}
}

void summary_add(struct summary *s, const struct value_number *number)
{
	/* A NaN has no place in the order, so the first real number replaces it. */
	if (!s->count || isnan(s->min.real) || is_less(number, &s->min))
		s->min = *number;
	if (!s->count || isnan(s->max.real) || is_less(&s->max, number))
		s->max = *number;
	s->last = *number;
	add_to_sum(&s->sum, number);
	s->count++;
}

double summary_mean(const struct summary *s)
{
	return s->count ? s->sum.real / (double)s->count : 0;
}

bool summary_takes(const struct vtype *type)
{
	switch (type->kind) {
	case VT_SIGNED:
	case VT_UNSIGNED:
	case VT_HEX:
	case VT_BOOL:
	case VT_CHAR:
	case VT_FLOAT:
		return true;
	default:
		return false;
	}
}
