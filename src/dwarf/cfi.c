/* Call frame information (DWARF 5, section 6.4) is a table with a row for each address. An FDE
 * holds a program that draws one function's rows, and its CIE what many functions share. .eh_frame
 * differs from .debug_frame in how an FDE names its CIE, and in its encoded pointers. */
#include "dwarf/cfi.h"

#include <stdlib.h>

#include "base/sort.h"
#include "elf/go_table.h"

#define MAX_REMEMBERED 32
#define MAX_CIE_SIZE 1024
#define MAX_ENTRIES (1 << 24)

enum {
	DW_EH_PE_absptr = 0x00,
	DW_EH_PE_uleb128 = 0x01,
	DW_EH_PE_udata2 = 0x02,
	DW_EH_PE_udata4 = 0x03,
	DW_EH_PE_udata8 = 0x04,
	DW_EH_PE_signed = 0x08,
	DW_EH_PE_sdata4 = 0x0b,
	DW_EH_PE_pcrel = 0x10,
	DW_EH_PE_datarel = 0x30,
	DW_EH_PE_aligned = 0x50,
	DW_EH_PE_omit = 0xff,
	POINTER_FORMAT = 0x0f,
	POINTER_BASE = 0x70,
};

enum {
	DW_CFA_nop,
	DW_CFA_set_loc,
	DW_CFA_advance_loc1,
	DW_CFA_advance_loc2,
	DW_CFA_advance_loc4,
	DW_CFA_offset_extended,
	DW_CFA_restore_extended,
	DW_CFA_undefined,
	DW_CFA_same_value,
	DW_CFA_register,
	DW_CFA_remember_state,
	DW_CFA_restore_state,
	DW_CFA_def_cfa,
	DW_CFA_def_cfa_register,
	DW_CFA_def_cfa_offset,
	DW_CFA_def_cfa_expression,
	DW_CFA_expression,
	DW_CFA_offset_extended_sf,
	DW_CFA_def_cfa_sf,
	DW_CFA_def_cfa_offset_sf,
	DW_CFA_val_offset,
	DW_CFA_val_offset_sf,
	DW_CFA_val_expression,
	DW_CFA_AARCH64_negate_ra_state_with_pc = 0x2c,
	DW_CFA_AARCH64_negate_ra_state = 0x2d,
	DW_CFA_GNU_args_size = 0x2e,
	DW_CFA_GNU_negative_offset_extended = 0x2f,
	/* These three have an operand in their low six bits. */
	DW_CFA_advance_loc = 0x40,
	DW_CFA_offset = 0x80,
	DW_CFA_restore = 0xc0,
	INLINE_OPERAND = 0x3f,
};

struct cie {
	bool is_valid;
	uint64_t offset;
	uint64_t code_factor, data_factor; /* unsigned, so that products may wrap */
	uint64_t return_reg;
	uint8_t address_encoding, lsda_encoding;
	bool has_augmentation_data, is_signal_frame;
	struct cursor program;
};

struct fde {
	uint64_t start, end, lsda;
	struct cursor program;
};

struct fde_place {
	uint64_t start, offset;
};

/* One section. Every cursor counts from its start, so that a position gives an address. */
struct cfi_section {
	struct elf *elf;
	bool is_eh_frame, is_loaded;
	struct bytes data;
	uint64_t vaddr;
	struct cie cie; /* of the FDE that was read last */

	/* Its FDEs by address: the linker's table of 32-bit pairs, or else an index made here. */
	struct bytes table;
	uint64_t table_base;
	struct fde_place *index;
	size_t n;
};

struct rules {
	struct frame_rule cfa, regs[ARCH_MAX_REGS];
	bool return_is_signed;
};

struct cfi_machine {
	const struct cfi_section *source;
	struct cursor c;
	uint64_t target, start, end; /* start <= target < end */
	bool has_arrived;
	struct rules now, initial, remembered[MAX_REMEMBERED];
	size_t n_remembered;
};

struct frames {
	struct cfi_section sources[3];
	struct go_table go_table;
	bool has_go_table;
	struct cfi_machine machine; /* too large for a thread's stack */
};

static uint64_t read_number(struct cursor *c, unsigned encoding)
{
	static const uint8_t sizes[8] = { [DW_EH_PE_absptr] = 8,
					  [DW_EH_PE_udata2] = 2,
					  [DW_EH_PE_udata4] = 4,
					  [DW_EH_PE_udata8] = 8 };
	bool is_signed = encoding & DW_EH_PE_signed;
	unsigned format = encoding % DW_EH_PE_signed, size = sizes[format];

	if (format == DW_EH_PE_uleb128)
		return is_signed ? (uint64_t)cursor_sleb(c) : cursor_uleb(c);
	if (!size)
		c->bad = true;

	uint64_t value = cursor_uint(c, size);
	return is_signed ? (uint64_t)bits_signed(value, 8 * size) : value;
}

