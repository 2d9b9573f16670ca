/* hits.c - turn the kernel's records into events.
 *
 * Take `charge%return units $retval if units > 1`. Its plan has a trap at the function's entry,
 * which fetches `units`, and one at its return instruction, which fetches the result. Each also
 * fetches the stack pointer. One call makes two records:
 *
 *     s=0  w0=2     w1=0x7ffc1000         s=1  w0=3900  w1=0x7ffc1000
 *
 *   1. hits_trap() finds the trap by the constant `s`. The trap knows where each fetch lies.
 *   2. reads_check() marks the words that the kernel failed to read.
 *   3. calls_follow() plays the trap's roles. The first record opens a call in that frame, is kept,
 *      and goes no further. The second finds the call by its frame, and so makes a hit.
 *   4. finish_run() turns the words of both records into typed values: units=2, $retval=3900.
 *   5. The thread's context is added, and the condition is tested.
 *
 * A plain probe has no frame, and skips step 3. Where functions share a trap, steps 3 to 5 run for
 * each of them, so one record can give several hits. hits_next() gives these one at a time, along
 * with the calls that never returned, losses and ticks. */
#include <inttypes.h>

#include "base/notice.h"
#include "fetch/pausing.h"
#include "host/features.h"
#include "host/kernel_image.h"
#include "live/prices.h"
#include "live/private.h"
#include "tracefs/kprobes.h"

/* arm64 may keep a signature above the address. */
#define ADDRESS_BITS 48
#define URETPROBE_DEPTH 64

/* A process outside our pid namespace has pid 0. Each record of a trace event also has the thread's
 * number in the first namespace, which tells such processes apart. */
#define COMMON_PID_AT 4
#define OUTSIDER (UINT32_C(1) << 31)
#define OUTSIDERS_NAME "<unknown>"

static struct live_probe *owner_of(const struct live_trap *trap)
{
	return trap->probe->owner ? trap->probe->owner : trap->probe;
}

void hits_abandoned(void *context, const struct call *call)
{
	struct run *run = context;
	struct live_probe *probe = call->entry->probe;

	if (!probe->plan->is_return || probe->request->role != REQUEST_SHOWN)
		return;
	out_bytes(&run->unpaired, call, calls_size(call));
	run->losses.broken_calls += run->is_losing && probe->is_counted_at_entry;
	probe->has_missed_returns |= !run->is_losing && probe->plan->misses_returns;
}

/* Any call may have returned and begun again unseen. */
static void forget_calls(struct run *run)
{
	run->is_losing = run->has_forgotten_calls = true;
	calls_abandon_process(&run->calls, CALLS_EVERY_PROCESS);
	run->is_losing = false;
}

static const char *function_at(void *context, uint64_t address)
{
	struct run *run = context;

	if (run->kernel && kernel_image_function_at(run->kernel, address))
		return kernel_image_function_at(run->kernel, address);
	if (!run->symbolizer)
		run->symbolizer = symbolizer_new(&run->info, run->options->plan.sites.no_demangle);
	return address ? symbolizer_function(run->symbolizer, run->finishing->pid, address) : NULL;
}

static uint64_t word_at(const struct run *run, uint16_t offset)
{
	return load_le(run->record.raw.at + offset, 8);
}

/* A goroutine's stack moves as it grows, so there a frame is its depth in that stack. */
static struct call_key key_of(const struct run *run, const struct live_trap *trap)
{
	struct call_key key = {
		.frame = word_at(run, trap->frame_at) + (uint64_t)trap->planned->frame_addend,
		.pid = run->record.pid,
		.probe = owner_of(trap)->number,
	};

	if (trap->stack_top_at)
		key.frame = word_at(run, trap->goroutine_at) * 0x9e3779b97f4a7c15u +
			    word_at(run, trap->stack_top_at) - key.frame;
	if (!key.pid)
		key.pid = OUTSIDER | (uint32_t)load_le(run->record.raw.at + COMMON_PID_AT, 4);
	return key;
}

