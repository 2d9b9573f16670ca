#include "event/source.h"

#include "base/out.h"
#include "base/suggest.h"
#include "event/condition.h"
#include "event/spans.h"
#include "spec/spec.h"

#define MAX_LISTED_KEYS 20

static bool has_event(const struct source_info *info, const char *pattern)
{
	for (size_t i = 0; i < info->n_descs; i++)
		if (event_desc_matches(info->descs[i], pattern))
			return true;
	return false;
}

const char *source_find_event(const struct source_info *info, const char *option, const char *name,
			      struct arena *a, struct err *e)
{
	const char *as_return = arena_printf(a, "%s" SPANS_RETURN_SUFFIX, name);
	struct suggest near = { .wanted = name };

	if (has_event(info, name))
		return name;
	if (has_event(info, as_return))
		return as_return;
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		suggest_offer(&near, strchr(name, ':')
					     ? arena_printf(a, "%s:%s", desc->group, desc->name)
					     : desc->name);
	}
	if (info->is_live)
		err_format(e, ERR_USAGE, "%s: '%s' is none of the selected events", option, name);
	else
		err_format(e, ERR_USAGE, "%s: the recording has no event '%s'", option, name);
	err_format_remedy(e, "%s",
			  near.n          ? suggest_text(&near, a)
			  : info->is_live ? "select it too, as a probe or with -e"
					  : "'vartap evlist' lists its events");
	return NULL;
}

/* A search for a name among all the values that hits can have. */
struct key_search {
	const struct source_key_query *query;
	const char *name;
	bool is_found, is_number;
	struct suggest near;
	struct strings known;
	struct arena *arena;
};

static void consider(struct key_search *s, const struct field *field)
{
	size_t i = 0;

	if (str_equal(field->key, s->name) || str_equal(field->name, s->name)) {
		s->is_found = true;
		s->is_number |= s->query->is_number && s->query->is_number(field->type);
	}
	while (i < s->known.n && !str_equal(s->known.at[i], field->key))
		i++;
	if (i == s->known.n && s->known.n < MAX_LISTED_KEYS)
		*ARENA_PUSH(s->arena, &s->known) = field->key;
	suggest_offer(&s->near, field->key);
}

static void consider_builtin(struct key_search *s, const char *name)
{
	consider(s, &(struct field){ .key = name, .name = name, .type = event_builtin_type(name) });
}

static struct key_search search_key(const struct source_info *info,
				    const struct source_key_query *query, const char *name,
				    struct arena *a)
{
	struct key_search s = { .query = query, .name = name, .near.wanted = name, .arena = a };

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		if (query->is_searched && !query->is_searched(query->context, desc))
			continue;
		for (size_t k = 0; k < desc->n_fields; k++)
			consider(&s, &desc->fields[k]);
	}
	for (size_t i = 0; i < info->context_keys.n; i++)
		consider(&s, info->context_fields[i]);
	for (size_t i = 0; event_builtin_name(i); i++) {
		const char *builtin = event_builtin_name(i);

		if (builtin[0] != '$' && !str_starts(builtin, "common_"))
			consider_builtin(&s, builtin);
	}
	/* The kernel's spellings work too, but are not suggested. */
	if (!s.is_found && event_key_is_builtin(name))
		consider_builtin(&s, name);
	return s;
}

static bool no_such_key(struct key_search *s, struct err *e)
{
	struct out known = { 0 };

	for (size_t i = 0; i < s->query->other_names.n; i++)
		suggest_offer(&s->near, s->query->other_names.at[i]);
	err_set(e, ERR_NOT_FOUND, "%s: no event has a value '%s'", s->query->option, s->name);
	if (s->near.n)
		return err_remedy(e, "%s", suggest_text(&s->near, s->arena));
	for (size_t i = 0; i < s->known.n; i++)
		out_printf(&known, "%s%s", i ? ", " : "", s->known.at[i]);
	return err_remedy(e, "these can be used: %s", out_take(&known, s->arena));
}

/* An expression over the values that events do have. If it suits none, `e` says why. */
static struct condition *find_formula(const struct source_info *info, struct key_search *s,
				      const struct spec_value *value, struct err *e)
{
	struct expr typed = { .kind = EXPR_TYPED,
			      .text = spec_operand_key(value, s->arena),
			      .type = value->type,
			      .of = value->expr };
	struct condition *formula = condition_new(
		value->type.text ? arena_copy(s->arena, &typed, sizeof(typed)) : value->expr,
		s->arena);
	const struct source_key_query *query = s->query;
	const struct vtype *type;

	for (size_t i = 0; i < info->n_descs; i++) {
		if ((query->is_searched && !query->is_searched(query->context, info->descs[i])) ||
		    !condition_check_value(formula, info->descs[i], &info->context_keys, &type, e))
			continue;
		s->is_found = true;
		s->is_number |= !type || (query->is_number && query->is_number(type));
	}
	return formula;
}

bool source_find_key(const struct source_info *info, const struct source_key_query *query,
		     const char *name, struct event_key *key, struct arena *a, struct err *e)
{
	struct key_search s = search_key(info, query, name, a);
	struct spec_value value;
	struct condition *formula = NULL;
	struct err why = { 0 };

	/* NAME=VALUE goes by its name, and VALUE:TYPE by its value. */
	if (!s.is_found && spec_parse_key(name, a, &value, &why)) {
		s = search_key(info, query, value.alias ? value.alias : value.expr->text, a);
		why.kind = ERR_NONE;
		if (!s.is_found && value.expr->kind != EXPR_NAME)
			formula = find_formula(info, &s, &value, &why);
	}
	if (!s.is_found && why.kind && (!formula || spec_is_computed(value.expr))) {
		err_set(e, why.kind, "%s: %s", query->option, why.cause);
		return err_remedy(e, "%s", why.remedy);
	}
	if (!s.is_found)
		return no_such_key(&s, e);
	if (query->is_number && !s.is_number) {
		err_set(e, ERR_USAGE, "%s takes a number, which '%s' is not", query->option,
			s.name);
		return err_remedy(e, "--by %s counts the hits for each of its values", s.name);
	}
	event_key_init(key, s.name);
	key->formula = formula;
	return true;
}
