/* mover.c - recognise a program that can move its code, by the system calls that this takes.
 *
 * However it finds its text and copies it, it must end in one of these:
 *
 *     mremap(copy, n, n, MREMAP_FIXED | ..., text)     with the copy made executable
 *     mmap(text, n, prot, MAP_FIXED | ..., ...)        made executable then or afterwards
 *
 * Allocators replace mappings too, and JIT compilers make memory executable, but code that does
 * both within a few functions of each other is rare. So we find the calls of mmap, mremap, mprotect
 * and syscall, and read the constants that they are given.
 *
 * Wrappers hide constants, and can lie far apart. So in a file that has only a few such calls, and
 * that looks up where its own code is, one sure half and a possible other half are enough. */
#include "code/mover.h"

#include <sys/mman.h>

#include "code/address.h"

#define NEARBY_BYTES 2048
#define MAX_SETUP_INSNS 24
#define MAX_CALLS 4096
#define FEW_CALLS 16
#define UNKNOWN UINT64_MAX
#define REMAP_FIXED 2
#define MAP_EXACTLY (MAP_FIXED | 0x100000 /* MAP_FIXED_NOREPLACE */)

enum mapping_call {
	CALLS_MMAP,
	CALLS_MREMAP,
	CALLS_MPROTECT,
	CALLS_SYSCALL,
};

static const struct {
	const char *name;
	enum mapping_call call;
	uint64_t x86_64_number, arm64_number;
} functions[] = {
	{ "mmap", CALLS_MMAP, 9, 222 },
	{ "mmap64", CALLS_MMAP, 9, 222 },
	{ "mremap", CALLS_MREMAP, 25, 216 },
	{ "mprotect", CALLS_MPROTECT, 10, 226 },
	{ "syscall", CALLS_SYSCALL, UNKNOWN - 1, UNKNOWN - 1 },
};

struct mover_search {
	struct module *module;
	struct arena arena;
	struct bodies bodies;
	struct {
		struct mover_callee {
			uint64_t vaddr; /* of the function, its PLT stub or its GOT slot */
			enum mapping_call call;
		} * at;
		size_t n, cap;
	} callees;
	uint64_t lowest, highest; /* of those addresses */
	struct {
		uint64_t *at;
		size_t n, cap;
	} replaces, makes_executable;
	size_t n_calls;
	uint64_t may_replace; /* the latest such call, or 0 */
	bool may_make_executable;
};

static void add_callee(struct mover_search *s, const char *name, uint64_t vaddr)
{
	for (size_t i = 0; name && i < COUNT(functions); i++) {
		if (!str_equal(name, functions[i].name))
			continue;
		*ARENA_PUSH(&s->arena, &s->callees) =
			(struct mover_callee){ .vaddr = vaddr, .call = functions[i].call };
		s->lowest = MIN(s->lowest, vaddr);
		s->highest = MAX(s->highest, vaddr);
	}
}

static void find_imported(struct mover_search *s)
{
	struct elf *elf = s->module->elf;
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(elf, &n);

	for (size_t i = 0; i < n; i++)
		if (relocs[i].kind == ELF_RELOC_GOT)
			add_callee(s, relocs[i].symbol, relocs[i].vaddr);
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *plt = &elf->sections[i];
		size_t size = MIN(plt->size, address_at(s->module, plt->vaddr).n);

		for (size_t at = 0; str_starts(plt->name, ".plt") && at < size; at += 8)
			add_callee(s, address_callee_name(s->module, plt->vaddr + at),
				   plt->vaddr + at);
	}
}

static void find_defined(struct mover_search *s)
{
	for (size_t i = 0; i < COUNT(functions); i++) {
		struct symbol_list found = { 0 };

		symbols_named(module_symbols(s->module), functions[i].name, &s->arena, &found);
		for (size_t j = 0; j < found.n; j++)
			add_callee(s, functions[i].name, found.at[j]->vaddr);
	}
}

/* The decoder gives only constants that may be addresses, so not those of xor and movz. */
static uint64_t constant_of(struct module *m, const struct body_insn *at, unsigned reg)
{
	uint64_t word = load_le(address_at(m, at->vaddr).at, MIN(at->insn.length, 4));
	bool is_xor_with_itself =
		(word & 0xffffc0fd) == 0xc031 && (word >> 8 & 7) == (word >> 11 & 7);

	if (m->elf->arch != &arch_arm64 && is_xor_with_itself)
		return 0;
	if (m->elf->arch != &arch_arm64)
		return at->insn.constant_to == reg ? at->insn.constant : UNKNOWN;
	return (word & 0x7fe00000) == 0x52800000 ? word >> 5 & 0xffff : UNKNOWN;
}

