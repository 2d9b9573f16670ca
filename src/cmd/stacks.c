#include "cmd/stacks.h"

#include "base/number.h"

#define DEFAULT_MAX_STACK 127
#define DEFAULT_COPY 8192
#define MAX_COPY 65528
/* Enough for the return address of a function that has no frame, or is still setting it up. */
#define FRAME_POINTER_COPY 256

static bool want_stacks(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct stacks_args *args = field;

	(void)arg, (void)a, (void)e;
	if (args->mode == STACKS_NONE)
		args->mode = STACKS_DWARF;
	return true;
}

static bool parse_call_graph(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct stacks_args *args = field;
	const char *comma = strchr(arg, ',');
	const char *mode = arena_strndup(a, arg, comma ? (size_t)(comma - arg) : strlen(arg));
	uint64_t size = 0;

	if (!str_equal(mode, "fp") && !str_equal(mode, "dwarf")) {
		err_set(e, ERR_USAGE, "--call-graph has no mode '%s'", mode);
		return err_remedy(e, "use dwarf[,SIZE], or fp for code with frame pointers");
	}
	if (comma && (!number_parse_size(comma + 1, &size) || !size || size > MAX_COPY))
		return err_set(e, ERR_USAGE,
			       "--call-graph %s takes a number from 1 to %d, not '%s'", mode,
			       MAX_COPY, comma + 1);
	args->mode = str_equal(mode, "fp") ? STACKS_FRAME_POINTERS : STACKS_DWARF;
	/* After fp, perf takes the number as a depth. */
	if (args->mode == STACKS_DWARF)
		args->copy_bytes = round_up(size, 8);
	else if (size)
		args->max_stack = size;
	return true;
}

const struct opt stacks_opts[] = {
	{ 'g', NULL, NULL, OPT_CALL, 0, "take each hit's call stack; needs no frame pointers",
	  want_stacks },
	{ 0, "call-graph", "fp|dwarf[,SIZE]", OPT_CALL, 0,
	  "follow frame pointers, or unwind a copy of SIZE bytes (8192)", parse_call_graph },
	{ 0, "max-stack", "N", OPT_NUMBER, offsetof(struct stacks_args, max_stack),
	  "keep at most N frames of a stack (127)" },
	{ 0 },
};

void stacks_prepare(const struct stacks_args *args, struct run_options *run)
{
	if (args->mode == STACKS_NONE)
		return;
	run->tap.callchain = true;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = arch_host()->reg_perf_index(reg);

		if (bit >= 0)
			run->tap.regs_mask |= UINT64_C(1) << bit;
	}
	if (args->mode == STACKS_FRAME_POINTERS)
		run->tap.stack_bytes = FRAME_POINTER_COPY;
	else
		run->tap.stack_bytes = args->copy_bytes ? (uint32_t)args->copy_bytes : DEFAULT_COPY;
}

struct source *stacks_wrap(struct source *source, const struct stacks_args *args,
			   const struct debug_search *search)
{
	struct callers_options options = {
		.max_frames = args->max_stack ? args->max_stack : DEFAULT_MAX_STACK,
		.by_frame_pointers = args->mode == STACKS_FRAME_POINTERS,
		.is_lazy = args->is_lazy,
		.names_every_hit = args->names_every_hit,
		.no_lines = args->no_lines,
		.no_inlines = args->no_inlines,
		.no_demangle = args->no_demangle,
	};

	if (source->info->run && args->mode == STACKS_NONE)
		return source;
	return callers_wrap(source, &options, search);
}