static void check_depth(struct run *run, const struct call *call)
{
	const struct plan *plan = call->entry->probe->plan;

	if (run->has_told_of_depth || run->calls.open.n <= URETPROBE_DEPTH ||
	    !plan_has_uretprobe(plan) || plan->module->kernel ||
	    calls_uretprobe_depth(call) <= URETPROBE_DEPTH)
		return;
	NOTICE_FEW(notice_warning,
		   "%s: a uretprobe misses calls that are over %d deep; without --return-mode "
		   "kernel, all are seen",
		   plan->name, URETPROBE_DEPTH);
	run->has_told_of_depth = true;
}

static struct pauses_call as_paused(const struct call *call)
{
	return (struct pauses_call){ .frame = call->key.frame,
				     .time = call->time,
				     .pid = call->key.pid,
				     .probe = call->key.probe };
}

/* `trap` is NULL for a call that never returned. */
static const struct value *finish_values(struct run *run, const struct live_probe *probe,
					 const struct live_trap *trap, const struct call *call,
					 const struct finish_input *input, uint64_t *held_ns)
{
	struct pauses_call paused = call ? as_paused(call) : (struct pauses_call){ 0 };

	*held_ns = 0;
	if (!run->pauses || !pausing_is_needed(&probe->plan->program))
		return finish_run(probe->finish, input);
	return pauses_finish(run->pauses, probe, trap, &run->record, call ? &paused : NULL, *input,
			     held_ns);
}

/* True if the trap makes a hit; *call is then its call, or NULL. */
static bool follow_call(struct run *run, const struct live_trap *trap, const uint8_t *marks,
			struct call **call)
{
	struct witness witness;
	struct passage passage = { .key = key_of(run, trap),
				   .trap = trap,
				   .record = &run->record,
				   .marks = marks,
				   .witness = trap->witness_words_at ? &witness : NULL };

	for (size_t i = 0; passage.witness && i < COUNT(witness.regs); i++)
		witness.regs[i] =
			trap->witness_regs_at[i] ? word_at(run, trap->witness_regs_at[i]) : 0;
	if (passage.witness)
		memcpy(witness.words, run->record.raw.at + trap->witness_words_at,
		       sizeof(witness.words));

	bool is_hit = calls_follow(&run->calls, &passage, call);
	if (run->pauses && *call && (*call)->entry == trap && (*call)->time == run->record.time) {
		struct pauses_call paused = as_paused(*call);

		pauses_keep_entry(run->pauses, trap, &run->record, &paused);
	}
	if (!is_hit) {
		if (*call)
			check_depth(run, *call);
		return false;
	}
	if (*call && probe_gap_splits(&owner_of(trap)->gap, (*call)->time, run->record.time)) {
		hits_abandoned(run, *call);
		*call = NULL;
		return !trap->probe->plan->is_return;
	}
	run->has_outer_call = *call && owner_of(trap)->plan->is_reentered &&
			      calls_has_outer(&run->calls, passage.key);
	/* Such a call is among the lost already. */
	return *call || !run->has_forgotten_calls || !owner_of(trap)->is_counted_at_entry;
}

static void time_call(struct run *run, const struct call *call, uint64_t held_ns,
		      struct event *event)
{
	event->has_duration = true;
	event->duration = event->time - call->time;
	event->duration -= MIN(held_ns, event->duration);
	/* Counters are a thread's own, and say nothing of a call that changed thread. */
	if (call->tid != event->tid)
		event->n_counters = 0;
	for (size_t i = 0; i < event->n_counters; i++)
		run->counters[i] = run->record.counters[i] - call->counters[i];
	event->counters = run->counters;
}

struct live_trap *hits_trap(const struct run *run, const struct pack *pack, struct bytes raw)
{
	uint64_t number = !pack->is_numbered          ? pack->traps.at[0]->number
			  : raw.n >= pack->start + 4u ? load_le(raw.at + pack->start, 4)
						      : UINT64_MAX;
	struct live_trap *trap = number < run->traps.n ? run->traps.at[number] : NULL;

	return trap && raw.n >= trap->size ? trap : NULL;
}

static uint64_t bias_at(const struct live_trap *trap, const uint8_t *raw)
{
	/* The kernel moves a kprobe past a landing pad. */
	if (trap->probe->plan->module->kernel)
		return trap->probe->plan->module->slide;
	return load_le(raw + trap->ip_at, 8) - trap->planned->vaddr;
}

