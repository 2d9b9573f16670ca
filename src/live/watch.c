/* A watchpoint's sample holds registers, but no memory, and by the time that it is read the
 * variable may have changed again. So the value comes from the instruction:
 *
 *     mov %esi,0x18(%rdi)      with rdi + 0x18 the watched address, the value is in esi
 *
 * Those bytes then get their type from the same program that `print` would run. It reads them in
 * place of memory, and for a path such as config->limit it gets the pointers that were found when
 * the address was worked out. */
#include "live/watch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "arch/access.h"
#include "base/notice.h"
#include "fetch/builder.h"
#include "host/inspect.h"
#include "stack/symbolize.h"

#define LARGEST_OBJECT 8
#define NAME_BYTES 256
#define X86_FLAGS_INDEX 9 /* in perf's sample_regs_user */
/* The supervisor tells events apart by `config`, which the kernel ignores in a watchpoint. */
#define CONFIG_BASE (UINT64_C(1) << 62)

enum {
	ACCESS_WRITE,
	ACCESS_READ
};

struct watch_load {
	uint64_t address;
	struct bytes content;
};

/* The variable in one process, and in those that it forks. */
struct watch_place {
	uint32_t pid;
	uint64_t address, bias;
	struct {
		struct watch_load *at;
		size_t n, cap;
	} loads; /* that led to it */
};

struct watch_name {
	struct value_head head;
	char text[NAME_BYTES];
};

struct watch {
	struct watchpoint point; /* first, so that its callback finds the rest */
	struct watch_request request;
	struct arena *arena;
	const char *text; /* of the expression */
	const struct module *module;
	struct finish *find_address, *find_value;
	struct {
		struct watch_place *at;
		size_t n, cap;
	} places;
	struct symbolizer *symbolizer; /* made on first use */
	struct bodies bodies;
	bool has_blocked;

	/* The hit in hand. */
	const struct watch_place *place;
	uint32_t pid;
	struct access access;
	struct record record;
	uint64_t regs[ARCH_MAX_REGS];
	struct value values[2 + EVENT_WATCH_PLACE_FIELDS];
	struct watch_name func, file;
	uint32_t line;
	uint8_t kind;
	bool has_named_pause;
};

/* Running a program on what is known of memory. */

static bool copy_known(struct watch_load known, uint64_t address, uint8_t *byte)
{
	if (address - known.address >= known.content.n)
		return false;
	*byte = known.content.at[address - known.address];
	return true;
}

static bool recall_byte(const struct watch *w, uint64_t address, uint8_t *byte)
{
	struct watch_load moved = { .address = w->access.address,
				    .content = { .at = w->access.bytes, .n = w->access.size } };

	if (address - w->place->address < w->point.size)
		return copy_known(moved, address, byte);
	for (size_t i = 0; i < w->place->loads.n; i++)
		if (copy_known(w->place->loads.at[i], address, byte))
			return true;
	return false;
}

static size_t recall(void *watch, uint64_t address, uint8_t *to, size_t size,
		     enum value_status *why)
{
	size_t n = 0;

	while (n < size && recall_byte(watch, address + n, &to[n]))
		n++;
	*why = VALUE_NOT_SAMPLED;
	return n;
}

static const char *function_at(void *watch, uint64_t address)
{
	struct watch *w = watch;

	return address ? symbolizer_function(w->symbolizer, w->pid, address) : NULL;
}

static struct value run_recalled(struct watch *w, struct finish *f)
{
	static const struct finish_reader reader = { .read_memory = recall };

	return *finish_run(f, &(struct finish_input){ .bias = w->place->bias,
						      .comm = "",
						      .process = w,
						      .function_at = function_at,
						      .reader = &reader });
}

/* Finding the address. */

static void note_load(void *watch, uint64_t address, struct bytes loaded)
{
	struct watch *w = watch;

	loaded.at = arena_copy(w->arena, loaded.at, loaded.n);
	*ARENA_PUSH(w->arena, &w->places.at[w->places.n - 1].loads) =
		(struct watch_load){ .address = address, .content = loaded };
}

static bool find_address(struct watch *w, struct memory *memory, struct watch_place *place,
			 struct err *e)
{
	struct inspection how = {
		.memory = memory, .bias = place->bias, .loads = w, .note_load = note_load
	};
	struct value found = *inspect_run(w->find_address, &how);
	enum value_status status = found.status;
	uint8_t byte;