/* One of the instructions that can run just before `at`, or NULL. */
static const struct body_insn *predecessor(const struct body *b, const struct body_insn *at)
{
	if (at > b->at && body_fall_through(b, at - 1) == at && at[-1].insn.kind != INSN_NOP)
		return at - 1;
	for (const struct body_insn *from = b->at; at->is_target && from < b->at + b->n; from++)
		if (body_jump_target(b, from) == at)
			return from;
	return at > b->at ? at - 1 : NULL;
}

/* The count of an x86-64 `shl $N, %r64`, with which gcc builds large round numbers; else 0. */
static unsigned left_shift_of(struct module *m, const struct body_insn *at)
{
	uint64_t word = load_le(address_at(m, at->vaddr).at, MIN(at->insn.length, 4));

	return m->elf->arch != &arch_arm64 && (word & 0xf8fffe) == 0xe0c148 ? word >> 24 & 63 : 0;
}

static uint64_t argument(const struct body *b, const struct body_insn *at, unsigned index)
{
	unsigned reg = b->module->elf->arch->arg_regs[index], shift = 0;

	for (int n = 0; n < MAX_SETUP_INSNS && (at = predecessor(b, at)); n++) {
		if (!(at->insn.regs_written >> reg & 1))
			continue;
		if (!shift && (shift = left_shift_of(b->module, at)))
			continue;
		uint64_t value = constant_of(b->module, at, reg);
		return value == UNKNOWN ? UNKNOWN : value << shift;
	}
	return UNKNOWN;
}

static bool surely_has(uint64_t value, uint64_t bits)
{
	return value != UNKNOWN && value & bits;
}

/* Empty memory that is then filled, or a file that was filled before. */
static bool maps_a_copy(uint64_t prot, uint64_t flags)
{
	if (prot == UNKNOWN || !surely_has(flags, MAP_EXACTLY))
		return false;
	return flags & MAP_ANONYMOUS ? prot & PROT_WRITE : !(prot & PROT_WRITE);
}

/* Code lies where it was linked, or at an address that no constant can foresee. */
static bool may_be_code(const struct elf *elf, uint64_t address)
{
	return address == UNKNOWN || address <= UINT32_MAX ||
	       (elf->type == ET_EXEC && elf->entry > UINT32_MAX);
}

static enum mapping_call system_call(const struct arch *arch, uint64_t number)
{
	for (size_t i = 0; i < COUNT(functions); i++)
		if (number ==
		    (arch == &arch_arm64 ? functions[i].arm64_number : functions[i].x86_64_number))
			return functions[i].call;
	return CALLS_SYSCALL;
}

static void note_call(struct mover_search *s, uint64_t vaddr, enum mapping_call call)
{
	struct err ignored;
	const struct body *b = s->n_calls++ < MAX_CALLS
				       ? body_around(&s->bodies, s->module, vaddr, &ignored)
				       : NULL;
	const struct body_insn *at = b ? body_insn_at(b, vaddr) : NULL;
	unsigned first = call == CALLS_SYSCALL;

	if (!at || address_is_plt(s->module, vaddr))
		return;
	if (call == CALLS_SYSCALL)
		call = system_call(s->module->elf->arch, argument(b, at, 0));

	uint64_t prot = argument(b, at, first + 2), flags = argument(b, at, first + 3);
	uint64_t destination = argument(b, at, call == CALLS_MREMAP ? first + 4 : first);
	bool may_hit_code = may_be_code(s->module->elf, destination);
	/* With an old size of 0, mremap makes a second view of shared memory. */
	bool replaces = call == CALLS_MREMAP ? flags & REMAP_FIXED && argument(b, at, first + 1)
					     : call == CALLS_MMAP && maps_a_copy(prot, flags);

	if (replaces && may_hit_code)
		*ARENA_PUSH(&s->arena, &s->replaces) = vaddr;
	if ((call == CALLS_MMAP || call == CALLS_MPROTECT) && surely_has(prot, PROT_EXEC))
		*ARENA_PUSH(&s->arena, &s->makes_executable) = vaddr;
	if (call == CALLS_MMAP && destination && may_hit_code && prot && flags & MAP_EXACTLY)
		s->may_replace = vaddr;
	s->may_make_executable |=
		(call == CALLS_MMAP || call == CALLS_MPROTECT) && prot & PROT_EXEC;
}

