/* compile_dump.c - prints what the compiler makes of a spec, without the kernel:
 *
 *   compile_dump fetches FILE SPEC    each fetch as tracefs spells it, with its size
 *   compile_dump plain FILE SPEC      the values of the unlowered graph
 *
 * For `plain`, memory is the file's own data, so the file must not be position-independent. Each
 * general register holds its number, and each vector register its number as a double. */
#include <stdio.h>

#include "fetch/compile.h"
#include "fetch/finish.h"
#include "plan/plan.h"
#include "value/print.h"

static size_t read_memory(void *process, uint64_t address, uint8_t *to, size_t size,
			  enum value_status *why)
{
	struct bytes data = elf_bytes_at(process, address);

	*why = VALUE_UNREADABLE;
	if (data.n)
		memcpy(to, data.at, MIN(size, data.n));
	return MIN(size, data.n);
}

static enum value_status read_register(void *process, const struct op *op, uint64_t *word)
{
	const struct elf *elf = process;
	double real = (double)op->number;

	*word = elf->arch->reg_is_vector((unsigned)op->number) ? load_le(&real, 8) : op->number;
	return VALUE_OK;
}

/* Any address with a known content will do: the ELF header starts with 0x464c457f. */
static enum value_status find_thread_local(void *process, const struct op *op, uint64_t offset,
					   uint64_t *address)
{
	elf_offset_to_vaddr(process, offset + op->number, address);
	return VALUE_OK;
}

static bool dump_plain(struct module *m, const struct spec *spec, struct out *o, struct arena *a,
		       struct err *e)
{
	static const struct finish_reader reader = { .read_memory = read_memory,
						     .read_register = read_register,
						     .find_thread_local = find_thread_local };
	struct wanted_list wanted = { 0 };
	struct site_list sites = { 0 };
	struct bodies cache = { 0 };

	if (!site_find(m, spec, &(struct site_options){ 0 }, a, &sites, e))
		return false;
	for (size_t i = 0; i < spec->values.n; i++)
		*ARENA_PUSH(a, &wanted) = (struct wanted){ .value = spec->values.at[i] };

	struct compile_request request = { .site = sites.at,
					   .body = body_around(&cache, m, sites.at->vaddr, e),
					   .wanted = &wanted,
					   .vaddr = sites.at->vaddr,
					   .string_size = 256 };
	struct program program = compile_plain(&request, a).program;
	const struct value *values = finish_run(finish_new(&program, a),
						&(struct finish_input){ .process = m->elf,
									.process_at_entry = m->elf,
									.reader = &reader });
	for (size_t i = 0; i < program.n_fields; i++) {
		out_str(o, i ? " " : "");
		print_value(o, program.fields[i].type, &values[i]);
	}
	bodies_free(&cache);
	return true;
}

static bool dump_fetches(struct module *m, const struct spec *spec, struct out *o, struct arena *a,
			 struct err *e)
{
	struct plan_list plans = { 0 };

	if (!plan_make(m, spec, &(struct plan_options){ 0 }, a, &plans, e))
		return false;

	const struct program *program = &plans.at->program;
	for (size_t i = 0; i < program->n_fetches; i++) {
		out_printf(o, "%s%s", i ? " " : "", program->fetches[i].at_entry ? "entry:" : "");
		program_print_fetch(o, &program->fetches[i], m->elf->arch,
				    (struct fetch_origin){ 0 }, 0);
		if (program->fetches[i].size > 8)
			out_printf(o, "/%u", program->fetches[i].size);
	}
	return program_is_sound(program, m->elf->arch) ||
	       err_set(e, ERR_BAD_FILE, "the program is not sound");
}

int main(int argc, char **argv)
{
	struct err e = { .cause = "usage: compile_dump fetches|plain FILE SPEC" };
	struct module *m =
		argc == 4 ? module_open(argv[2], NULL, &(struct debug_search){ 0 }, &e) : NULL;
	struct arena a = { 0 };
	struct out o = { 0 };
	struct spec spec;
	bool ok = m && spec_parse(argv[3], &a, &spec, &e) &&
		  (str_equal(argv[1], "plain") ? dump_plain : dump_fetches)(m, &spec, &o, &a, &e);
	const char *text = out_take(&o, &a);

	puts(ok ? text : e.cause);
	if (m)
		module_close(m);
	arena_free(&a);
	return 0;
}