	place->address = status ? 0 : load_le(found.bytes, 8);
	if (arch_host() == &arch_arm64)
		place->address = bits_low(place->address, 56);
	if (!status && place->address < BUILDER_LEAST_ADDRESS)
		status = VALUE_NULL;
	if (!status && memory_read(memory, place->address, &byte, 1, &status))
		status = VALUE_OK;
	if (status == VALUE_NULL || status == VALUE_UNREADABLE || found.status) {
		err_set(e, ERR_UNREADABLE, "cannot watch '%s' in process %u: %s", w->text,
			place->pid,
			status == VALUE_NULL && place->loads.n
				? "a pointer on the way to it is null"
				: "no memory lies there");
		return err_remedy(e, "its address is worked out once, at the start; attach with -p "
				     "once it exists, or watch the pointer");
	}
	if (place->address % w->point.size == 0)
		return true;
	err_set(e, ERR_UNSUPPORTED,
		"cannot watch '%s': its %u bytes at 0x%" PRIx64
		" are not aligned, as a watchpoint's "
		"must be",
		w->text, w->point.size, place->address);
	return err_remedy(e, "watch its first byte: '0x%" PRIx64 ":u8'", place->address);
}

static bool add_place(struct watch *w, uint32_t pid, struct err *e)
{
	struct memory *memory = memory_open(pid, e);
	uint64_t bias;

	if (!memory)
		return false;

	bool ok = statics_bias(w->module, pid, &bias);
	if (ok) {
		struct watch_place *place = ARENA_PUSH(w->arena, &w->places);

		*place = (struct watch_place){ .pid = pid, .bias = bias };
		ok = find_address(w, memory, place, e);
		w->places.n -= !ok;
	} else if (e->kind != ERR_UNREADABLE && e->kind != ERR_UNSUPPORTED) {
		err_format(e, ERR_NOT_FOUND, "cannot watch '%s': the target has not loaded %s",
			   w->text, w->module->path);
		err_format_remedy(e, "attach with -p once it has");
	}
	memory_close(memory);
	return ok;
}

static bool locate(struct watchpoint *point, uint32_t pid, uint64_t *address)
{
	struct watch *w = (struct watch *)point;
	size_t i = 0;

	while (i < w->places.n && w->places.at[i].pid != pid)
		i++;
	if (i == w->places.n) {
		bool is_late = point->failure.kind == ERR_UNREADABLE &&
			       target_is_launched(w->request.target);

		if (!add_place(w, pid, &point->failure))
			return false;
		if (is_late && !i)
			notice("'%s' had no address yet at the command's start; it is watched from "
			       "a system call after it got one",
			       w->text);
		notice_verbose("%s is %u bytes at 0x%" PRIx64 " in process %u", w->text,
			       point->size, w->places.at[i].address, pid);
	}
	*address = w->places.at[i].address;
	point->first_address = w->places.at->address;
	return true;
}

/* Planning. */

static bool parse(const char *text, struct arena *a, struct spec *spec, struct err *e)
{
	struct spec alone = { 0 };
	struct err ignored;

	if (!spec_parse(arena_printf(a, "watch %s", text), a, spec, e))
		return false;
	if (spec->values.n != 1)
		return err_set(e, ERR_USAGE, "a watch takes one expression, not '%s'", text);

	struct spec_value *value = spec->values.at;
	if (!reading_parse(value->expr->text, a, &alone, &ignored)) {
		*e = ignored;
		return false;
	}
	if (value->expr->kind == EXPR_INTEGER) {
		struct expr *absolute = arena_copy(a, value->expr, sizeof(*absolute));

		absolute->kind = EXPR_ABSOLUTE;
		value->expr = absolute;
	}
	if (value->expr->kind == EXPR_ABSOLUTE && !value->type.size) {
		uint64_t aligned = (uint64_t)value->expr->number | LARGEST_OBJECT;

		value->type.size = (unsigned)(aligned & -aligned);
		value->type.kind = value->type.kind ? value->type.kind : SPEC_TYPE_HEX;
	}
	return true;
}

/* &EXPR or sizeof(EXPR), in the file that has EXPR. */
static struct finish *plan_about(struct watch *w, struct module *m, enum expr_kind kind,
				 const struct expr *of, struct err *e)
{
	const struct statics_search *search = &w->request.search;
	struct expr about = { .kind = kind, .text = of->text, .of = of };
	struct plan *plan = ARENA_NEW(w->arena, struct plan);

	if (reading_plan(m, &(struct spec_value){ .expr = &about }, search->scope, search->options,
			 w->arena, plan, e))
		return finish_new(&plan->program, w->arena);
	err_format(e, ERR_UNSUPPORTED, "cannot watch '%s', which has no address of its own",
		   of->text);
	err_format_remedy(
		e, "watch a variable, a member or an element; for a bit field, its struct if "
		   "that has at most 8 bytes, or one of its words, as in ((int *)&flags)[0]");
	return NULL;
}