/* `vaddr` is the address of the cursor's first byte. A null pointer is null in any encoding. */
static uint64_t read_pointer(struct cursor *c, unsigned encoding, uint64_t vaddr)
{
	unsigned base = encoding & ~(unsigned)POINTER_FORMAT;

	if (base == DW_EH_PE_aligned)
		cursor_take(c, -(vaddr + c->pos) % 8);
	else if (base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel)
		c->bad = true; /* the other bases have no meaning on x86-64 and arm64 */

	uint64_t here = vaddr + c->pos, value = read_number(c, encoding);
	return value && base == DW_EH_PE_pcrel ? here + value : value;
}

/* The next `n` bytes as a cursor that keeps its position. */
static struct cursor take_part(struct cursor *c, uint64_t n)
{
	size_t start = c->pos;

	cursor_take(c, n);
	return (struct cursor){ .base = c->base, .pos = start, .len = c->pos, .bad = c->bad };
}

struct cfi_entry {
	struct cursor body;
	bool is_cie;
	uint64_t cie_offset;
};

/* False at the terminator too. */
static bool read_entry(const struct cfi_section *s, uint64_t offset, struct cfi_entry *entry)
{
	struct cursor c = cursor_at(s->data, offset);
	uint64_t length = cursor_u32(&c);
	bool is_long = length == UINT32_MAX;
	unsigned id_size = is_long && !s->is_eh_frame ? 8 : 4;

	entry->body = take_part(&c, is_long ? cursor_u64(&c) : length);

	uint64_t here = entry->body.pos, id = cursor_uint(&entry->body, id_size);
	entry->is_cie = id == (s->is_eh_frame ? 0 : bits_low(UINT64_MAX, 8 * id_size));
	entry->cie_offset = s->is_eh_frame ? here - id : id;
	return !entry->body.bad;
}

static bool read_augmentation(const struct cfi_section *s, const char *letters, struct cursor *c,
			      struct cie *cie)
{
	if (*letters != 'z')
		return !*letters;

	struct cursor data = take_part(c, cursor_uleb(c));
	cie->has_augmentation_data = true;
	while (*++letters) {
		if (*letters == 'R') {
			cie->address_encoding = cursor_u8(&data);
		} else if (*letters == 'L') {
			cie->lsda_encoding = cursor_u8(&data);
		} else if (*letters == 'P') {
			read_pointer(&data, cursor_u8(&data) & (POINTER_BASE | POINTER_FORMAT),
				     s->vaddr);
		} else if (*letters == 'S') {
			cie->is_signal_frame = true;
		} else if (*letters != 'B' &&
			   *letters != 'G') { /* arm64: the B key; tagged stack */
			/* Its data has an unknown size, which hides that of later letters. */
			return !data.bad && !strpbrk(letters, "RLS");
		}
	}
	return !data.bad;
}

static bool read_cie(struct cfi_section *s, uint64_t offset)
{
	struct cie *cie = &s->cie;
	struct cfi_entry entry;

	if (cie->is_valid && cie->offset == offset)
		return true;
	*cie = (struct cie){ .offset = offset, .lsda_encoding = DW_EH_PE_omit };
	if (!read_entry(s, offset, &entry) || !entry.is_cie ||
	    cursor_left(&entry.body) > MAX_CIE_SIZE)
		return false;

	struct cursor *c = &entry.body;
	uint8_t version = cursor_u8(c);
	const char *augmentation = cursor_string(c);
	if (version != 1 && version != 3 && version != 4)
		return false;
	if (version == 4 && cursor_u16(c) != 8) /* 8-byte addresses with no segment */
		return false;
	cie->code_factor = cursor_uleb(c);
	cie->data_factor = (uint64_t)cursor_sleb(c);
	cie->return_reg = version == 1 ? cursor_u8(c) : cursor_uleb(c);
	cie->is_valid = read_augmentation(s, augmentation, c, cie) && !c->bad &&
			cie->return_reg < ARCH_MAX_REGS;
	cie->program = *c;
	return cie->is_valid;
}

