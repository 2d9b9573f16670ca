#include "base/notice.h"
#include "live/private.h"

/* arm64 may keep a signature above the address. */
#define ADDRESS_BITS 48

#define KERNEL_RETURN_DEPTH 64

void hits_abandoned(void *context, const struct call *call)
{
	struct run *run = context;
	const struct live_probe *probe = call->entry->probe;

	if (probe->plan->is_return && probe->request->role == REQUEST_SHOWN)
		out_bytes(&run->unpaired, call, calls_size(call));
}

static const char *function_at(void *context, uint64_t address)
{
	struct run *run = context;

	if (!run->symbolizer) {
		struct debug_search search = { .symfs = run->options.debug.symfs };

		run->symbolizer = symbolizer_new(run->info.tasks, &search, true,
						 run->options.plan.sites.no_demangle);
	}
	return address ? symbolizer_function(run->symbolizer, run->finishing->pid, address) : NULL;
}

static uint64_t word_at(const struct run *run, uint16_t offset)
{
	return load_le(run->record.raw.at + offset, 8);
}

/* A goroutine's stack moves as it grows, so there a frame is its depth in that stack. */
static struct call_key key_of(const struct run *run, const struct live_trap *point)
{
	uint64_t frame = word_at(run, point->frame_at) + (uint64_t)point->point->frame_addend;

	if (point->goroutine_at)
		frame = word_at(run, point->goroutine_at) * 0x9e3779b97f4a7c15u +
			word_at(run, point->stack_top_at) - frame;
	return (struct call_key){ frame, run->record.pid, point->probe->number };
}

/* Gives the point's roles, less those that a further turn of a loop passes over. */
static unsigned follow_loop(struct run *run, unsigned roles, struct call_key key)
{
	struct hash *turning = &run->calls.turning;

	if (roles & (TRAP_ENTRY_ONCE | TRAP_HIT_ONCE) && hash_get(turning, &key, sizeof(key)))
		roles &= ~((roles & TRAP_ENTRY_ONCE ? TRAP_ENTRY | TRAP_CALLEE : 0u) |
			   (roles & TRAP_HIT_ONCE ? TRAP_HIT : 0u));
	if (roles & TRAP_TURN)
		*hash_put(turning, &key, sizeof(key)) = run;
	else if (roles & TRAP_STRAIGHT)
		hash_remove(turning, &key, sizeof(key));
	return roles;
}

/* Recursion through pointers cannot be seen beforehand. */
static void check_depth(struct run *run, const struct call *call)
{
	const struct plan *plan = call->entry->probe->plan;

	if (run->has_told_of_depth || run->calls.open.n <= KERNEL_RETURN_DEPTH ||
	    !plan->traps.at[0].is_kernel_return || calls_kernel_depth(call) <= KERNEL_RETURN_DEPTH)
		return;
	notice_warning("%s: the kernel's return probe misses calls that are over %d deep; "
		       "--return-mode exits sees them all",
		       plan->name, KERNEL_RETURN_DEPTH);
	run->has_told_of_depth = true;
}

/* Plays the point's roles. True if that makes a hit; *call is then its call, or NULL. */
static bool follow_call(struct run *run, const struct live_trap *point, const uint8_t *marks,
			struct call **call)
{
	struct call_key key = key_of(run, point);
	unsigned roles = follow_loop(run, point->point->roles, key);

	*call = calls_find(&run->calls, key);
	if (roles & TRAP_CALLEE && *call) {
		/* Entered without a jump from our call, so that call was abandoned in this frame.
		 */
		if ((*call)->state == CALL_JUMPING) {
			(*call)->state = CALL_HANDED_OVER;
		} else {
			calls_abandon(&run->calls, *call);
			*call = NULL;
		}
	}
	if (roles & TRAP_ENTRY) {
		*call = calls_enter(&run->calls, key, point, &run->record);
		calls_keep_marks(*call, marks);
		check_depth(run, *call);
	}
	if (roles & TRAP_TAIL && *call)
		(*call)->state = CALL_JUMPING;

	bool is_hit = roles & TRAP_HIT ||
		      (roles & TRAP_CALLEE_HIT && *call && (*call)->state != CALL_OWN);
	if (*call && is_hit && point->probe->plan->is_return)
		calls_leave(&run->calls, *call);
	return is_hit;
}

static void time_call(struct run *run, const struct call *call, struct event *event)
{
	event->has_duration = true;
	event->duration = event->time - call->time;
	/* Counters are a thread's own, and say nothing of a call that changed thread. */
	if (call->tid != event->tid)
		event->n_counters = 0;
	for (size_t i = 0; i < event->n_counters; i++)
		run->counters[i] = run->record.counters[i] - call->counters[i];
	event->counters = run->counters;
}

