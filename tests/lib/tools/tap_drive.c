/* Puts one probe on fixtures/perf/workload.c through the kernel layer alone, and prints what came
 * of it as "KEY VALUE" lines. It makes the file "go" once the probe is armed. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/opt.h"
#include "perf/tap.h"
#include "tracefs/janitor.h"

#define NUMBER_AT 16 /* in the raw data: after the common fields and the address */

struct args {
	const char *file, *values, *filter, *stall, *event;
	uint64_t offset, pid, tid, cpu, replace_at, stop_at, frequency;
	bool target_only, prints_hits, describes;
	struct target target;
	struct tap_options tap;
};

#define OPTION(name, arg, kind, field)                           \
	{                                                        \
		0, name, arg, kind, offsetof(struct args, field) \
	}

static const struct opt opts[] = {
	OPTION("file", "FILE", OPT_TEXT, file),
	OPTION("offset", "N", OPT_NUMBER, offset),
	OPTION("values", "ARGS", OPT_TEXT, values),
	OPTION("filter", "TEXT", OPT_TEXT, filter),
	OPTION("stall", "UNTIL_FILE", OPT_TEXT, stall),
	OPTION("event", "COUNTER", OPT_TEXT, event),
	OPTION("frequency", "HZ", OPT_NUMBER, frequency),
	OPTION("describe", NULL, OPT_FLAG, describes),
	OPTION("user", "USER", OPT_TEXT, target.user),
	OPTION("cgroup", "PATH", OPT_TEXT, target.cgroup),
	OPTION("callchain", NULL, OPT_FLAG, tap.callchain),
	OPTION("registers", "MASK", OPT_NUMBER, tap.regs_mask),
	OPTION("pid", "PID", OPT_NUMBER, pid),
	OPTION("tid", "TID", OPT_NUMBER, tid),
	OPTION("cpu", "CPU", OPT_NUMBER, cpu),
	OPTION("replace-at", "HITS", OPT_NUMBER, replace_at),
	OPTION("stop-at", "HITS", OPT_NUMBER, stop_at),
	OPTION("target-only", NULL, OPT_FLAG, target_only),
	OPTION("print", NULL, OPT_FLAG, prints_hits),
	OPTION("all", NULL, OPT_FLAG, target.all),
	OPTION("no-inherit", NULL, OPT_FLAG, target.no_inherit),
	OPTION("count", NULL, OPT_FLAG, tap.counts_only),
	OPTION("per-thread", NULL, OPT_FLAG, tap.per_thread),
	OPTION("ring", "SIZE", OPT_SIZE, tap.ring_bytes),
	OPTION("delay", "MS", OPT_MILLIS, tap.delay_ns),
	OPTION("duration", "MS", OPT_MILLIS, tap.duration_ns),
	OPTION("counter", "NAME", OPT_LIST, tap.counters),
	{ 0 },
};

struct drive {
	struct args args;
	struct arena arena;
	struct out out;
	struct tracefs tracefs;
	struct janitor scratch;
	struct tap *tap;
	uint64_t first_config;

	struct hash next_numbers; /* by tid */
	uint64_t hits, skipped, repeated, lost_records, after_replace, before_tick;
	uint64_t tick_time, census_threads, mappings;
	struct record first, last;
};

