#include "cmd/trees.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/notice.h"
#include "stack/stage.h"
#include "view/chrome.h"
#include "view/flame.h"
#include "view/json.h"

#define ARG(field) offsetof(struct trees_args, field)

const struct opt trees_opts[] = {
	{ 0, "chrome", NULL, OPT_FLAG, ARG(chrome),
	  "with --tree, print the trees as JSON for Perfetto or chrome://tracing" },
	{ 0, "flame", "FILE", OPT_TEXT, ARG(flame),
	  "with --tree, draw the merged tree as an SVG flame graph" },
	{ 0 },
};

bool trees_check(const struct trees_args *args, unsigned depth, bool json, struct err *e)
{
	if (!depth && (args->chrome || args->flame))
		return err_set(e, ERR_USAGE, "%s needs --tree",
			       args->chrome ? "--chrome" : "--flame");
	return !args->chrome || !json || err_set(e, ERR_USAGE, "give --chrome or --json, not both");
}

bool trees_open_files(struct trees *t, struct err *e)
{
	const char *flame = t->args->flame, *recording = t->input->args->recording;

	return !flame || ((!recording || cmd_spares_recording(recording, "--flame", flame, e)) &&
			  out_open(&t->flame_file, flame, e));
}

bool trees_is_root(const struct input *in, const struct event_desc *desc)
{
	const struct request_list *requests = &in->args->run.requests;
	const struct source_info *info = in->source->info;
	const struct request *first = requests->at;

	if (desc->call.caller)
		return false;
	while (requests->n && first + 1 < requests->at + requests->n &&
	       first->role != REQUEST_SHOWN)
		first++;
	if (in->run)
		return input_request_of(in, desc) == first;
	if (requests->n && !str_equal(first->text, "*"))
		return select_matches(first->text, desc, true);
	for (size_t i = 0; i < info->n_descs; i++)
		if (info->descs[i]->is_return)
			return str_equal(info->descs[i]->name, desc->name);
	return false;
}

static struct tree_style style_of(const struct trees *t, bool is_merged)
{
	return (struct tree_style){ .nesting = &t->nesting,
				    .is_merged = is_merged,
				    .knows_probes = t->knows_probes,
				    .margin = is_merged ? "" : "  " };
}

/* One call */

static void print_json_without_end(struct out *o, const struct event *hit)
{
	struct out line = { 0 };

	json_event(&line, hit);
	out_bytes(o, line.buffer, line.len - strlen("}\n"));
	free(line.buffer);
}

static void print_call(struct trees *t, const struct nested_call *root, bool is_whole)
{
	struct branches lines = { .depth = t->merged.depth, .keeps_values = true };
	struct tree_line *top = branches_top(&lines, root, root->func);
	struct tree_style style = style_of(t, false);
	struct event hit = root->hit->event;

	branches_add(&lines, top, root);
	hit.n_stack = t->options->shows_stacks ? hit.n_stack : 0;
	hit.stack_is_cut &= t->options->shows_stacks;
	hit.duration = top->total_ns;
	if (t->options->format == VIEW_JSON) {
		if (t->options->wall)
			hit.time_of_day = wall_text(&t->wall, t->nesting.info, hit.time,
						    t->options->nanoseconds);
		print_json_without_end(t->out, &hit);
		tree_print_json(t->out, top, &style);
		out_str(t->out, is_whole ? "}\n" : ",\"partial\":true}\n");
	} else {
		view_event(t->view, &hit);
		tree_print(t->out, top, is_whole ? "" : " (some callees may be missing)", &style);
		out_char(t->out, '\n');
	}
	branches_reset(&lines);
}

struct slicing {
	struct trees *trees;
	struct event thread;
};

static void print_slices(void *context, const struct nested_call *call, struct branches_place place)
{
	struct slicing *s = context;
	struct event slice = call->hit ? call->hit->event : s->thread;
	struct event_desc desc = *call->desc;
	struct arena scratch = { 0 };
	struct out name = { 0 };

	/* A nested root that was slow enough is there already. */
	if (place.level && call->is_root && call->end - call->start >= s->trees->least_ns)
		return;
	tree_print_name(&name, call->func, call->is_by_pointer, call->via);
	desc.func = out_take(&name, &scratch);
	desc.n_fields = call->hit ? desc.n_fields : 0;
	slice.desc = &desc;
	slice.tid = s->thread.tid;
	slice.comm = s->thread.comm;
	slice.time = call->end;
	slice.duration = call->end - call->start;
	chrome_event(s->trees->chrome, &slice);
	arena_free(&scratch);
	branches_each_callee(call, place, s->trees->merged.depth, print_slices, s);
}

/* Slices on one track must nest, so each goroutine gets a track of its own. */
static void print_call_as_slices(struct trees *t, const struct nested_call *root)
{
	const struct event *hit = &root->hit->event;
	struct slicing s = {
		.trees = t,
		.thread = { .pid = hit->pid,
			    .tid = hit->tid,
			    .comm = hit->comm,
			    .has_duration = true },
	};
	char name[32];

	if (hit->goroutine.address) {
		snprintf(name, sizeof(name), "goroutine %" PRIu64, hit->goroutine.id);
		s.thread.tid = (uint32_t)hit->goroutine.id;
		s.thread.comm = name;
	}
	print_slices(&s, root, (struct branches_place){ .depth_left = t->merged.depth });
}

