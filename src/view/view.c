#include "view/view.h"

#include <inttypes.h>
#include <poll.h>

#include "stack/globals.h"
#include "stack/stage.h"
#include "stack/symbolize.h"
#include "view/chrome.h"
#include "view/csv.h"
#include "view/json.h"
#include "view/python.h"
#include "view/text.h"
#include "view/wall.h"

struct view {
	const struct view_options *options;
	const struct source_info *info;
	struct out *out;
	bool is_done;

	struct text_style text;
	struct perf_script perf_text;
	struct csv *csv;
	struct chrome *chrome;
	struct python *python;

	struct symbolizer *symbolizer; /* made on first use */
	struct event_frame place;
	struct address_names symbols;
	struct arena *arena;
	struct wall wall;
	bool has_origin;
	uint64_t origin; /* what a shown time counts from */
};

struct view *view_open(const struct view_options *options, const struct source_info *info,
		       struct out *o, struct arena *a, struct err *e)
{
	struct view *v = ARENA_NEW(a, struct view);

	*v = (struct view){
		.options = options,
		.info = info,
		.out = o,
		.arena = a,
		.text = { .colour = out_has_colour(o),
			  .nanoseconds = options->nanoseconds,
			  .hexdump = options->hexdump },
		.perf_text = { .info = info,
			       .arena = a,
			       .traced = options->perf_text.traced,
			       .counted = options->perf_text.counted,
			       .nanoseconds = options->nanoseconds,
			       .shows_stacks = options->shows_stacks },
	};
	if (options->wall && !wall_check(info, e))
		return NULL;
	if (options->format == VIEW_CSV)
		v->csv = csv_open(info, options->wall, o, a);
	if (options->format == VIEW_CHROME)
		v->chrome = chrome_begin(o);
	if (options->format != VIEW_PYTHON)
		return v;
	v->python = python_start(options->script, options->script_arguments, info, a, e);
	return v->python ? v : NULL;
}

static void shift_time(struct view *v, struct event *event)
{
	uint64_t time = event->time;

	if (v->options->wall)
		event->time_of_day = wall_text(&v->wall, v->info, time, v->options->nanoseconds);
	if (!v->options->relative_time && !v->options->delta_time)
		return;
	event->time = v->has_origin ? time - MIN(time, v->origin) : 0;
	if (event->kind == EVENT_HIT && (!v->has_origin || v->options->delta_time)) {
		v->origin = time;
		v->has_origin = true;
	}
}

static const struct event_frame *name_address(struct view *v, const struct event *hit)
{
	if (!v->symbolizer) {
		v->symbolizer = symbolizer_new(v->info, v->options->no_demangle);
		if (v->python)
			mapped_files_be_quiet(symbolizer_images(v->symbolizer));
	}
	symbolizer_frames(v->symbolizer, hit->pid, hit->record->ip, SYMBOLIZER_NO_LINES, &v->place,
			  1);
	return &v->place;
}

static void show_as_perf(struct view *v, struct event *hit)
{
	if (!v->options->shows_stacks &&
	    perf_script_fields_of(&v->perf_text, hit->desc) & PERF_SCRIPT_IP) {
		hit->stack = name_address(v, hit);
		hit->n_stack = 1;
	}
	perf_script_event(&v->perf_text, v->out, hit);
}

static void name_globals(struct view *v, struct event *hit)
{
	if (hit->symbols)
		return;
	globals_name_all(v->info->globals, hit, &v->symbols);
	hit->symbols = &v->symbols;
}

static void show_hit(struct view *v, struct event hit)
{
	shift_time(v, &hit);
	if (v->options->shows_stacks)
		stack_stage_fill(&hit);
	if (v->options->format == VIEW_TEXT || v->options->format == VIEW_JSON)
		name_globals(v, &hit);
	switch (v->options->format) {
	case VIEW_TEXT:
		text_event(v->out, &v->text, &hit);
		break;
	case VIEW_JSON:
		json_event(v->out, &hit);
		break;
	case VIEW_CSV:
		csv_event(v->csv, v->out, &hit);
		break;
	case VIEW_CHROME:
		chrome_event(v->chrome, &hit);
		break;
	case VIEW_PERF_TEXT:
		show_as_perf(v, &hit);
		break;
	case VIEW_PYTHON:
		v->is_done = !python_event(v->python, &hit, name_address(v, &hit));
		break;
	}
}

static void show_loss(struct view *v, struct event loss)
{
	shift_time(v, &loss);
	if (v->chrome)
		chrome_event(v->chrome, &loss);
	else if (v->options->format == VIEW_JSON)
		out_printf(v->out, "{\"time_ns\":%" PRIu64 ",\"lost\":%" PRIu64 "}\n", loss.time,
			   loss.record->lost);
	else
		perf_script_lost(&v->perf_text, v->out, &loss);
}

void view_flush(struct view *v)
{
	struct pollfd watch = { .fd = v->out->fd };

	out_flush(v->out);
	if (v->python)
		python_flush(v->python);
	/* So that `trace | head` ends even if no further hit comes to fail a write. */
	else if (poll(&watch, 1, 0) > 0 && watch.revents & POLLERR)
		v->is_done = true;
}

void view_event(struct view *v, const struct event *event)
{
	if (event->kind == EVENT_HIT)
		show_hit(v, *event);
	else if (event->kind == EVENT_LOST && (v->options->shows_lost || v->chrome))
		show_loss(v, *event);
	else if (event->kind == EVENT_TICK)
		view_flush(v);
}

bool view_is_done(const struct view *v)
{
	return v->is_done || v->out->error;
}

int view_close(struct view *v)
{
	int status = v->python ? python_finish(v->python) : 0;

	if (v->csv)
		csv_close(v->csv);
	if (v->chrome)
		chrome_end(v->chrome);
	if (v->symbolizer)
		symbolizer_free(v->symbolizer);
	return status;
}