static bool settle_size(struct watch *w, struct module *m, const struct spec_value *value,
			struct err *e)
{
	struct finish *find_size = plan_about(w, m, EXPR_SIZEOF, value->expr, e);

	if (!find_size)
		return false;
	w->place = &(struct watch_place){ 0 };

	struct value found = run_recalled(w, find_size);
	uint64_t size = found.status ? 0 : load_le(found.bytes, 8);
	w->place = NULL;
	if (value->type.size && !value->type.count &&
	    (value->expr->kind == EXPR_ABSOLUTE || size > LARGEST_OBJECT))
		size = value->type.size;
	w->point.size = (uint8_t)size;
	if (size && size <= LARGEST_OBJECT && !(size & (size - 1)))
		return true;
	err_set(e, ERR_UNSUPPORTED,
		"'%s' is %s: it has %" PRIu64 " bytes, and a watchpoint covers 1, 2, 4 or 8",
		w->text,
		size > LARGEST_OBJECT ? "too large to watch" : "of a size that cannot be watched",
		size);
	return err_remedy(e, "watch one of its members or elements, or its first bytes: '%s:x%d'",
			  w->text, size >= LARGEST_OBJECT ? 64 : 8);
}

static struct event_desc describe(const struct watch *w, const struct plan *plan)
{
	static const struct vtype name = { .kind = VT_STRING, .size = sizeof(struct watch_name) };
	static const struct vtype_enumerator kinds[] = { { .name = "write", .value = ACCESS_WRITE },
							 { .name = "read", .value = ACCESS_READ } };
	static const struct vtype kind = {
		.kind = VT_ENUM, .size = 1, .count = COUNT(kinds), .enumerators = kinds
	};
	struct field *fields = arena_array(w->arena, COUNT(w->values), sizeof(*fields));
	size_t n = 0;

	fields[n++] = *plan->program.fields;
	if (w->point.sees_reads)
		fields[n++] = (struct field){ .key = "access", .type = &kind };
	fields[n++] = (struct field){ .key = "func", .type = &name };
	fields[n++] = (struct field){ .key = "file", .type = &name };
	fields[n++] = (struct field){ .key = "line", .type = value_scalar_type(VT_UNSIGNED, 4) };
	for (size_t i = 1; i < n; i++) {
		bool is_taken = str_equal(fields[i].key, fields->name);

		fields[i].name =
			arena_printf(w->arena, "%s%s", fields[i].key, is_taken ? "_1" : "");
		fields[i].is_typed = true;
	}
	return (struct event_desc){ .class = EVENT_WATCH,
				    .group = "watch",
				    .name = plan->name,
				    .fields = fields,
				    .n_fields = n };
}

static uint64_t sampled_registers(void)
{
	uint64_t mask = arch_host() == &arch_x86_64 ? 1u << X86_FLAGS_INDEX : 0;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (arch_host()->reg_perf_index(reg) >= 0)
			mask |= UINT64_C(1) << arch_host()->reg_perf_index(reg);
	return mask;
}

bool watch_open(const struct watch_request *request, struct arena *a, struct watch_event *out,
		struct err *e)
{
	struct watch *w = ARENA_NEW(a, struct watch);
	struct plan *plan = ARENA_NEW(a, struct plan);
	struct spec spec;

	if (request->target->all || request->target->cgroup) {
		err_set(e, ERR_USAGE,
			"a watchpoint needs an address, which each process has its own of");
		return err_remedy(e, "add -p PID, or -- COMMAND");
	}
	if (!parse(request->text, a, &spec, e) ||
	    !statics_plan(&request->search, spec.values.at, a, plan, e))
		return false;

	struct spec_value value = *spec.values.at;
	*w = (struct watch){ .point = { .sees_reads = request->sees_reads,
					/* arm64 would stop before the store. */
					.pauses = request->search.options->may_pause &&
						  arch_host() == &arch_x86_64,
					.regs_mask = sampled_registers(),
					.locate = locate },
			     .request = *request,
			     .arena = a,
			     .text = value.expr->text,
			     .module = plan->module };
	if (!(w->find_address = plan_about(w, plan->module, EXPR_ADDRESS, value.expr, e)) ||
	    !settle_size(w, plan->module, &value, e))
		return false;
	/* No register holds the text behind a pointer. */
	if (plan->program.fields->type->kind == VT_STRING) {
		value.type = (struct spec_type){ .kind = SPEC_TYPE_HEX, .size = w->point.size };
		if (!reading_plan(plan->module, &value, request->search.scope,
				  request->search.options, a, plan, e))
			return false;
	}
	w->find_value = finish_new(&plan->program, a);
	*out = (struct watch_event){
		.watch = w,
		.desc = describe(w, plan),
		.counter = { .name = w->text,
			     .type = PERF_TYPE_BREAKPOINT,
			     .config = CONFIG_BASE + request->number,
			     .wants_stack = true,
			     .started_only = true,
			     .watchpoint = &w->point },
		.condition = spec.condition,
	};
	return true;
}