/* A root that has turned out to lie in another one must not count twice. */
static void unmerge_nested_roots(struct trees *t, struct nested_call *call, unsigned level)
{
	for (struct nested_call *at = call->last_callee; at && level < NESTING_MAX_LEVELS;
	     at = at->earlier) {
		if (at->is_root && at->shown_in && at->end >= t->merged_from)
			branches_subtract(&t->merged, at->shown_in, at);
		if (at->is_root)
			at->shown_in = NULL;
		else if (at->holds_root)
			unmerge_nested_roots(t, at, level + 1);
	}
}

static void take_root(void *trees, struct nested_call *root, bool is_whole)
{
	struct trees *t = trees;
	const struct group *row = timings_add(t->timings, &root->hit->event);

	if (root->holds_root)
		unmerge_nested_roots(t, root, 0);
	root->shown_in = branches_top(&t->merged, row, root->func);
	branches_add(&t->merged, root->shown_in, root);
	t->latest_end = MAX(t->latest_end, root->end);
	t->n_partial += !is_whole;
	if (root->end - root->start < t->least_ns)
		return;
	if (t->chrome)
		print_call_as_slices(t, root);
	else
		print_call(t, root, is_whole);
}

void trees_begin(struct trees *t, struct view *view)
{
	const struct source_info *info = t->input->source->info;
	bool has_callees = false;

	t->nesting = (struct nesting){ .info = info,
				       .memory_limit = NESTING_MEMORY_LIMIT,
				       .take_root = take_root,
				       .context = t };
	t->view = view;
	t->merged.depth = t->input->args->run.tree_depth;
	t->chrome = t->args->chrome ? chrome_begin(t->out) : NULL;
	for (size_t i = 0; i < info->n_descs; i++) {
		t->knows_probes |= info->descs[i]->probe_ns.whole != 0;
		has_callees |= info->descs[i]->call.caller != NULL;
	}
	if (t->input->recording && !has_callees)
		notice("the tree has only the recorded functions; 'vartap record --tree' adds what "
		       "they call");
}

static bool is_root(struct trees *t, const struct event_desc *desc)
{
	static bool answers[] = { false, true };
	void **slot = hash_put_u64(&t->roots, (uintptr_t)desc);

	if (!*slot)
		*slot = &answers[trees_is_root(t->input, desc)];
	return *(bool *)*slot;
}

void trees_add(struct trees *t, struct event *event)
{
	bool is_of_root = is_root(t, event->desc);

	if (is_of_root && (event->kind != EVENT_HIT || !event->has_duration)) {
		timings_add(t->timings, event);
		return;
	}
	if (is_of_root && event->duration >= t->least_ns)
		stack_stage_fill(event);
	if (event->kind == EVENT_HIT)
		nesting_add(&t->nesting, event, is_of_root);
}

void trees_flush(struct trees *t)
{
	nesting_flush(&t->nesting);
}

/* The merged trees */

static const char *label_of(struct trees *t, const struct group *row)
{
	struct groups *groups = &t->timings->groups;
	struct out label = { 0 };

	if (groups_has_label(groups, row)) {
		out_char(&label, ' ');
		groups_print(&label, groups, row);
	}
	return out_take(&label, &groups->arena);
}

static void print_merged(void *trees, struct out *o, const struct group *row, bool as_json)
{
	struct trees *t = trees;
	struct tree_line *top = branches_find_top(&t->merged, row);
	struct tree_style style = style_of(t, true);

	if (!top || !top->calls)
		return;
	if (as_json) {
		out_printf(o, ",\"outermost_calls\":%" PRIu64 ",\"duration_ns\":%" PRIu64,
			   top->calls, top->total_ns);
		tree_print_json(o, top, &style);
	} else {
		out_char(o, '\n');
		tree_print(o, top, label_of(t, row), &style);
	}
}

void trees_begin_summary(struct trees *t, uint64_t time, struct latency_style *style)
{
	const struct groups *groups = &t->timings->groups;

	nesting_flush(&t->nesting);
	nesting_follow_gaps(&t->nesting, time);
	style->print_tree = print_merged;
	style->context = t;
	for (size_t i = 0; t->args->flame && i < groups->rows.n; i++) {
		const struct tree_line *top = branches_find_top(&t->merged, groups->rows.at[i]);

		if (!top)
			continue;
		t->flame.root.weight += (double)top->total_ns;
		tree_add_to_flame(&t->flame, &t->flame_names, &t->flame.root, top,
				  label_of(t, groups->rows.at[i]));
	}
}

void trees_end_summary(struct trees *t)
{
	branches_reset(&t->merged);
	t->merged_from = t->latest_end + 1;
}

bool trees_end(struct trees *t, struct err *e)
{
	if (t->n_partial)
		notice_warning("%" PRIu64
			       " of the trees may lack callees, whose time then counts as "
			       "their callers' own",
			       t->n_partial);
	if (t->chrome)
		chrome_end(t->chrome);
	if (t->flame_file.name)
		flame_print_tree(
			&t->flame_file, &t->flame,
			&(struct flame_style){ .title = "time in calls", .weight_name = "ns" });
	branches_reset(&t->merged);
	nesting_free(&t->nesting);
	calltree_free(&t->flame);
	hash_free(&t->flame_names);
	hash_free(&t->roots);
	return out_close(&t->flame_file, e);
}
