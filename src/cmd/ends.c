#include "cmd/ends.h"

#include <ctype.h>

#include "spec/spec.h"
#include "stats/distribution.h"
#include "stats/pairs.h"

/* GROUP:NAME, as against a spec's FUNC:LINE, SRC:LINE or ns::func. */
static bool names_an_event(const char *text)
{
	const char *colon = strchr(text, ':');

	return colon && colon != text && colon[1] && !isdigit((unsigned char)colon[1]) &&
	       !strchr(colon + 1, ':') && !strpbrk(text, " \t=%@;+(<\"");
}

static bool add_end(struct ends *ends, unsigned role, const char *text, struct arena *a,
		    struct err *e)
{
	struct request_list *requests = &ends->input_args->run.requests;

	/* One probe may serve as both ends, which times the gaps between its hits. */
	for (size_t i = 0; i < ends->list.n; i++) {
		if (str_equal(ends->list.at[i].text, text)) {
			ends->list.at[i].role |= role;
			return true;
		}
	}
	*ARENA_PUSH(a, &ends->list) =
		(struct span_end){ .text = text, .request = requests->n, .role = role };
	if (!options_add_spec(ends->input_args, text, a, e))
		return false;
	if (names_an_event(text))
		requests->at[requests->n - 1].kind = REQUEST_EVENT;
	return true;
}

static bool add_from(void *ends, const char *text, struct arena *a, struct err *e)
{
	return add_end(ends, SPANS_OPENS, text, a, e);
}

static bool add_to(void *ends, const char *text, struct arena *a, struct err *e)
{
	return add_end(ends, SPANS_CLOSES, text, a, e);
}

#define ARG(field) offsetof(struct ends, field)

const struct opt ends_opts[] = {
	{ 0, "from", "SPEC", OPT_CALL, 0, "time from this probe or event; may be repeated...",
	  add_from },
	{ 0, "to", "SPEC", OPT_CALL, 0, "...to the thread's next hit of this one; likewise",
	  add_to },
	{ 0, "key", "KEY[,KEY]", OPT_CALL, ARG(keys.names),
	  "pair the two by this value, in any thread of the process", options_add_keys },
	{ 0, "open", NULL, OPT_FLAG, ARG(counts_open),
	  "count what was begun and not ended, such as leaks" },
	{ 0, "weight", "KEY", OPT_TEXT, ARG(weight), "with --open, add up this value of --from" },
	{ 0 },
};

/* A spec's name or point, without its values. */
static const char *short_name(const char *text, struct arena *a)
{
	struct spec spec;
	struct err ignored;

	if (names_an_event(text) || !spec_parse(text, a, &spec, &ignored))
		return text;
	return spec.event ? spec.event : spec.point;
}

/* The first end with that role, and "+2" for two more. NULL if there is none. */
static const char *name_of_side(const struct ends *ends, unsigned role, struct arena *a)
{
	const char *first = NULL;
	size_t n = 0;

	for (size_t i = 0; i < ends->list.n; i++)
		if (ends->list.at[i].role & role && !n++)
			first = short_name(ends->list.at[i].text, a);
	return n > 1 ? arena_printf(a, "%s (+%zu)", first, n - 1) : first;
}

/* The option that would hide closing hits, or NULL. */
static const char *hider_of_ends(const struct ends *ends)
{
	const struct input_args *args = ends->input_args;
	const struct target *target = &args->run.target;

	if (args->switches.on || args->switches.off)
		return args->switches.on ? "--switch-on" : "--switch-off";
	if (args->recording)
		return NULL;
	if (args->run.plan.sites.no_inlines)
		return "--no-inlines";
	if (target->cpus.n)
		return "-C";
	if (ends->keys.names.n && target->no_inherit)
		return "--no-inherit";
	return ends->keys.names.n && target->tids.n ? "-t" : NULL;
}

static bool check_options(const struct ends *ends, struct err *e)
{
	const struct request_list *requests = &ends->input_args->run.requests;
	size_t n_shown = 0;

	if (ends->weight && !ends->counts_open)
		return err_set(e, ERR_USAGE, "--weight needs --open");
	if (!ends->list.n)
		return (!ends->counts_open && !ends->keys.names.n) ||
		       err_set(e, ERR_USAGE, "%s needs --from and --to",
			       ends->counts_open ? "--open" : "--key");
	for (size_t i = 0; i < requests->n; i++)
		n_shown += requests->at[i].role == REQUEST_SHOWN;
	if (n_shown > ends->list.n)
		return err_set(e, ERR_USAGE,
			       "name functions, or give --from and --to, but not both");
	if (ends->counts_open && hider_of_ends(ends)) {
		err_set(e, ERR_USAGE,
			"with %s, --open would count spans whose end it did not watch",
			hider_of_ends(ends));
		return err_remedy(e, "leave it out; a condition on --from keeps fewer spans");
	}
	return true;
}