static bool read_fde(struct cfi_section *s, const struct cfi_entry *entry, struct fde *fde)
{
	struct cursor c = entry->body;

	if (entry->is_cie || !read_cie(s, entry->cie_offset))
		return false;
	fde->start = read_pointer(&c, s->cie.address_encoding, s->vaddr);
	fde->end = fde->start + read_number(&c, s->cie.address_encoding);
	fde->lsda = 0;

	struct cursor data = take_part(&c, s->cie.has_augmentation_data ? cursor_uleb(&c) : 0);
	if (s->cie.lsda_encoding != DW_EH_PE_omit && cursor_left(&data))
		fde->lsda = read_pointer(&data, s->cie.lsda_encoding, s->vaddr);
	fde->program = c;
	return !data.bad && fde->start < fde->end;
}

/* Linkers leave the FDEs of discarded functions in .debug_frame, at address 0 or -1. */
static bool is_code(const struct elf *binary, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(binary, vaddr);

	return vaddr && segment && (segment->flags & PF_X);
}

static void builder_index(struct cfi_section *s, const struct elf *binary)
{
	size_t cap = 0;
	struct cfi_entry entry;
	struct fde fde;

	for (uint64_t offset = 0; offset < s->data.n && s->n < MAX_ENTRIES;
	     offset = entry.body.len) {
		/* An empty entry ends one object's part, and a section may have more after it. */
		if (!read_entry(s, offset, &entry) && entry.body.len != offset + 4)
			break;
		if (entry.body.bad || !read_fde(s, &entry, &fde) || !is_code(binary, fde.start))
			continue;
		if (s->n == cap) {
			cap = cap ? 2 * cap : 256;
			s->index = heap_resize(s->index, cap * sizeof(*s->index));
		}
		s->index[s->n++] = (struct fde_place){ fde.start, offset };
	}
	if (s->n)
		sort(s->index, s->n, sizeof(*s->index), sort_by_u64);
}

/* .eh_frame_hdr says where .eh_frame is, and usually has a table of it. */
static void read_header(struct cfi_section *s)
{
	const struct elf_segment *segment = elf_segment_of_type(s->elf, PT_GNU_EH_FRAME);

	if (!segment)
		return;

	struct cursor c = cursor_at(elf_bytes_at(s->elf, segment->vaddr), 0);
	uint8_t version = cursor_u8(&c), pointer_encoding = cursor_u8(&c);
	uint8_t count_encoding = cursor_u8(&c), table_encoding = cursor_u8(&c);
	uint64_t vaddr = read_pointer(&c, pointer_encoding, segment->vaddr);
	if (c.bad || version != 1)
		return;
	if (!s->data.n) {
		s->vaddr = vaddr;
		s->data = elf_bytes_at(s->elf, vaddr);
	}

	uint64_t n = read_pointer(&c, count_encoding, segment->vaddr);
	if (table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) || n > cursor_left(&c) / 8)
		return;
	s->table = cursor_bytes(&c, 8 * n);
	s->table_base = segment->vaddr;
	s->n = n;
}

static void load(struct cfi_section *s, const struct elf *binary)
{
	const struct elf_section *section =
		elf_section(s->elf, s->is_eh_frame ? ".eh_frame" : ".debug_frame");
	struct err ignored;

	s->is_loaded = true;
	s->vaddr = section ? section->vaddr : 0;
	elf_section_data(s->elf, section, &s->data, &ignored);
	if (s->is_eh_frame)
		read_header(s);
	if (!s->table.n)
		builder_index(s, binary);
}

static struct fde_place place_of(const struct cfi_section *s, size_t i)
{
	if (s->index)
		return s->index[i];

	struct cursor c = cursor_at(s->table, 8 * i);
	uint64_t start = s->table_base + read_number(&c, DW_EH_PE_sdata4);
	uint64_t fde = s->table_base + read_number(&c, DW_EH_PE_sdata4);
	return (struct fde_place){ start, fde - s->vaddr };
}

static bool find_fde(struct cfi_section *s, uint64_t vaddr, struct fde *fde)
{
	size_t low = SORT_COUNT_BEFORE(i, s->n, place_of(s, i).start <= vaddr);
	struct cfi_entry entry;

	/* An empty function's FDE may come after that of the function at the same address. */
	for (size_t i = low; i-- && low - i <= 8;)
		if (read_entry(s, place_of(s, i).offset, &entry) && read_fde(s, &entry, fde))
			return fde->start <= vaddr && vaddr < fde->end;
	return false;
}

static void move_to(struct cfi_machine *m, uint64_t vaddr)
{
	if (vaddr < m->start) {
		m->c.bad = true;
	} else if (vaddr <= m->target) {
		m->start = vaddr;
	} else {
		m->end = MIN(m->end, vaddr);
		m->has_arrived = true;
	}
}