bool watch_has_blocked(const struct watch *w)
{
	return w->has_blocked;
}

void watch_close(struct watch *w)
{
	if (w->symbolizer)
		symbolizer_free(w->symbolizer);
	bodies_free(&w->bodies);
}

const char *watch_named(const char *name, bool *sees_reads, struct arena *a)
{
	if (str_starts(name, "watch:"))
		return name + strlen("watch:");
	if (!str_starts(name, "mem:0x"))
		return NULL;

	char *rest;
	uint64_t address = strtoull(name + strlen("mem:"), &rest, 16);
	uint64_t length = *rest == '/' ? strtoull(rest + 1, &rest, 10) : 4; /* as in perf */
	if (*rest && !str_equal(rest, ":w") && !str_equal(rest, ":rw"))
		return NULL;
	*sees_reads = !str_equal(rest, ":w");
	return arena_printf(a, "0x%" PRIx64 ":x%" PRIu64, address, length * 8);
}

/* A hit. */

/* Before Linux 5.13, a watchpoint outlives an exec. */
static bool still_has_file(const struct watch *w, const struct watch_place *place, uint32_t pid)
{
	const struct elf *elf = w->module->elf;

	for (size_t i = 0; i < elf->n_segments && !perf_has(PERF_REMOVE_ON_EXEC); i++) {
		if (elf->segments[i].type != PT_LOAD || !(elf->segments[i].flags & PF_X))
			continue;

		const struct mapping *m = tasks_mapping(w->request.info->tasks, pid,
							place->bias + elf->segments[i].vaddr);
		return m && mapping_has_inode(m, elf->inode);
	}
	return true;
}

/* A forked process has its parent's. */
static const struct watch_place *place_of_hit(const struct watch *w, const struct record *r)
{
	const struct watch_place *found = NULL;

	for (size_t i = 0; i < w->places.n; i++)
		if (w->places.at[i].address == r->address &&
		    (!found || w->places.at[i].pid == r->pid))
			found = &w->places.at[i];
	return found && still_has_file(w, found, r->pid) ? found : NULL;
}

static uint64_t sampled(const struct record *r, int index)
{
	if (index < 0 || !r->regs.n)
		return 0;
	return load_le(
		r->regs.at +
			(size_t)__builtin_popcountll(bits_low(r->regs_mask, (unsigned)index)) * 8,
		8);
}

/* The instruction that made the access, and its bytes; NULL if that is not certain. */
static const struct insn *find_instruction(struct watch *w, uint64_t pc, struct bytes *code)
{
	struct image_address at;
	struct err ignored;

	if (!mapped_files_find(symbolizer_images(w->symbolizer), w->pid, pc, &at) ||
	    !at.image->module)
		return NULL;

	const struct elf *elf = at.image->module->elf;
	const struct body *body = body_around(&w->bodies, at.image->module, at.vaddr, &ignored);
	const struct body_insn *found = body ? body_insn_at(body, at.vaddr) : NULL;
	if (found && elf->arch == &arch_x86_64) {
		if (found == body->at || access_repeats(elf_bytes_at(elf, at.vaddr)) ||
		    found[-1].vaddr + found[-1].insn.length != at.vaddr)
			return NULL;
		found--;
	}
	if (!found)
		return NULL;
	*code = (struct bytes){ .at = elf_bytes_at(elf, found->vaddr).at, .n = found->insn.length };
	return &found->insn;
}

/* A backtrace is to start at the access, and gets only the registers that it asked for. */
static void rewind_record(struct watch *w, const struct record *r, uint64_t pc)
{
	int pc_index = arch_host()->reg_perf_index(arch_host()->pc);
	size_t n = 0;

	w->record = *r;
	w->record.regs_mask = r->regs.n ? w->request.info->regs_mask : 0;
	for (int i = 0; i < 64; i++)
		if (w->record.regs_mask >> i & 1)
			w->regs[n++] = i == pc_index ? pc : sampled(r, i);
	w->record.regs = (struct bytes){ .at = (const uint8_t *)w->regs, .n = n * 8 };
	if ((r->misc & PERF_MISC_MODE_MASK) == PERF_MISC_USER)
		w->record.ip = pc;
}