static void touch(const char *name)
{
	close(open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
}

static bool define(struct drive *d, const char *name, struct tap_event *event, struct err *e)
{
	const struct arch *arch = arch_host();
	struct tracefs_probe probe = {
		.group = d->scratch.group,
		.name = name,
		.path = d->args.file,
		.offset = d->args.offset,
		.args = arena_printf(&d->arena, "n=%%%s:u64 %s", arch->reg_name(arch->arg_regs[0]),
				     d->args.values),
	};
	int fd = open(d->args.file, O_PATH | O_CLOEXEC);
	bool added = tracefs_add(&d->tracefs, &probe, fd, e);

	close(fd);
	*event = (struct tap_event){ .name = name,
				     .type = PERF_TYPE_TRACEPOINT,
				     .filter = d->args.filter,
				     .is_uprobe = true,
				     .target_only = d->args.target_only };
	return added && tracefs_event_id(&d->tracefs, probe.group, name, &event->config, e);
}

static void check_number(struct drive *d, const struct record *r)
{
	void **slot = hash_put_u64(&d->next_numbers, r->tid);
	uint64_t number = load_le(r->raw.at + NUMBER_AT, 8);
	uint64_t *next = *slot ? *slot : ARENA_NEW(&d->arena, uint64_t);

	*slot = next;
	if (number < *next)
		d->repeated++;
	else
		d->skipped += number - *next;
	*next = number + 1;
	if (d->args.prints_hits)
		out_printf(&d->out, "hit %llu on %u\n", (unsigned long long)number, r->cpu);
}

static bool take_hit(struct drive *d, const struct record *r, size_t event, struct err *e)
{
	struct tap_event second;

	if (!d->args.event)
		check_number(d, r);
	d->after_replace += event == 1;
	d->before_tick += r->time < d->tick_time;
	if (!d->hits++)
		d->first = *r;
	d->last = *r;
	if (d->hits == d->args.stop_at)
		tap_stop(d->tap);
	if (d->hits != d->args.replace_at)
		return true;
	if (!define(d, "second", &second, e) || !tap_replace(d->tap, 0, &second, e))
		return false;
	supervisor_release(d->scratch.supervisor, d->first_config);
	if (!tracefs_delete(&d->tracefs, d->scratch.group, "first", e))
		return false;
	touch("replaced");
	return true;
}

static bool read_all(struct drive *d, struct err *e)
{
	struct record r;
	size_t event;

	while (d->args.stall && access(d->args.stall, F_OK) != 0)
		usleep(2000);
	for (enum tap_step step; (step = tap_next(d->tap, &r, &event, e)) != TAP_END;) {
		if (step == TAP_FAILED)
			return false;
		if (step == TAP_TICK) {
			d->tick_time = r.time;
			out_flush(&d->out);
		} else if (r.type == PERF_RECORD_SAMPLE && !take_hit(d, &r, event, e)) {
			return false;
		}
		d->lost_records += r.lost;
		d->census_threads += r.type == PERF_RECORD_COMM && !r.time;
		d->mappings +=
			r.type == PERF_RECORD_MMAP2 && str_equal(r.mapping.path, d->args.file);
	}
	return true;
}

static void print(struct drive *d, const char *key, uint64_t value)
{
	out_printf(&d->out, "%s %llu\n", key, (unsigned long long)value);
}

static void report(struct drive *d)
{
	struct tap_totals totals = tap_totals(d->tap);
	struct tap_count_list counts = { 0 };
	uint64_t count = 0;

	tap_counts(d->tap, &d->arena, &counts);
	for (size_t i = 0; i < counts.n; i++) {
		count += counts.at[i].count;
		if (counts.at[i].tid)
			print(d, counts.at[i].comm, counts.at[i].count);
	}
	print(d, "count", count);
	print(d, "hits", d->hits);
	print(d, "skipped", d->skipped);
	print(d, "repeated", d->repeated);
	print(d, "before_tick", d->before_tick);
	print(d, "after_replace", d->after_replace);
	print(d, "lost", totals.lost);
	print(d, "lost_records", d->lost_records);
	print(d, "exact", totals.lost_is_exact);
	print(d, "target_exited", totals.target_exited);
	print(d, "census_threads", d->census_threads);
	print(d, "mappings", d->mappings);
	print(d, "chain_bytes", d->last.callchain.n);
	print(d, "register_bytes", d->last.regs.n);
	print(d, "stack_bytes", d->last.stack.n);
	if (totals.has_status)
		print(d, "status", (uint64_t)totals.status);
	for (size_t i = 0; i < d->last.n_counters; i++)
		print(d, d->args.tap.counters.at[i], d->last.counters[i] - d->first.counters[i]);
}

static bool print_profile(void *context, const char *name, uint64_t hits)
{
	struct drive *d = context;

	print(d, arena_printf(&d->arena, "profile %s", name), hits);
	return true;
}

/* What tracefs says of the probe while it is open. */
static bool describe(struct drive *d, struct err *e)
{
	const char *group = d->scratch.group;
	struct tracefs_probe_list probes = { 0 };
	struct strings events = { 0 };

	out_str(&d->out, "features ");
	for (int i = TRACEFS_MULTI_SITE; i <= TRACEFS_ERROR_LOG; i++)
		out_u64(&d->out, tracefs_has(&d->tracefs, (enum tracefs_feature)i));
	out_char(&d->out, '\n');
	if (!tracefs_list(&d->tracefs, &d->arena, &probes, e) ||
	    !tracefs_events(&d->tracefs, group, "*", &d->arena, &events, e))
		return false;
	for (size_t i = 0; i < probes.n; i++)
		if (str_equal(probes.at[i].group, group))
			out_printf(&d->out, "line %s\n", tracefs_line(&probes.at[i], &d->arena));
	for (size_t i = 0; i < events.n; i++)
		out_printf(&d->out, "event %s\n", events.at[i]);
	tracefs_profile(&d->tracefs, print_profile, d);
	if (!tracefs_delete(&d->tracefs, group, "first", e))
		out_printf(&d->out, "delete %s\n", e->cause);
	return true;
}

static bool drive(struct drive *d, struct err *e)
{
	struct target *target = &d->args.target;
	struct tap_event event;

	if (d->args.pid)
		*ARENA_PUSH(&d->arena, &target->pids) = (uint32_t)d->args.pid;
	if (d->args.tid)
		*ARENA_PUSH(&d->arena, &target->tids) = (uint32_t)d->args.tid;
	if (d->args.cpu != UINT64_MAX)
		*ARENA_PUSH(&d->arena, &target->cpus) = (uint32_t)d->args.cpu;
	if (!tracefs_open(&d->tracefs, e) || !tracefs_check_writable(&d->tracefs, e) ||
	    !janitor_open(&d->scratch, &d->tracefs, (struct supervisor_duty){ 0 }, e))
		return false;
	d->args.tap.supervisor = d->scratch.supervisor;
	print(d, "supervisor", (uint64_t)supervisor_pid(d->scratch.supervisor));
	out_printf(&d->out, "group %s\n", d->scratch.group);
	out_flush(&d->out);
	if (!define(d, "first", &event, e))
		return false;
	d->first_config = event.config;
	if (d->args.event && !tap_counter_named(d->args.event, &event))
		return err_set(e, ERR_USAGE, "no such counter");
	event.frequency = d->args.frequency;
	event.wants_stack = d->args.tap.callchain;
	d->args.tap.stack_bytes = d->args.tap.callchain ? 64 : 0;
	touch("attaching");
	d->tap = tap_open(target, &event, 1, &d->args.tap, e);
	if (!d->tap)
		return false;
	touch("go");
	if (!read_all(d, e))
		return false;
	report(d);
	return !d->args.describes || describe(d, e);
}

int main(int argc, char **argv)
{
	struct drive d = { .args = { .file = "", .values = "", .cpu = UINT64_MAX } };
	struct opt_parser parser = { .opts = opts, .args = &d.args };
	struct err e = { 0 };

	(void)argc;
	out_to_fd(&d.out, STDOUT_FILENO, "standard output");

	bool ok = opt_parse(&parser, argv + 1, &d.arena, &e);
	d.args.target.command = parser.rest;
	ok = ok && drive(&d, &e);
	tap_close(d.tap);
	janitor_close(&d.scratch);
	tracefs_close(&d.tracefs);
	if (!out_close(&d.out, &e) || !ok)
		notice_error(&e);
	hash_free(&d.next_numbers);
	arena_free(&d.arena);
	return !ok;
}