static void advance(struct cfi_machine *m, uint64_t steps)
{
	move_to(m, m->start + steps * m->source->cie.code_factor);
}

static int64_t read_offset(struct cfi_machine *m, bool is_signed)
{
	uint64_t steps = is_signed ? (uint64_t)cursor_sleb(&m->c) : cursor_uleb(&m->c);

	return (int64_t)(steps * m->source->cie.data_factor);
}

static struct bytes read_expression(struct cfi_machine *m)
{
	return cursor_bytes(&m->c, cursor_uleb(&m->c));
}

/* What follows the register in an instruction that gives it a rule. */
static struct frame_rule read_rule(struct cfi_machine *m, unsigned op, uint64_t reg)
{
	struct frame_rule rule = { .kind = FRAME_SAME };

	switch (op) {
	case DW_CFA_offset:
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		rule.kind = FRAME_AT_OFFSET;
		rule.offset = read_offset(m, op == DW_CFA_offset_extended_sf);
		break;
	case DW_CFA_GNU_negative_offset_extended:
		rule.kind = FRAME_AT_OFFSET;
		rule.offset = (int64_t)(0 - (uint64_t)read_offset(m, false));
		break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		rule.kind = FRAME_IS_OFFSET;
		rule.offset = read_offset(m, op == DW_CFA_val_offset_sf);
		break;
	case DW_CFA_expression:
	case DW_CFA_val_expression:
		rule.kind = op == DW_CFA_expression ? FRAME_AT_EXPRESSION : FRAME_IS_EXPRESSION;
		rule.expression = read_expression(m);
		break;
	case DW_CFA_register:
		reg = cursor_uleb(&m->c);
		rule.kind = reg < ARCH_MAX_REGS ? FRAME_IN_REGISTER : FRAME_UNDEFINED;
		rule.reg = reg < ARCH_MAX_REGS ? (unsigned)reg : 0;
		break;
	case DW_CFA_restore:
	case DW_CFA_restore_extended:
		return reg < ARCH_MAX_REGS ? m->initial.regs[reg] : rule;
	case DW_CFA_undefined:
		rule.kind = FRAME_UNDEFINED;
		break;
	case DW_CFA_same_value:
		break;
	default:
		m->c.bad = true;
	}
	return rule;
}

static void set_rule(struct cfi_machine *m, unsigned op, uint64_t reg)
{
	struct frame_rule rule = read_rule(m, op, reg);

	if (reg < ARCH_MAX_REGS)
		m->now.regs[reg] = rule;
}

/* The offset outlasts an expression: hand-written code returns to it by naming a register. */
static void define_cfa(struct cfi_machine *m, unsigned op)
{
	struct frame_rule *cfa = &m->now.cfa;

	if (op == DW_CFA_def_cfa_expression) {
		cfa->kind = FRAME_IS_EXPRESSION;
		cfa->expression = read_expression(m);
	}
	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_register) {
		uint64_t reg = cursor_uleb(&m->c);

		cfa->kind = reg < ARCH_MAX_REGS ? FRAME_IN_REGISTER : FRAME_UNDEFINED;
		cfa->reg = (unsigned)reg;
	}
	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_offset)
		cfa->offset = (int64_t)cursor_uleb(&m->c);
	if (op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_offset_sf)
		cfa->offset = read_offset(m, true);
}

static void step(struct cfi_machine *m)
{
	unsigned op = cursor_u8(&m->c), operand = op & INLINE_OPERAND;

	if (op > INLINE_OPERAND)
		op -= operand;
	switch (op) {
	case DW_CFA_nop:
		break;
	case DW_CFA_advance_loc:
		advance(m, operand);
		break;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		advance(m, cursor_uint(&m->c, 1U << (op - DW_CFA_advance_loc1)));
		break;
	case DW_CFA_set_loc:
		move_to(m, read_pointer(&m->c, m->source->cie.address_encoding, m->source->vaddr));
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
	case DW_CFA_def_cfa_expression:
		define_cfa(m, op);
		break;
	case DW_CFA_remember_state:
		if (m->n_remembered < MAX_REMEMBERED)
			m->remembered[m->n_remembered++] = m->now;
		else
			m->c.bad = true;
		break;
	case DW_CFA_restore_state:
		if (m->n_remembered)
			m->now = m->remembered[--m->n_remembered];
		else
			m->c.bad = true;
		break;
	case DW_CFA_AARCH64_negate_ra_state:
	case DW_CFA_AARCH64_negate_ra_state_with_pc:
		m->now.return_is_signed = !m->now.return_is_signed;
		m->c.bad |= m->source->elf->arch->elf_machine != EM_AARCH64;
		break;
	case DW_CFA_GNU_args_size:
		cursor_uleb(&m->c);
		break;
	case DW_CFA_offset:
	case DW_CFA_restore:
		set_rule(m, op, operand);
		break;
	default:
		set_rule(m, op, cursor_uleb(&m->c));
	}
}