static uint64_t caller_at(const struct live_trap *trap, const uint8_t *raw)
{
	/* A uretprobe's record has the function's address, and then the return address. */
	uint16_t at = trap->planned->is_kernel_return ? trap->ip_at + 8 : trap->caller_at;
	uint64_t caller = at ? load_le(raw + at, 8) : 0;

	return trap->probe->plan->module->elf->arch == &arch_arm64 &&
			       !trap->probe->plan->module->kernel
		       ? bits_low(caller, ADDRESS_BITS)
		       : caller;
}

/* Gives the event its values. False if the trap makes no hit this time. */
static bool finish_planned(struct run *run, struct live_trap *trap, struct event *event)
{
	const uint8_t *raw = event->record->raw.at;
	struct live_probe *probe = owner_of(trap);
	uint64_t bias = bias_at(trap, raw);
	const uint8_t *marks =
		trap->reads ? reads_check(trap->reads, event->record, bias, trap->probe->spared)
			    : NULL;
	struct call *call = NULL;
	uint64_t held_ns;

	if (probe->plan->module->kernel) {
		run->kernel_reads.words += trap->n_words;
		run->kernel_reads.faults += marks ? reads_count_failed(trap->reads) : 0;
	}
	if (trap->reads && run->spare)
		spare_note_hit(run->spare, trap, event->record);

	bool is_hit = !trap->frame_at || follow_call(run, trap, marks, &call);
	if (trap->price_ns && trap->frame_at)
		prices_note_trap(run, trap, call, is_hit, event);
	if (!is_hit)
		return false;

	struct finish_input input = {
		.hit = { .raw = raw, .offsets = trap->offsets, .marks = marks },
		.entry = calls_fetched(call),
		/* A trap in a caller's file says nothing of where the function's own file lies. */
		.bias = call ? bias_at(call->entry, call->raw) : bias,
		.comm = event->comm,
		.process = run,
		.function_at = function_at,
	};
	run->finishing = event;
	event->values = finish_values(run, probe, trap, call, &input, &held_ns);
	event->ip = input.bias + probe->plan->vaddr;
	if (probe->plan->module->kernel)
		event->interrupt = event_interrupt_of(event->record->raw, true);
	if (trap->goroutine_id_at)
		event->goroutine =
			(struct event_goroutine){ .address = load_le(raw + trap->goroutine_at, 8),
						  .id = load_le(raw + trap->goroutine_id_at, 8) };
	else if (probe->plan->is_go)
		event->goroutine.address = EVENT_UNKNOWN_GOROUTINE;
	if (probe->plan->is_return)
		event->caller = caller_at(trap, raw);
	if (probe->plan->is_return && call)
		time_call(run, call, held_ns, event);
	return true;
}

static bool is_on_shown_cpu(const struct run *run, uint32_t cpu)
{
	for (size_t i = 0; i < run->shown_cpus.n; i++)
		if (run->shown_cpus.at[i] == cpu)
			return true;
	return !run->shown_cpus.n;
}

/* The spec's condition and --filter must both hold. */
static enum condition_truth test_conditions(const struct live_probe *probe,
					    const struct event *event)
{
	enum condition_truth first = condition_test(probe->filters[0], event);

	if (first == CONDITION_FALSE)
		return first;

	enum condition_truth second = condition_test(probe->filters[1], event);
	return second == CONDITION_TRUE ? first : second;
}

