/* mover.c - recognise a program that can move its code, by the system calls that this takes.
 *
 * However it finds its text and copies it, it must end in one of these:
 *
 *     mremap(copy, n, n, MREMAP_FIXED | ..., text)     with the copy made executable
 *     mmap(text, n, prot, MAP_FIXED | ..., ...)        made executable then or afterwards
 *
 * Allocators replace mappings too, and JIT compilers make memory executable, but code that does
 * both within a few functions of each other is rare. So we find the calls of mmap, mremap, mprotect
 * and syscall, and the system calls that are made inline, and read the constants that they are
 * given. A stripped C library has no names for those functions, so they are known by the system
 * call that they make.
 *
 * Wrappers hide constants, and can lie far apart. So in a file that has only a few such calls, and
 * that looks up where its own code is, one sure half and a possible other half are enough. */
#include "code/mover.h"

#include <sys/mman.h>

#include "arch/x86_64.h"
#include "code/address.h"

#define NEARBY_BYTES 2048
#define MAX_SETUP_INSNS 48
#define MAX_CALLS 4096
#define FEW_CALLS 16
#define MAX_WRAPPER_INSNS 128
#define MAX_WRAPPER_BYTES 512
#define RESYNC_BYTES 48 /* after which a decoder that began inside an instruction is in step */
#define BLOCK_BYTES 256
#define X86_64_SYSCALL 0x050f
#define ARM64_SVC_0 0xd4000001
#define UNKNOWN UINT64_MAX
#define FRESH_MEMORY (UINT64_C(1) << 63) /* what an earlier mmap returned */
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
			/* In a function with no known start: the nearest call target before this.
			 */
			uint64_t system_call_at;
		} * at;
		size_t n, cap;
	} callees;
	uint64_t lowest, highest; /* of those addresses */
	struct {
		uint64_t *at;
		size_t n, cap;
	} replaces, makes_executable;
	size_t n_calls, n_decoded;
	uint64_t may_replace; /* the latest such call, or 0 */
	bool may_make_executable;
	bool seeks_entries;
};

/* A call's arguments, in the order of mmap's and mremap's. */
struct mapping_arguments {
	uint64_t address, size, prot, flags, new_address;
};

static void add_callee(struct mover_search *s, enum mapping_call call, uint64_t vaddr)
{
	for (size_t i = 0; i < s->callees.n; i++)
		if (s->callees.at[i].vaddr == vaddr && s->callees.at[i].call == call)
			return;
	*ARENA_PUSH(&s->arena, &s->callees) = (struct mover_callee){ .vaddr = vaddr, .call = call };
	s->lowest = MIN(s->lowest, vaddr);
	s->highest = MAX(s->highest, vaddr);
}

static void add_named(struct mover_search *s, const char *name, uint64_t vaddr)
{
	for (size_t i = 0; name && i < COUNT(functions); i++)
		if (str_equal(name, functions[i].name))
			add_callee(s, functions[i].call, vaddr);
}

static void find_imported(struct mover_search *s)
{
	struct elf *elf = s->module->elf;
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(elf, &n);

	for (size_t i = 0; i < n; i++)
		if (relocs[i].kind == ELF_RELOC_GOT)
			add_named(s, relocs[i].symbol, relocs[i].vaddr);
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *plt = &elf->sections[i];
		size_t size = MIN(plt->size, address_at(s->module, plt->vaddr).n);

		for (size_t at = 0; str_starts(plt->name, ".plt") && at < size; at += 8)
			add_named(s, address_callee_name(s->module, plt->vaddr + at),
				  plt->vaddr + at);
	}
}