static void note_branch(struct mover_search *s, uint64_t from, uint64_t to)
{
	for (size_t i = 0; to >= s->lowest && to <= s->highest && i < s->callees.n; i++)
		if (s->callees.at[i].vaddr == to)
			note_call(s, from, s->callees.at[i].call);
}

/* Bytes that only look like a call are dropped later, when the function is decoded. */
static void scan_x86_64(struct mover_search *s, struct bytes code, uint64_t vaddr, uint8_t opcode)
{
	const uint8_t *end = code.at + code.n - MIN(code.n, 5);

	for (const uint8_t *at = code.at; (at = memchr(at, opcode, (size_t)(end - at))); at++) {
		size_t length = opcode == 0xff ? 6 : 5;
		uint64_t from = vaddr + (uint64_t)(at - code.at);

		if (opcode != 0xff || at[1] == 0x15 || at[1] == 0x25)
			note_branch(s, from,
				    from + length +
					    (uint64_t)bits_signed(load_le(at + length - 4, 4), 32));
	}
}

static void scan_arm64(struct mover_search *s, struct bytes code, uint64_t vaddr)
{
	for (size_t at = 0; at + 4 <= code.n; at += 4) {
		uint64_t word = load_le(code.at + at, 4);

		if ((word & 0x7c000000) == 0x14000000) /* b and bl */
			note_branch(s, vaddr + at,
				    vaddr + at + 4 * (uint64_t)bits_signed(word, 26));
	}
}

static void scan(struct mover_search *s, const struct elf_segment *segment)
{
	struct bytes code = address_at(s->module, segment->vaddr);
	bool calls_by_slot = !address_at(s->module, s->highest).n;

	if (segment->type != PT_LOAD || !code.n)
		return;
	if (s->module->elf->arch == &arch_arm64) {
		scan_arm64(s, code, segment->vaddr);
		return;
	}
	scan_x86_64(s, code, segment->vaddr, 0xe8);
	scan_x86_64(s, code, segment->vaddr, 0xe9);
	if (calls_by_slot)
		scan_x86_64(s, code, segment->vaddr, 0xff);
}

static bool imports(struct bytes names, const char *ending)
{
	return names.n && memmem(names.at, names.n, ending, strlen(ending) + 1);
}

static bool looks_for_own_code(struct mover_search *s, struct bytes names)
{
	static const char *const bounds[] = { "etext", "_etext", "__etext", "__executable_start" };
	static const char maps[] = "/proc/self/maps";
	const struct elf_section *constants = elf_section(s->module->elf, ".rodata");
	struct bytes text =
		constants ? elf_bytes_at(s->module->elf, constants->vaddr) : (struct bytes){ 0 };
	struct symbol_list found = { 0 };

	for (size_t i = 0; i < COUNT(bounds); i++)
		symbols_named(module_symbols(s->module), bounds[i], &s->arena, &found);
	return found.n || imports(names, "dl_iterate_phdr") ||
	       (text.n && memmem(text.at, MIN(text.n, constants->size), maps, strlen(maps)));
}

/* The call that replaces the code, or 0. */
static uint64_t judge(struct mover_search *s, struct bytes names)
{
	uint64_t possible = s->replaces.n && s->may_make_executable ? s->replaces.at[0]
			    : s->makes_executable.n                 ? s->may_replace
								    : 0;

	for (size_t i = 0; i < s->replaces.n; i++)
		for (size_t j = 0; j < s->makes_executable.n; j++)
			if (s->replaces.at[i] + NEARBY_BYTES - s->makes_executable.at[j] <=
			    2 * (uint64_t)NEARBY_BYTES)
				return s->replaces.at[i];
	/* A static C library would pass this test with its own loader. */
	if (!s->module->elf->needed.n || s->n_calls > FEW_CALLS)
		return 0;
	return possible && looks_for_own_code(s, names) ? possible : 0;
}

const char *mover_find(struct module *m, struct arena *a)
{
	struct mover_search s = { .module = m, .lowest = UINT64_MAX };
	struct bytes names = elf_dynamic_symbols(m->elf).names;

	if (address_file_is_go(m))
		return NULL;
	if (!m->elf->needed.n)
		find_defined(&s);
	else if (imports(names, "mmap") || imports(names, "mmap64") || imports(names, "mremap"))
		find_imported(&s);
	for (size_t i = 0; s.callees.n && i < m->elf->n_segments; i++)
		scan(&s, &m->elf->segments[i]);

	uint64_t call = judge(&s, names);
	const char *found = call ? arena_strdup(a, address_label(m, call, &s.arena)) : NULL;
	bodies_free(&s.bodies);
	arena_free(&s.arena);
	return found;
}
