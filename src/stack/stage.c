#include "stack/stage.h"

#include <stdlib.h>

#include "base/notice.h"
#include "host/kallsyms.h"
#include "stack/symbolize.h"
#include "stack/unwind.h"

struct callers {
	struct source source, *below;
	struct callers_options options;
	struct symbolizer *symbolizer;
	struct unwinder *unwinder;
	size_t descs_seen;
	bool has_returns;

	struct unwind_trail trail;
	struct event_frame *frames;
	struct record record; /* a live sample, as it is passed on */
	uint64_t *chain;
	uint64_t stacks, ends[UNWIND_LOST + 1];
};

static bool has_stack(const struct event *event)
{
	return event->record && (event->record->callchain.n || event->record->regs.n);
}

static size_t name_frame(struct callers *c, uint32_t pid, const struct unwind_frame *frame,
			 struct event_frame *out, size_t room)
{
	bool no_lines = c->options.no_lines || frame->has_returned || frame->is_signal;
	unsigned flags = (no_lines ? SYMBOLIZER_NO_LINES : 0) |
			 (frame->is_after_call ? SYMBOLIZER_AFTER_CALL : 0);
	size_t n = symbolizer_frames(c->symbolizer, pid, frame->address, flags, out, room);

	if (c->options.no_inlines && n > 1 && n <= room) {
		out->func = out[n - 1].func;
		out->is_inlined = false;
		n = 1;
	}
	if (frame->is_signal && room) {
		out->func = "<signal handler called>";
		out->func_offset = 0;
	}
	return n;
}

/* The functions that `caller` called on the way to `callee`, and that have no frame left. */
static size_t name_tail_calls(struct callers *c, uint32_t pid, const struct unwind_frame *callee,
			      const struct unwind_frame *caller, struct event_frame *out,
			      size_t room)
{
	uint64_t jumps[TAILCALLS_MAX];
	size_t n = 0;

	if (c->options.no_lines || !caller->is_after_call)
		return 0;

	size_t n_jumps = symbolizer_tail_calls(c->symbolizer, pid, caller->address,
					       callee->address - callee->is_after_call, jumps);
	for (size_t i = 0; i < n_jumps && n < room; i++)
		n += name_frame(c, pid, &(struct unwind_frame){ .address = jumps[i] }, out + n,
				room - n);
	return n;
}

static void find_trail(struct callers *c, const struct event *event)
{
	if (!has_stack(event)) {
		c->trail.n = 0;
		c->trail.end = UNWIND_WHOLE;
	} else if (!c->options.by_frame_pointers) {
		unwind_hit(c->unwinder, event, &c->trail);
	}
	if (!c->trail.n && c->options.names_every_hit)
		c->trail.at[c->trail.n++] =
			(struct unwind_frame){ .address = event->ip,
					       .has_returned = event->desc->is_return };
}

void stack_stage_fill(struct event *event)
{
	struct callers *c = event->callers;
	size_t n = 0, i = 0;

	if (!c)
		return;
	find_trail(c, event);

	size_t room = c->options.max_frames;
	for (; i < c->trail.n && n < room; i++) {
		const struct unwind_frame *frame = &c->trail.at[i];

		n += name_frame(c, event->pid, frame, c->frames + n, room - n);
		if (i + 1 < c->trail.n && n < room)
			n += name_tail_calls(c, event->pid, frame, frame + 1, c->frames + n,
					     room - n);
	}
	if (n > room || i < c->trail.n)
		c->trail.end = UNWIND_FULL;
	c->stacks++;
	c->ends[c->trail.end]++;
	event->stack = c->frames;
	event->n_stack = MIN(n, room);
	event->stack_is_cut = c->trail.end != UNWIND_WHOLE;
	event->callers = NULL;
}