static void find_defined(struct mover_search *s)
{
	for (size_t i = 0; i < COUNT(functions); i++) {
		struct symbol_list found = { 0 };

		symbols_named(module_symbols(s->module), functions[i].name, &s->arena, &found);
		for (size_t j = 0; j < found.n; j++)
			add_named(s, functions[i].name, found.at[j]->vaddr);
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
	return (word & 0x7f800000) == 0x52800000 ? (word >> 5 & 0xffff) << 16 * (word >> 21 & 3)
						 : UNKNOWN;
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

static bool is_join(const struct body *b, const struct body_insn *at)
{
	return at->is_target && at > b->at && at[-1].insn.kind != INSN_NOP &&
	       body_fall_through(b, at - 1) == at;
}

/* x86-64's mov, or arm64's ldr of 32 or 64 bits, from a fixed place in the frame. */
static bool loads_from_frame(struct module *m, const struct body_insn *at)
{
	const struct arch *arch = m->elf->arch;
	const struct insn_address *from = &at->insn.address;
	uint64_t word = load_le(address_at(m, at->vaddr).at, MIN(at->insn.length, 4));
	bool is_load = arch == &arch_arm64 ? (word & 0xbec00000) == 0xb8400000
					   : (word & 0xff) == 0x8b || (word & 0xfff0) == 0x8b40;

	return is_load && from->known && (from->base == arch->fp || from->base == arch->sp);
}

/* The store whose value `load` gets, or NULL. */
static const struct body_insn *store_before(const struct body *b, const struct body_insn *load)
{
	const struct insn_address *slot = &load->insn.address;
	const struct body_insn *at = load;

	for (int n = 0; n < MAX_SETUP_INSNS && !is_join(b, at) && (at = predecessor(b, at)); n++)
		if (at->insn.writes_memory && at->insn.address.known &&
		    at->insn.address.base == slot->base && at->insn.address.offset == slot->offset)
			return at->insn.stored_reg == ARCH_NO_REG ? NULL : at;
	return NULL;
}

static bool keeps(struct module *m, const struct body_insn *at, unsigned reg)
{
	uint64_t word = load_le(address_at(m, at->vaddr).at, MIN(at->insn.length, 4));

	if (at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL)
		return m->elf->arch->callee_saved >> reg & 1;
	if (m->elf->arch == &arch_arm64 && word == ARM64_SVC_0)
		return reg != 0;
	if (m->elf->arch != &arch_arm64 && word == X86_64_SYSCALL)
		return reg != RAX && reg != RCX && reg != R11;
	return !(at->insn.regs_written >> reg & 1);
}

static bool calls_mmap(const struct mover_search *s, const struct insn *call)
{
	uint64_t callee = call->kind == INSN_CALL ? call->target : (uint64_t)call->address.offset;

	if (call->kind != INSN_CALL && call->kind != INSN_INDIRECT_CALL)
		return false;
	for (size_t i = 0; i < s->callees.n; i++)
		if (s->callees.at[i].vaddr == callee && s->callees.at[i].call == CALLS_MMAP)
			return true;
	return false;
}

/* The constant that `reg` holds just before `at`. A variable that is copied to it may have another
 * value on each way there, so it is not followed to before a join. */
static uint64_t held_in(const struct mover_search *s, const struct body *b,
			const struct body_insn *at, unsigned reg)
{
	const struct arch *arch = s->module->elf->arch;
	unsigned shift = 0;
	bool is_variable = false;

	for (int n = 0; n < MAX_SETUP_INSNS; n++) {
		if ((is_variable && is_join(b, at)) || !(at = predecessor(b, at)))
			break;

		const struct insn *insn = &at->insn;
		if (reg == arch->result_regs[0] && calls_mmap(s, insn))
			return FRESH_MEMORY;
		if (keeps(s->module, at, reg))
			continue;
		if (!shift && (shift = left_shift_of(s->module, at)))
			continue;
		if (insn->copy_to == reg && !insn->copy_addend) {
			reg = insn->copy_from;
		} else if (insn->narrow_to == reg && insn->narrow_size == 4) {
			reg = insn->narrow_from;
		} else if (loads_from_frame(s->module, at)) {
			if (!(at = store_before(b, at)))
				break;
			reg = at->insn.stored_reg;
		} else {
			uint64_t value = constant_of(s->module, at, reg);

			return value == UNKNOWN ? UNKNOWN : value << shift;
		}
		is_variable = true;
	}
	return UNKNOWN;
}

static struct mapping_arguments arguments_in(const struct mover_search *s, const struct body *b,
					     const struct body_insn *at, const uint8_t *regs)
{
	return (struct mapping_arguments){ .address = held_in(s, b, at, regs[0]),
					   .size = held_in(s, b, at, regs[1]),
					   .prot = held_in(s, b, at, regs[2]),
					   .flags = held_in(s, b, at, regs[3]),
					   .new_address = held_in(s, b, at, regs[4]) };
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
	       (elf->type == ET_EXEC && elf->entry > UINT32_MAX && address != FRESH_MEMORY);
}

static enum mapping_call system_call(const struct arch *arch, uint64_t number)
{
	for (size_t i = 0; i < COUNT(functions); i++)
		if (number ==
		    (arch == &arch_arm64 ? functions[i].arm64_number : functions[i].x86_64_number))
			return functions[i].call;
	return CALLS_SYSCALL;
}

static void note_arguments(struct mover_search *s, uint64_t vaddr, enum mapping_call call,
			   struct mapping_arguments given)
{
	uint64_t prot = given.prot, flags = given.flags;
	uint64_t destination = call == CALLS_MREMAP ? given.new_address : given.address;
	bool may_hit_code = may_be_code(s->module->elf, destination);
	/* With an old size of 0, mremap makes a second view of shared memory. */
	bool replaces = call == CALLS_MREMAP ? flags & REMAP_FIXED && given.size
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

/* NULL if the bytes at `vaddr` only look like an instruction. */
static const struct body_insn *decode(struct mover_search *s, uint64_t vaddr, const struct body **b)
{
	struct err ignored;

	*b = s->n_decoded++ < MAX_CALLS ? body_around(&s->bodies, s->module, vaddr, &ignored)
					: NULL;
	return *b ? body_insn_at(*b, vaddr) : NULL;
}

static void note_call(struct mover_search *s, uint64_t vaddr, enum mapping_call call)
{
	const struct arch *arch = s->module->elf->arch;
	const uint8_t *regs = arch->arg_regs;
	const struct body *b;
	const struct body_insn *at = decode(s, vaddr, &b);

	s->n_calls++;
	if (!at || address_is_plt(s->module, vaddr))
		return;
	if (call == CALLS_SYSCALL)
		call = system_call(arch, held_in(s, b, at, *regs++));
	note_arguments(s, vaddr, call, arguments_in(s, b, at, regs));
}

/* A small function that leaves the deciding argument to its caller stands for the system call, or
 * for any, if it leaves the number too. False if no known function has it. */
static bool note_system_call(struct mover_search *s, uint64_t vaddr)
{
	/* The number, then the arguments. */
	static const uint8_t x86_64_regs[] = { RAX, RDI, RSI, RDX, R10, R8 },
			     arm64_regs[] = { 8, 0, 1, 2, 3, 4 };
	const struct arch *arch = s->module->elf->arch;
	const uint8_t *regs = arch == &arch_arm64 ? arm64_regs : x86_64_regs;
	const struct body *b;
	const struct body_insn *at = decode(s, vaddr, &b);

	if (!at)
		return false;
	s->n_calls++;

	uint64_t number = held_in(s, b, at, regs[0]);
	enum mapping_call call = system_call(arch, number);
	if (call == CALLS_SYSCALL && number != UNKNOWN)
		return true;

	struct mapping_arguments given = arguments_in(s, b, at, regs + 1);
	bool is_left_open = (call == CALLS_MPROTECT ? given.prot : given.flags) == UNKNOWN;
	bool is_wrapper = is_left_open && b->n <= MAX_WRAPPER_INSNS;

	if (is_wrapper)
		add_callee(s, call, b->entry);
	if (!is_wrapper || call != CALLS_MREMAP) /* whose unknown flags would count as fixed */
		note_arguments(s, vaddr, call, given);
	return true;
}

/* Without a branch, so that the compiler makes vector code of it. */
static bool block_may_have_syscall(const uint8_t *block)
{
	uint8_t found = 0;

	for (size_t i = 0; i < BLOCK_BYTES; i++)
		found |= (uint8_t)((block[i] == 0x0f) & (block[i + 1] == 0x05));
	return found;
}

/* musl has no frame information, so once it is stripped, only calls show where its functions
 * start. */
static void add_callee_without_entry(struct mover_search *s, enum mapping_call call, uint64_t vaddr)
{
	*ARENA_PUSH(&s->arena, &s->callees) =
		(struct mover_callee){ .call = call, .system_call_at = vaddr };
	s->lowest = MIN(s->lowest, vaddr - MIN(vaddr, MAX_WRAPPER_BYTES));
	s->highest = MAX(s->highest, vaddr);
	s->seeks_entries = true;
}

/* A look at the few instructions before it spares the decoding of a whole function, for bytes that
 * are part of a constant and for the other system calls. */
static void note_x86_64_system_call(struct mover_search *s, struct bytes code, uint64_t vaddr,
				    size_t offset)
{
	size_t at = offset - MIN(offset, RESYNC_BYTES);
	uint64_t number = UNKNOWN;

	for (struct insn insn; at < offset; at += insn.length) {
		struct bytes rest = { .at = code.at + at, .n = code.n - at };

		if (!arch_x86_64.decode(rest, vaddr + at, &insn))
			insn.length = 1;
		else if (insn.regs_written >> RAX & 1)
			number = insn.constant_to == RAX ? insn.constant : UNKNOWN;
	}
	if (at != offset)
		return;

	enum mapping_call call = system_call(&arch_x86_64, number);
	if (call == CALLS_SYSCALL && number != UNKNOWN)
		s->n_calls++;
	else if (!note_system_call(s, vaddr + offset) && call != CALLS_SYSCALL)
		add_callee_without_entry(s, call, vaddr + offset);
}

static void find_system_calls(struct mover_search *s, const struct elf_segment *segment)
{
	struct bytes code = address_at(s->module, segment->vaddr);

	if (segment->type != PT_LOAD || !code.n)
		return;
	if (s->module->elf->arch == &arch_arm64) {
		for (size_t at = 0; at + 4 <= code.n; at += 4)
			if (load_le(code.at + at, 4) == ARM64_SVC_0)
				note_system_call(s, segment->vaddr + at);
		return;
	}
	for (size_t block = 0; block < code.n; block += BLOCK_BYTES) {
		if (block + BLOCK_BYTES < code.n && !block_may_have_syscall(code.at + block))
			continue;
		for (size_t at = block; at < MIN(block + BLOCK_BYTES, code.n - 1); at++)
			if (load_le(code.at + at, 2) == X86_64_SYSCALL)
				note_x86_64_system_call(s, code, segment->vaddr, at);
	}
}

static void note_branch(struct mover_search *s, uint64_t from, uint64_t to)
{
	for (size_t i = 0; to >= s->lowest && to <= s->highest && i < s->callees.n; i++) {
		struct mover_callee *callee = &s->callees.at[i];
		bool is_own_jump = from >= callee->system_call_at &&
				   from < callee->system_call_at + MAX_WRAPPER_BYTES;

		if (!s->seeks_entries && to && callee->vaddr == to)
			note_call(s, from, callee->call);
		else if (s->seeks_entries && !is_own_jump &&
			 callee->system_call_at - to < MAX_WRAPPER_BYTES)
			callee->vaddr = MAX(callee->vaddr, to);
	}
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
	if (s->seeks_entries) {
		scan_x86_64(s, code, segment->vaddr, 0xe8);
		scan_x86_64(s, code, segment->vaddr, 0xe9);
		s->seeks_entries = false;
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
	for (size_t i = 0; i < m->elf->n_segments; i++)
		find_system_calls(&s, &m->elf->segments[i]);
	for (size_t i = 0; s.callees.n && i < m->elf->n_segments; i++)
		scan(&s, &m->elf->segments[i]);

	uint64_t call = judge(&s, names);
	const char *found = call ? arena_strdup(a, address_label(m, call, &s.arena)) : NULL;
	bodies_free(&s.bodies);
	arena_free(&s.arena);
	return found;
}