static struct value name_value(struct watch_name *room, const char *name)
{
	size_t length = name ? strlen(name) : 0, kept = MIN(length, NAME_BYTES);

	if (!name)
		return (struct value){ .status = VALUE_UNKNOWN };
	*room = (struct watch_name){
		.head = { .address = 1, .length = (uint32_t)kept, .is_cut = kept < length }
	};
	memcpy(room->text, name, kept);
	return (struct value){ .bytes = (const uint8_t *)room };
}

static void name_place(struct watch *w, uint64_t address, struct value *values)
{
	struct event_frame frame = { 0 };

	symbolizer_frames(w->symbolizer, w->pid, address, 0, &frame, 1);
	w->line = frame.line;
	values[0] = name_value(&w->func, frame.func);
	values[1] = name_value(&w->file, frame.file);
	values[2] = (struct value){ .status = w->line ? VALUE_OK : VALUE_UNKNOWN,
				    .bytes = (const uint8_t *)&w->line };
}

/* The decoder errs towards writes, so only a store of known size is surely one. */
static struct value kind_of_access(struct watch *w, const struct insn *insn)
{
	bool is_known = insn && (!insn->writes_memory || insn->store_size);

	w->kind = is_known && !insn->writes_memory ? ACCESS_READ : ACCESS_WRITE;
	return (struct value){ .status = is_known ? VALUE_OK : VALUE_UNKNOWN, .bytes = &w->kind };
}

/* By the registers if they show it, since no other thread can have changed those. */
static struct value value_of_hit(struct watch *w, const struct record *r, uint64_t pc,
				 struct pauses *pauses)
{
	bool is_user = (r->misc & PERF_MISC_MODE_MASK) == PERF_MISC_USER;
	bool is_whole =
		w->access.size >= w->point.size &&
		r->address - w->access.address <= (uint64_t)(w->access.size - w->point.size);

	if (!is_whole && is_user && pauses && w->point.pauses) {
		enum value_status status =
			pauses_watched(pauses, &w->point, r, pc, w->access.bytes);

		if (status)
			return (struct value){ .status = status };
		w->access.address = r->address;
		w->access.size = w->point.size;
	}

	struct value value = run_recalled(w, w->find_value);
	if (value.status == VALUE_NOT_SAMPLED && is_user && !w->point.pauses &&
	    !w->has_named_pause && arch_host() == &arch_x86_64) {
		notice("some values of '%s' are in no register; --pause reads them", w->text);
		w->has_named_pause = true;
	}
	return value;
}

bool watch_finish(struct watch *w, struct event *event, struct pauses *pauses)
{
	const struct arch *arch = arch_host();
	const struct record *r = event->record;
	bool is_user = (r->misc & PERF_MISC_MODE_MASK) == PERF_MISC_USER;
	struct access_state state = { .flags = sampled(r, X86_FLAGS_INDEX) };
	struct bytes code;
	size_t n = 0;

	if (!(w->place = place_of_hit(w, r)))
		return false;
	if (!w->symbolizer)
		w->symbolizer = symbolizer_new(w->request.info, w->request.no_demangle);
	w->pid = r->pid;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		state.regs[reg] = sampled(r, arch->reg_perf_index(reg));

	uint64_t pc = state.regs[arch->pc];
	const struct insn *insn = is_user ? find_instruction(w, pc, &code) : NULL;
	/* The trap makes an exclusive store fail, each time that it is tried again. */
	if (insn && (insn->opens_exclusive || insn->closes_exclusive)) {
		bool is_first = !w->has_blocked;

		w->has_blocked = true;
		if (!is_first)
			return false;
	}
	if (!insn || !access_decode(arch, code, &state, &w->access))
		w->access.size = 0;
	/* The frame has moved if the instruction was a push. */
	bool is_past = arch == &arch_x86_64 && insn;
	rewind_record(w, r,
		      is_past && !(insn->regs_written >> arch->sp & 1) ? pc - insn->length : pc);
	w->values[n++] = value_of_hit(w, r, pc, pauses);
	if (w->point.sees_reads)
		w->values[n++] = kind_of_access(w, insn);
	name_place(w, pc - (is_past || !is_user), &w->values[n]);
	event->values = w->values;
	event->record = &w->record;
	event->ip = w->record.ip;
	return true;
}