static bool run(struct cfi_machine *m, struct cursor program)
{
	m->c = program;
	while (cursor_left(&m->c) && !m->has_arrived)
		step(m);
	return !m->c.bad;
}

static bool draw_row(struct cfi_machine *m, const struct cfi_section *s, const struct fde *fde,
		     uint64_t vaddr, struct frame_row *row)
{
	m->source = s;
	m->target = vaddr;
	m->start = fde->start;
	m->end = fde->end;
	m->has_arrived = false;
	m->n_remembered = 0;
	m->now = m->initial = (struct rules){ .cfa = { .kind = FRAME_UNDEFINED } };
	if (!run(m, s->cie.program))
		return false;
	m->initial = m->now;
	if (!run(m, fde->program) || m->now.cfa.kind == FRAME_UNDEFINED)
		return false;

	struct frame_rule cfa = m->now.cfa;
	*row = (struct frame_row){
		.start = m->start,
		.end = m->end,
		.function_start = fde->start,
		.function_end = fde->end,
		.cfa = cfa.kind == FRAME_IN_REGISTER
			       ? (struct frame_rule){ .kind = cfa.kind,
						      .reg = cfa.reg,
						      .offset = cfa.offset }
			       : (struct frame_rule){ .kind = cfa.kind,
						      .expression = cfa.expression },
		.return_reg = (unsigned)s->cie.return_reg,
		.is_signal_frame = s->cie.is_signal_frame,
		.return_is_signed = m->now.return_is_signed,
		.lsda = fde->lsda,
	};
	memcpy(row->regs, m->now.regs, sizeof(row->regs));
	return true;
}

struct frames *cfi_open(struct elf *binary, struct elf *debug)
{
	struct frames *f = heap_alloc(sizeof(*f));

	f->sources[0] = (struct cfi_section){ .elf = binary, .is_eh_frame = true };
	f->sources[1].elf = binary;
	f->sources[2].elf = debug == binary ? NULL : debug;
	f->has_go_table = go_table_open(binary, &f->go_table);
	return f;
}

void cfi_close(struct frames *f)
{
	for (size_t i = 0; f && i < COUNT(f->sources); i++)
		free(f->sources[i].index);
	free(f);
}

/* Go's linker makes .debug_frame from this same table, which needs no unpacking and survives
 * stripping. No register is callee-saved, so the frame's size says all. */
static bool draw_go_row(const struct go_table *t, const struct arch *arch, uint64_t vaddr,
			struct frame_row *row)
{
	struct go_function function;
	struct go_run frame;

	if (!go_table_function_at(t, vaddr, &function) ||
	    !go_table_run_at(t, &function, GO_FRAME_SIZE, vaddr, &frame))
		return false;
	*row = (struct frame_row){
		.start = frame.start,
		.end = frame.end,
		.function_start = function.entry,
		.function_end = go_table_end(t, &function),
		.cfa = { .kind = FRAME_IN_REGISTER,
			 .reg = arch->sp,
			 .offset = (int64_t)frame.value + arch->entry_cfa_offset },
		.return_reg = arch->link == ARCH_NO_REG ? arch->pc : arch->link,
	};

	/* arm64 keeps the return address at the bottom of the frame. */
	int64_t return_offset =
		arch->link == ARCH_NO_REG ? -arch->entry_cfa_offset : -(int64_t)frame.value;
	if (function.is_outermost && arch->link != ARCH_NO_REG)
		row->regs[row->return_reg].kind = FRAME_UNDEFINED;
	else if (return_offset < 0)
		row->regs[row->return_reg] =
			(struct frame_rule){ .kind = FRAME_AT_OFFSET, .offset = return_offset };
	return true;
}

bool cfi_find(struct frames *f, uint64_t vaddr, struct frame_row *row)
{
	if (f->has_go_table && draw_go_row(&f->go_table, f->sources[0].elf->arch, vaddr, row))
		return true;
	for (struct cfi_section *s = f->sources; s < f->sources + COUNT(f->sources) && s->elf;
	     s++) {
		struct fde fde;

		if (!s->is_loaded)
			load(s, f->sources[0].elf);
		if (find_fde(s, vaddr, &fde) && draw_row(&f->machine, s, &fde, vaddr, row))
			return true;
	}
	return false;
}