const struct live_trap *hits_trap(const struct run *run, const struct pack *pack, struct bytes raw)
{
	uint64_t number = !pack->is_numbered          ? pack->traps.at[0]->number
			  : raw.n >= pack->start + 4u ? load_le(raw.at + pack->start, 4)
						      : UINT64_MAX;
	const struct live_trap *point = number < run->traps.n ? run->traps.at[number] : NULL;

	return point && raw.n >= point->size ? point : NULL;
}

static struct live_probe *finish_planned(struct run *run, const struct pack *pack,
					 struct event *event)
{
	const struct bytes raw = event->record->raw;
	const struct live_trap *point = hits_trap(run, pack, raw);
	struct call *call = NULL;

	if (!point)
		return NULL;
	if (run->guard && event->record == &run->record)
		guard_note(run->guard, point->probe, event->tid);

	uint64_t bias = load_le(raw.at + pack->ip_at, 8) - point->point->vaddr;
	const uint8_t *marks =
		point->reads ? reads_check(point->reads, event->record, bias, point->probe->spared)
			     : NULL;
	if (point->reads && run->spare)
		spare_note_hit(run->spare, point, event->record);
	if (point->frame_at && !follow_call(run, point, marks, &call))
		return NULL;

	const struct plan *plan = point->probe->plan;
	struct finish_input input = {
		.hit = { .raw = raw.at, .offsets = point->offsets, .marks = marks },
		.entry = calls_fetched(call),
		.bias = bias,
		.comm = event->comm,
		.process = run,
		.function_at = function_at,
	};
	run->finishing = event;
	event->values = finish_run(point->probe->finish, &input);
	event->ip = input.bias + plan->vaddr;
	if (plan->is_return)
		event->caller =
			load_le(raw.at + (pack->is_return ? pack->ip_at + 8 : point->caller_at), 8);
	if (plan->is_return && plan->module->elf->arch == &arch_arm64)
		event->caller = bits_low(event->caller, ADDRESS_BITS);
	if (plan->is_return && call)
		time_call(run, call, event);
	return point->probe;
}

static bool is_on_shown_cpu(const struct run *run, uint32_t cpu)
{
	for (size_t i = 0; i < run->shown_cpus.n; i++)
		if (run->shown_cpus.at[i] == cpu)
			return true;
	return !run->shown_cpus.n;
}

bool hits_sample(struct run *run, size_t channel, const struct record *record, const char *comm,
		 struct event *event)
{
	const struct pack *pack = run->channels.at[channel].pack;
	struct live_probe *probe = run->channels.at[channel].probe;

	*event = (struct event){
		EVENT_HIT,
		.time = record->time,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = record->cpu,
		.comm = comm,
		.ip = record->ip,
		.period = record->period ? record->period : 1,
		.counters = record->counters,
		.n_counters = record->n_counters,
		.counter_names = run->info.counter_names.at,
		.record = record,
	};
	if (pack)
		probe = finish_planned(run, pack, event);
	if (!probe || (probe->format && !kernel_format_decode(probe->format, record->raw, event)))
		return false;

	event->desc = &probe->full_desc;
	if (run->context_is_broken)
		context_forget(run->context);
	if (run->context)
		context_attach(run->context, event);
	for (size_t i = 0; i < COUNT(probe->filters); i++)
		if (probe->filters[i] && !condition_matches(probe->filters[i], event))
			return false;
	event->desc = probe->desc;

	if (probe->request->role == REQUEST_CONTEXT && run->context)
		context_set(run->context, event);
	else if (probe->request->role == REQUEST_CONTEXT_END && run->context)
		context_clear(run->context, event->tid);
	return probe->request->role == REQUEST_SHOWN && is_on_shown_cpu(run, event->cpu);
}

static bool has_enough_hits(const struct run *run)
{
	return run->options.max_hits && run->info.hits >= run->options.max_hits;
}

static bool take_record(struct run *run, size_t channel, struct event *event)
{
	const struct record *record = &run->record;

	if (has_enough_hits(run))
		return false;
	if (record->type == PERF_RECORD_SAMPLE) {
		if (!hits_sample(run, channel, record,
				 tasks_comm(run->info.tasks, record->pid, record->tid), event))
			return false;
		run->info.hits++;
		if (has_enough_hits(run))
			tap_stop(run->tap);
		return true;
	}

	*event = (struct event){ EVENT_TASK,         .time = record->time, .pid = record->pid,
				 .tid = record->tid, .cpu = record->cpu,   .record = record };
	switch (record->type) {
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		/* Any call may have returned and begun again unseen. */
		calls_abandon_process(&run->calls, CALLS_EVERY_PROCESS);
		if (run->context)
			context_forget(run->context);
		run->info.lost += record->lost;
		event->kind = EVENT_LOST;
		event->comm = tasks_comm(run->info.tasks, record->pid, record->tid);
		return true;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
	case PERF_RECORD_MMAP2:
		tasks_update(run->info.tasks, record);
		if (run->spare)
			spare_follow(run->spare, record);
		if (run->context)
			context_follow(run->context, record);
		/* A new process may have the number, and the frames, of one that is gone. */
		if ((record->type == PERF_RECORD_FORK && record->pid == record->tid) ||
		    (record->type == PERF_RECORD_COMM && record->misc & PERF_MISC_COMM_EXEC))
			calls_abandon_process(&run->calls, record->pid);
		/* perf unwinds a copied stack only if it knows the mapping that the stack was in.
		 */
		return run->info.stack_bytes || record->type != PERF_RECORD_MMAP2 ||
		       !(record->misc & PERF_MISC_MMAP_DATA);
	default:
		return false;
	}
}