/* False if that makes no hit that is shown. `trap` is NULL for a probe with no plan. */
static bool make_hit(struct run *run, struct live_probe *probe, struct live_trap *trap,
		     const struct record *record, const char *comm, struct event *event)
{
	/* A kprobe also fires in the idle task, which is 0 in every namespace. */
	bool is_outsider = trap && !record->pid && load_le(record->raw.at + COMMON_PID_AT, 4);

	*event = (struct event){
		.kind = EVENT_HIT,
		.time = record->time,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = record->cpu,
		.comm = is_outsider ? OUTSIDERS_NAME : comm,
		.ip = record->ip,
		.period = record->period ? record->period : 1,
		.counters = record->counters,
		.n_counters = record->n_counters,
		.counter_names = run->info.counter_names.at,
		.record = record,
	};
	if ((trap && !finish_planned(run, trap, event)) ||
	    (probe->format && !kernel_format_decode(probe->format, record->raw, event)))
		return false;
	if (probe->watch && !watch_finish(probe->watch, event, run->pauses))
		return false;
	if (probe->foreign_reads)
		event->values = foreign_reads_check(probe->foreign_reads, event);

	event->desc = &probe->full_desc;
	if (run->context && record->time < run->context_known_from)
		context_forget(run->context);
	if (run->context)
		context_attach(run->context, event);

	enum condition_truth truth = test_conditions(probe, event);
	if (run->pauses && trap && truth != CONDITION_FALSE)
		pauses_note_shown(run->pauses, event);
	run->info.undecided += truth == CONDITION_UNKNOWN && probe->request->role == REQUEST_SHOWN;
	if (truth == CONDITION_UNKNOWN && probe->request->must_miss_none)
		event->kind = EVENT_UNPAIRED;
	else if (truth != CONDITION_TRUE)
		return false;
	event->desc = probe->desc;

	/* All outsiders have one tid, and would get each other's context. */
	if (probe->request->role == REQUEST_CONTEXT && run->context && !is_outsider)
		context_set(run->context, event);
	else if (probe->request->role == REQUEST_CONTEXT_END && run->context)
		context_clear(run->context, event);
	return probe->request->role == REQUEST_SHOWN && is_on_shown_cpu(run, event->cpu);
}

bool hits_sample(struct run *run, size_t channel, const struct record *record, const char *comm,
		 struct event *event)
{
	const struct pack *pack = run->channels.at[channel].pack;
	struct live_trap *trap = pack ? hits_trap(run, pack, record->raw) : NULL;
	struct live_probe *probe =
		pack ? trap ? owner_of(trap) : NULL : run->channels.at[channel].probe;

	return probe && make_hit(run, probe, trap, record, comm, event);
}

static bool has_enough_hits(const struct run *run)
{
	return run->options->max_hits && run->info.hits >= run->options->max_hits;
}

static bool take_hit(struct run *run, struct live_probe *probe, struct live_trap *trap,
		     struct event *event)
{
	const struct record *record = &run->record;

	if (has_enough_hits(run) ||
	    !make_hit(run, probe, trap, record,
		      tasks_comm(run->info.tasks, record->pid, record->tid), event))
		return false;
	run->info.hits += event->kind == EVENT_HIT && !event->desc->call.caller;
	if (has_enough_hits(run))
		tap_stop(run->tap);
	return true;
}

/* The kernel would have run the traps of one address in this order: the one that was added first,
 * which has the line, comes last. */
static bool take_sharer(struct run *run, struct event *event)
{
	struct live_trap *trap = run->next_sharer, *first = run->sharing;

	run->has_outer_call = false;

	bool is_shown = (!trap->probe->is_removed || !first->sharer) &&
			take_hit(run, owner_of(trap), trap, event);
	if (!run->has_outer_call)
		run->next_sharer = trap == first ? NULL : trap->sharer ? trap->sharer : first;
	return is_shown;
}

static bool take_sample(struct run *run, size_t channel, struct event *event)
{
	const struct pack *pack = run->channels.at[channel].pack;
	struct live_trap *trap = pack ? hits_trap(run, pack, run->record.raw) : NULL;

	losses_note_record(&run->losses, trap);
	if (run_channel_is_uprobe(&run->channels.at[channel]))
		arming_note_thread(run->arming, run->record.tid);
	/* The kernel tells of a loss only once it is over, and a thread may have changed CPU. */
	if (run->record.is_in_gap)
		forget_calls(run);
	if (!trap)
		return !pack && take_hit(run, run->channels.at[channel].probe, NULL, event);
	run->sharing = trap;
	run->next_sharer = trap->sharer ? trap->sharer : trap;
	return take_sharer(run, event);
}

static void tell_loss(struct run *run, uint64_t hits, struct event *event)
{
	run->record.type = PERF_RECORD_LOST;
	run->record.lost = hits;
	run->info.lost += hits;
	event->kind = EVENT_LOST;
	event->comm = tasks_comm(run->info.tasks, event->pid, event->tid);
}