/* Puts the mended callchain in the place of the kernel's and of the bytes that it was mended by. */
static void mend_callchain(struct callers *c, const struct event *event)
{
	uint64_t context = 0;
	size_t n = 0;

	unwind_callchain(c->unwinder, event, &c->trail);
	for (const struct unwind_frame *f = c->trail.at; f < c->trail.at + c->trail.n; f++) {
		uint64_t owner =
			kallsyms_owns(f->address) ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;

		if (f->has_returned)
			continue;
		if (owner != context)
			c->chain[n++] = context = owner;
		c->chain[n++] = f->address;
	}
	c->record.callchain = (struct bytes){ (const uint8_t *)c->chain, n * sizeof(*c->chain) };
	c->record.regs = c->record.stack = (struct bytes){ 0 };
	c->record.regs_mask = 0;
}

/* perf would show the program's part of a callchain, and then what it unwinds itself. */
static void keep_kernel_chain(struct bytes *chain)
{
	for (size_t at = 0; at + 8 <= chain->n; at += 8)
		if (load_le(chain->at + at, 8) == PERF_CONTEXT_USER)
			chain->n = at;
}

static void tidy_live_sample(struct callers *c, struct event *event)
{
	c->record = *event->record;
	if (c->options.by_frame_pointers)
		mend_callchain(c, event);
	else if (c->record.regs.n)
		keep_kernel_chain(&c->record.callchain);
	event->record = &c->record;
}

static bool callers_next(struct source *s, struct event *event, struct err *e)
{
	struct callers *c = (struct callers *)s;

	if (!c->below->next(c->below, event, e))
		return false;
	while (c->descs_seen < s->info->n_descs)
		c->has_returns |= s->info->descs[c->descs_seen++]->is_return;
	if (c->has_returns)
		unwind_observe(c->unwinder, event);
	event->callers = NULL;
	if (event->kind != EVENT_HIT || !(has_stack(event) || c->options.names_every_hit))
		return true;
	if (s->info->is_live && has_stack(event))
		tidy_live_sample(c, event);
	event->callers = c;
	if (!c->options.is_lazy)
		stack_stage_fill(event);
	return true;
}

static void explain_cuts(const struct callers *c)
{
	static const char *const reasons[] = {
		[UNWIND_SHORT_COPY] = "were deeper than the copy that was taken; "
				      "--call-graph dwarf,65528 takes the most",
		[UNWIND_TRAMPOLINE] = "lack callers that a kernel return probe hid; "
				      "--return-mode exits hides none",
	};

	for (size_t end = 0; end < COUNT(reasons); end++)
		if (reasons[end] && c->ends[end] > c->stacks / 100)
			notice("%llu of %llu stacks %s", (unsigned long long)c->ends[end],
			       (unsigned long long)c->stacks, reasons[end]);
}

static void callers_close(struct source *s)
{
	struct callers *c = (struct callers *)s;

	c->below->close(c->below);
	explain_cuts(c);
	unwind_free(c->unwinder);
	symbolizer_free(c->symbolizer);
	free(c->trail.at);
	free(c->frames);
	free(c->chain);
	free(c);
}

struct source *stack_stage_wrap(struct source *source, const struct callers_options *options)
{
	struct callers *c = heap_alloc(sizeof(*c));
	struct source_info *info = source->info;
	size_t room = MIN(MAX(options->max_frames, 1), CALLERS_MAX_FRAMES);

	c->source = (struct source){ info, callers_next, callers_close };
	c->below = source;
	c->options = *options;
	c->options.max_frames = room;
	c->options.by_frame_pointers &= info->is_live;
	c->symbolizer = symbolizer_new(info, options->no_demangle);
	if (info->is_live)
		mapped_files_hold_running(symbolizer_images(c->symbolizer));
	c->unwinder = unwind_new(symbolizer_images(c->symbolizer));
	c->trail = (struct unwind_trail){ .at = heap_alloc(room * sizeof(*c->trail.at)),
					  .room = room };
	c->frames = heap_alloc(room * sizeof(*c->frames));
	c->chain = heap_alloc(2 * room * sizeof(*c->chain));
	if (c->options.by_frame_pointers) {
		info->regs_mask = 0;
		info->stack_bytes = 0;
	}
	return &c->source;
}