static bool needs_pairs(const struct ends *ends)
{
	return ends->keys.names.n || ends->counts_open;
}

bool ends_prepare(struct ends *ends, struct input *in, struct arena *a, struct err *e)
{
	const char *from = name_of_side(ends, SPANS_OPENS, a),
		   *to = name_of_side(ends, SPANS_CLOSES, a);

	if (!from != !to)
		return err_set(e, ERR_USAGE, "--from and --to go together");
	if (!check_options(ends, e))
		return false;
	for (size_t i = 0; ends->counts_open && i < ends->list.n; i++)
		ends->input_args->run.requests.at[ends->list.at[i].request].must_miss_none =
			ends->list.at[i].role & SPANS_CLOSES;
	ends->input = in;
	ends->name = from ? arena_printf(a, "%s -> %s", from, to) : NULL;
	in->pair_fills_stacks = needs_pairs(ends);
	for (size_t i = 0; i < ends->keys.names.n; i++)
		input_fetch_key(in, ends->keys.names.at[i], a);
	if (ends->weight)
		input_fetch_key(in, ends->weight, a);
	return true;
}

struct end_in_input {
	const struct input *input;
	const struct span_end *end;
};

static bool is_of_end(const void *context, const struct event_desc *desc)
{
	const struct end_in_input *at = context;
	const struct input_args *args = at->input->args;
	const struct request *request = &args->run.requests.at[at->end->request];

	return args->recording ? event_desc_matches(desc, request->text)
			       : input_request_of(at->input, desc) == request;
}

static bool find_in_end(const struct ends *ends, const struct span_end *end, const char *name,
			struct event_key *key, struct err *e)
{
	const struct input *in = ends->input;
	bool is_weight = key == &ends->weight_key;
	struct event_key found;
	struct source_key_query query = {
		.option = arena_printf(in->arena, "%s, in %s", is_weight ? "--weight" : "--key",
				       short_name(end->text, in->arena)),
		.is_searched = is_of_end,
		.context = &(struct end_in_input){ .input = in, .end = end },
		.is_number = is_weight ? summary_takes : NULL,
	};

	if (!source_find_key(in->source->info, &query, name, &found, in->arena, e))
		return e->kind == ERR_NOT_FOUND &&
		       err_remedy(e,
				  "%s\n  give the value one name in all specs, as in "
				  "'malloc%%return p=$retval' and 'free p=ptr'",
				  arena_strdup(in->arena, e->remedy));
	/* An end that has the value itself has no use for the formula, and is not harmed by it. */
	if (!key->formula)
		*key = found;
	return true;
}

bool ends_find_keys(struct ends *ends, struct err *e)
{
	struct summary_keys *keys = &ends->keys;

	keys->at = arena_array(ends->input->arena, keys->names.n, sizeof(*keys->at));
	for (const struct span_end *end = ends->list.at; end < ends->list.at + ends->list.n;
	     end++) {
		for (size_t i = 0; i < keys->names.n; i++)
			if (!find_in_end(ends, end, keys->names.at[i], &keys->at[i], e))
				return false;
		if (ends->weight && end->role & SPANS_OPENS &&
		    !find_in_end(ends, end, ends->weight, &ends->weight_key, e))
			return false;
	}
	return true;
}

static unsigned role_in_span(void *context, const struct event_desc *desc)
{
	const struct ends *ends = context;
	unsigned role = 0;

	for (const struct span_end *end = ends->list.at; end < ends->list.at + ends->list.n; end++)
		if (is_of_end(&(struct end_in_input){ .input = ends->input, .end = end }, desc))
			role |= end->role;
	return role;
}

struct source *ends_pair(struct ends *ends, struct source *hits)
{
	struct pairs_options options = {
		.name = ends->name,
		.role = role_in_span,
		.context = ends,
		.keys = ends->keys.at,
		.n_keys = ends->keys.names.n,
		.weight = ends->weight ? &ends->weight_key : NULL,
		.counts_open = ends->counts_open,
		.memory_limit = PAIRS_MEMORY_LIMIT,
	};

	if (!needs_pairs(ends))
		return spans_between(hits, ends->name, role_in_span, ends);
	return ends->pairs = pairs_stage(hits, &options);
}