static bool take_record(struct run *run, size_t channel, struct event *event)
{
	const struct record *record = &run->record;

	if (has_enough_hits(run))
		return false;
	if (record->type == PERF_RECORD_SAMPLE)
		return take_sample(run, channel, event);
	/* An outsider's name would be taken for that of every other. */
	if (!record->pid && (record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_FORK))
		return false;

	*event = (struct event){ .kind = EVENT_TASK,
				 .time = record->time,
				 .pid = record->pid,
				 .tid = record->tid,
				 .cpu = record->cpu,
				 .record = record };
	switch (record->type) {
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		forget_calls(run);
		if (run->context)
			context_forget(run->context);
		run->losses.lost_records += record->lost;
		tell_loss(run, losses_estimate(&run->losses, record->lost), event);
		return true;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
	case PERF_RECORD_MMAP2:
		tasks_update(run->info.tasks, record);
		if (record->type == PERF_RECORD_EXIT)
			hash_remove_u64(&run->stray_ns, record->tid);
		if (record->type == PERF_RECORD_MMAP2)
			drift_follow(run->drift, record);
		if (run->spare)
			spare_follow(run->spare, record);
		if (run->context)
			context_follow(run->context, record);
		/* A new process may have the number, and the frames, of one that is gone. */
		if (record->type == PERF_RECORD_FORK && record->pid == record->tid)
			calls_abandon_process(&run->calls, record->pid);
		if (record->type == PERF_RECORD_COMM && record->misc & PERF_MISC_COMM_EXEC)
			calls_abandon_program(&run->calls, record->pid);
		/* perf unwinds a copied stack only if it knows the mapping that the stack was in.
		 */
		return run->info.stack_bytes || record->type != PERF_RECORD_MMAP2 ||
		       !(record->misc & PERF_MISC_MMAP_DATA);
	default:
		return false;
	}
}

/* Whether every trap that the kernel counted should have come here as a record. */
static bool heard_every_trap(const struct run *run, const struct tap_totals *totals)
{
	const struct target *target = &run->options->target;

	return target_is_launched(target) && totals->target_exited && !target->cpus.n &&
	       !target->no_inherit && !run->tap_options.delay_ns && !run->tap_options.duration_ns &&
	       !arming_was_disturbed(run->arming) && !tap_activity(run->tap).is_everywhere &&
	       !tap_needs_machine_wide(target);
}

static void settle_losses(struct run *run, const struct tap_totals *totals)
{
	run->losses.lost_records = MAX(run->losses.lost_records, totals->lost);
	if (!run->losses.lost_records && !run->losses.broken_calls &&
	    !heard_every_trap(run, totals))
		return;

	struct loss_account account = losses_settle(&run->losses, &run->packer);
	run->untold_loss = account.hits - MIN(account.hits, run->info.lost);
	run->info.lost = account.hits - run->untold_loss;
	if (account.unheard && heard_every_trap(run, totals))
		notice_warning("the kernel counted %" PRIu64
			       " traps that were neither read nor lost; "
			       "unless another tracer is probing the same code, hits are missing",
			       account.unheard);
}

static void tell_missed_returns(const struct run *run)
{
	const struct live_probe_list *probes = &run->requests.probes;
	struct arena scratch = { 0 };
	struct hash named = { 0 };
	struct strings names = { 0 };

	for (size_t i = 0; i < probes->n; i++) {
		const struct event_desc *desc = probes->at[i]->desc;
		const char *name = desc->func ? desc->func : desc->name;

		if (!probes->at[i]->has_missed_returns || hash_get_str(&named, name))
			continue;
		*ARENA_PUSH(&scratch, &names) = name;
		*hash_put_str(&named, name) = &named;
	}
	if (named.n)
		notice_warning(
			"some returns cannot be seen, and count as unpaired: %s (-v says why)",
			notice_list(&names, &scratch));
	hash_free(&named);
	arena_free(&scratch);
}

static bool drop_blocking_watches(struct run *run, struct err *e)
{
	for (size_t i = 0; i < run->requests.probes.n; i++) {
		struct live_probe *probe = run->requests.probes.at[i];

		if (!probe->watch || probe->is_removed || !watch_has_blocked(probe->watch))
			continue;
		probe->is_removed = true;
		if (!arming_drop_removed(run->arming, e))
			return false;
		notice_warning("removed the watch on %s: the program uses exclusive loads and "
			       "stores on it, which cannot succeed under a watchpoint",
			       probe->counter.name);
	}
	return true;
}

