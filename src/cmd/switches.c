#include "cmd/switches.h"

#include <stdlib.h>

#include "base/suggest.h"

enum {
	ROLE_KNOWN = 1,
	ROLE_ON = 2,
	ROLE_OFF = 4,
};

struct switches {
	struct source source, *below;
	const struct switches_args *args;
	bool is_on;
	uint8_t *roles; /* by a desc's index */
	size_t n_roles;
};

const struct opt switches_opts[] = {
	{ 0, "switch-on", "EVENT", OPT_TEXT, offsetof(struct switches_args, on),
	  "drop hits until EVENT happens" },
	{ 0, "switch-off", "EVENT", OPT_TEXT, offsetof(struct switches_args, off),
	  "drop hits after EVENT, until the next --switch-on" },
	{ 0, "show-on-off-events", NULL, OPT_FLAG, offsetof(struct switches_args, shows_switches),
	  "keep the hits that flip the switch too" },
	{ 0 },
};

static unsigned role_of(struct switches *w, const struct event_desc *desc)
{
	const struct switches_args *args = w->args;

	if (desc->index >= w->n_roles) {
		w->roles = heap_resize(w->roles, desc->index + 1);
		memset(w->roles + w->n_roles, 0, desc->index + 1 - w->n_roles);
		w->n_roles = desc->index + 1;
	}
	if (!w->roles[desc->index])
		w->roles[desc->index] =
			ROLE_KNOWN |
			(args->on && event_desc_matches(desc, args->on) ? ROLE_ON : 0) |
			(args->off && event_desc_matches(desc, args->off) ? ROLE_OFF : 0);
	return w->roles[desc->index];
}

static bool keeps(struct switches *w, const struct event *event)
{
	if (event->kind == EVENT_UNPAIRED)
		return w->is_on;
	if (event->kind != EVENT_HIT)
		return true;
	if (!(role_of(w, event->desc) & (w->is_on ? ROLE_OFF : ROLE_ON)))
		return w->is_on;
	w->is_on = !w->is_on;
	return w->args->shows_switches;
}

static bool switches_next(struct source *s, struct event *event, struct err *e)
{
	struct switches *w = (struct switches *)s;

	while (w->below->next(w->below, event, e))
		if (keeps(w, event))
			return true;
	return false;
}

static void switches_close(struct source *s)
{
	struct switches *w = (struct switches *)s;

	w->below->close(w->below);
	free(w->roles);
	free(w);
}

static bool check_name(const struct source_info *info, const char *option, const char *name,
		       struct err *e)
{
	struct suggest nearest = { name };
	struct arena a = { 0 };

	if (!name)
		return true;
	for (size_t i = 0; i < info->n_descs; i++) {
		if (event_desc_matches(info->descs[i], name))
			return true;
		suggest_offer(&nearest, info->descs[i]->name);
	}

	const char *hint = suggest_text(&nearest, &a);
	err_format(e, ERR_USAGE, "%s: '%s' is none of the selected events", option, name);
	err_format_remedy(e, "%s",
			  hint        ? hint
			  : info->run ? "select it too, as a probe or with -e"
				      : "vartap evlist lists a recording's events");
	arena_free(&a);
	return false;
}

bool switches_wrap(struct source **source, const struct switches_args *args, struct err *e)
{
	struct source_info *info = (*source)->info;

	if (!args->on && !args->off)
		return true;
	if (!check_name(info, "--switch-on", args->on, e) ||
	    !check_name(info, "--switch-off", args->off, e))
		return false;

	struct switches *w = heap_alloc(sizeof(*w));
	*w = (struct switches){ { info, switches_next, switches_close }, *source, args, !args->on };
	*source = &w->source;
	return true;
}