static void end_run(struct run *run)
{
	struct tap_totals totals = tap_totals(run->tap);

	run->has_ended = true;
	calls_abandon_process(&run->calls, CALLS_EVERY_PROCESS);
	if (!has_enough_hits(run))
		run->info.lost = MAX(run->info.lost, totals.lost);
	run->info.exit_status = totals.has_status ? totals.status : 0;
	if (totals.target_exited && !run->options.target.command)
		notice("the target has exited");
	if (!run->info.hits && !run->info.lost && !run->options.tap.counts_only &&
	    !tap_history(run->tap).has_hits)
		run_explain_silence(run);
	if (!totals.lost_is_exact && !run->options.tap.counts_only)
		notice_verbose("this kernel does not report hits that were lost at the very end");
}

/* What the entry showed. Values that only the return would have told are unknown. */
static void finish_unpaired(struct run *run, const struct call *call, struct event *event)
{
	const struct live_trap *entry = call->entry;
	size_t n = entry->probe->plan->program.n_fields;
	struct value *values =
		(struct value *)out_reserve(&run->unpaired_values, n * sizeof(*values));
	struct finish_input input = {
		.entry = calls_fetched(call),
		.bias = load_le(call->raw + entry->ip_at, 8) - entry->point->vaddr,
		.comm = event->comm,
		.process = run,
		.function_at = function_at,
	};

	run->finishing = event;
	const struct value *finished = finish_run(entry->probe->finish, &input);
	for (size_t i = 0; i < n; i++) {
		values[i] = finished[i];
		if (values[i].status == VALUE_ENTRY_NOT_SEEN)
			values[i].status = VALUE_UNKNOWN;
	}
	event->values = values;
}

/* False if the call is one that the user would not have been shown anyway. */
static bool take_unpaired(struct run *run, struct event *event)
{
	const struct call *call = (const struct call *)(run->unpaired.buffer + run->next_unpaired);
	const struct live_probe *probe = call->entry->probe;

	*event = (struct event){ EVENT_UNPAIRED,
				 &probe->full_desc,
				 call->time,
				 call->key.pid,
				 call->tid,
				 call->cpu,
				 tasks_comm(run->info.tasks, call->key.pid, call->tid) };
	finish_unpaired(run, call, event);
	run->next_unpaired += calls_size(call);
	if (run->next_unpaired == run->unpaired.len)
		run->next_unpaired = run->unpaired.len = 0;
	for (size_t i = 0; i < COUNT(probe->opposites); i++)
		if (probe->opposites[i] && condition_matches(probe->opposites[i], event))
			return false;
	event->desc = probe->desc;
	event->time = run->record.time;
	return is_on_shown_cpu(run, event->cpu);
}

static bool renew_stale_probes(struct run *run, struct err *e)
{
	uint64_t began = tap_now(run->tap);
	bool ok = run_remove_marked(run, e);

	spare_changes_made(run->spare, began, tap_now(run->tap));
	return ok;
}

bool hits_next(struct source *source, struct event *event, struct err *e)
{
	struct run *run = (struct run *)source;
	size_t channel = 0;

	while (run->unpaired.len || !run->has_ended) {
		if (run->unpaired.len) {
			if (take_unpaired(run, event))
				return true;
			continue;
		}
		if (run->spare && spare_has_changes(run->spare) && !renew_stale_probes(run, e))
			return false;
		switch (tap_next(run->tap, &run->record, &channel, e)) {
		case TAP_RECORD:
			if (take_record(run, channel, event))
				return true;
			break;
		case TAP_TICK:
			if (run->spare)
				spare_tick(run->spare, run->record.time);
			*event = (struct event){ EVENT_TICK, .time = run->record.time };
			return !run->guard || !guard_check(run->guard) || run_remove_marked(run, e);
		case TAP_END:
			end_run(run);
			break;
		case TAP_FAILED:
			return false;
		}
	}
	*event = (struct event){ EVENT_END, .time = run->record.time };
	return true;
}