static bool follow_drift(struct run *run, struct err *e)
{
	return (!drift_look(run->drift) || arming_drop_removed(run->arming, e)) &&
	       (!arming_is_whole(run->arming) || drift_confirm(run->drift, e));
}

static void end_run(struct run *run)
{
	struct tap_totals totals = tap_totals(run->tap);

	run->has_ended = true;
	arming_end(run->arming);
	calls_abandon_process(&run->calls, CALLS_EVERY_PROCESS);
	if (run->tap_options.counts_only)
		run->info.lost = totals.lost;
	else if (!has_enough_hits(run))
		settle_losses(run, &totals);
	tell_missed_returns(run);
	/* Before 5.14, the kernel counts each read that faults as a missed hit too. */
	if (!run->kernel_reads.faults || !features_linux_is_before(5, 14))
		kprobes_tell_missed(&run->packer);
	run->info.exit_status = totals.has_status ? totals.status : 0;
	drift_end(run->drift, run->info.exit_status);
	if (totals.target_exited && !run->options->target.command)
		notice("the target has exited");
	if (!run->info.hits && !run->info.lost && !run->untold_loss && !run->info.undecided &&
	    !run->tap_options.counts_only && !tap_history(run->tap).has_hits)
		run_explain_silence(run);
	if (!totals.lost_is_exact && !run->tap_options.counts_only)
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
		.bias = bias_at(entry, call->raw),
		.comm = event->comm,
		.process = run,
		.function_at = function_at,
	};

	run->finishing = event;

	uint64_t held_ns;
	const struct value *finished =
		finish_values(run, entry->probe, NULL, call, &input, &held_ns);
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
	bool is_outsider = call->key.pid & OUTSIDER;

	*event = (struct event){
		.kind = EVENT_UNPAIRED,
		.desc = &probe->full_desc,
		.time = call->time,
		.pid = is_outsider ? 0 : call->key.pid,
		.tid = call->tid,
		.cpu = call->cpu,
		.comm = is_outsider ? OUTSIDERS_NAME
				    : tasks_comm(run->info.tasks, call->key.pid, call->tid),
	};
	finish_unpaired(run, call, event);
	run->next_unpaired += calls_size(call);
	if (run->next_unpaired == run->unpaired.len)
		run->next_unpaired = run->unpaired.len = 0;
	if (test_conditions(probe, event) == CONDITION_FALSE)
		return false;
	event->desc = probe->desc;
	event->time = run->record.time;
	return is_on_shown_cpu(run, event->cpu);
}

static bool renew_stale_probes(struct run *run, struct err *e)
{
	uint64_t began = tap_now(run->tap);
	bool ok = arming_renew(run->arming, e);

	spare_changes_made(run->spare, began, tap_now(run->tap));
	return ok;
}

bool hits_next(struct source *source, struct event *event, struct err *e)
{
	struct run *run = (struct run *)source;
	size_t channel = 0;

	if (run->pauses)
		pauses_follow_command(run->pauses);
	while (run->unpaired.len || !run->has_ended) {
		if (run->unpaired.len) {
			if (take_unpaired(run, event))
				return true;
			continue;
		}
		if (run->next_sharer) {
			if (take_sharer(run, event))
				return true;
			continue;
		}
		if (run->spare && spare_has_changes(run->spare) && !renew_stale_probes(run, e))
			return false;

		enum tap_step step = tap_next(run->tap, &run->record, &channel, e);
		if (step != TAP_FAILED && !arming_keep_up(run->arming, e))
			return false;
		switch (step) {
		case TAP_RECORD:
			if (take_record(run, channel, event))
				return true;
			break;
		case TAP_TICK:
			if (run->spare)
				spare_tick(run->spare, run->record.time);
			*event = (struct event){ .kind = EVENT_TICK, .time = run->record.time };
			return arming_tick(run->arming, run->record.time, e) &&
			       drop_blocking_watches(run, e) && follow_drift(run, e);
		case TAP_END:
			end_run(run);
			break;
		case TAP_FAILED:
			return false;
		}
	}
	*event = (struct event){ .kind = EVENT_END, .time = run->record.time };
	if (run->untold_loss) {
		event->record = &run->record;
		tell_loss(run, run->untold_loss, event);
		run->untold_loss = 0;
	}
	return true;
}
