/* A marker's argument is SIZE@OPERAND, where the operand is whatever the compiler printed for the
 * assembler. So each architecture has a small grammar here. */
#include "elf/sdt.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#define NOTE_TYPE 3
#define MAX_ARGS 64
#define MAX_NOTES_SIZE (16 << 20)
#define SYMBOL_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$"

struct operand_parser {
	const char *at;
	const struct arch *arch;
	struct arena *arena;
	struct sdt_arg *arg;
};

struct reg_part {
	unsigned reg, size, shift;
};

static bool take(struct operand_parser *p, const char *token)
{
	p->at += strspn(p->at, " \t");
	if (!str_starts(p->at, token))
		return false;
	p->at += strlen(token);
	return true;
}

static bool take_number(struct operand_parser *p, uint64_t *value)
{
	char *end;

	if (!take(p, "") || !isdigit((unsigned char)*p->at))
		return false;
	errno = 0;
	*value = strtoull(p->at, &end, 0);
	p->at = end;
	return errno == 0;
}

static bool take_symbol(struct operand_parser *p)
{
	size_t length = strspn(p->at, SYMBOL_LETTERS);

	if (!length || p->arg->symbol)
		return false;
	p->arg->symbol = arena_strndup(p->arena, p->at, length);
	p->at += length;
	return true;
}

/* Numbers and at most one symbol: "8+table", "table-4". */
static bool take_sum(struct operand_parser *p)
{
	bool is_negative = take(p, "-");

	do {
		uint64_t term = 0;

		if (isdigit((unsigned char)*p->at) ? !take_number(p, &term)
						   : is_negative || !take_symbol(p))
			return false;
		p->arg->offset = (int64_t)((uint64_t)p->arg->offset + (is_negative ? -term : term));
		is_negative = take(p, "-") || take(p, "+-");
	} while (is_negative || take(p, "+"));
	return true;
}

static bool take_register(struct operand_parser *p, struct reg_part *part)
{
	char name[8] = "";

	take(p, "");
	size_t length = strspn(p->at, SYMBOL_LETTERS);
	if (length >= sizeof(name))
		return false;
	memcpy(name, p->at, length);
	part->reg = p->arch->reg_parse(name, &part->size, &part->shift);
	if (part->reg == ARCH_NO_REG)
		return false;
	p->at += length;
	return true;
}

static bool take_whole_register(struct operand_parser *p, uint8_t *reg)
{
	struct reg_part part;

	if (!take_register(p, &part) || part.size != 8)
		return false;
	*reg = (uint8_t)part.reg;
	return true;
}

static enum sdt_operand parse_register(struct operand_parser *p)
{
	struct reg_part part;

	if (!take_register(p, &part))
		return SDT_UNKNOWN;
	p->arg->base = (uint8_t)part.reg;
	p->arg->base_shift = (uint8_t)part.shift;
	return SDT_REGISTER;
}

/* For an operand that no probe can read, whose details do not matter. */
static enum sdt_operand skip_rest(struct operand_parser *p, enum sdt_operand operand)
{
	p->at += strlen(p->at);
	return operand;
}

/* What follows the "(" of DISPLACEMENT(BASE,INDEX,SCALE). */
static bool take_x86_registers(struct operand_parser *p)
{
	struct sdt_arg *arg = p->arg;
	uint64_t scale = 1;

	if (take(p, "%rip"))
		return arg->symbol && take(p, ")");
	if (take(p, "%") && !take_whole_register(p, &arg->base))
		return false;
	if (take(p, ",")) {
		if (!take(p, "%") || !take_whole_register(p, &arg->index) ||
		    (take(p, ",") && !take_number(p, &scale)))
			return false;
		arg->index_size = 8;
		arg->scale = (uint8_t)scale;
	}
	return (scale == 1 || scale == 2 || scale == 4 || scale == 8) && take(p, ")");
}

/* From its number on. x86-64 numbers its upper 16 apart, and those stay without a `base`. */
static enum sdt_operand parse_vector(struct operand_parser *p, const struct arch *arch)
{
	char *end;
	unsigned long number = strtoul(p->at, &end, 10);

	if (end != p->at && !*end && number < (arch == &arch_arm64 ? 32 : 16))
		p->arg->base = (uint8_t)(arch->first_vector_reg + number);
	return skip_rest(p, SDT_VECTOR_REGISTER);
}

static enum sdt_operand parse_x86_operand(struct operand_parser *p)
{
	static const char *const vectors[] = { "%ymm", "%zmm", "%mm", "%st", "%k" };

	if (take(p, "%xmm"))
		return parse_vector(p, &arch_x86_64);
	for (size_t i = 0; i < COUNT(vectors); i++)
		if (take(p, vectors[i]))
			return skip_rest(p, SDT_VECTOR_REGISTER);
	if (take(p, "%fs:") || take(p, "%gs:") || strcasestr(p->at, "tpoff"))
		return skip_rest(p, SDT_THREAD_LOCAL);
	if (take(p, "%"))
		return parse_register(p);
	if (take(p, "$")) {
		if (!take_sum(p))
			return SDT_UNKNOWN;
		return p->arg->symbol ? SDT_SYMBOL_ADDRESS : SDT_CONSTANT;
	}
	if (*p->at != '(' && !take_sum(p))
		return SDT_UNKNOWN;
	return !take(p, "(") || take_x86_registers(p) ? SDT_MEMORY : SDT_UNKNOWN;
}

/* What follows the index in "[x0, x1, lsl 3]" or "[x0, w1, sxtw 2]". */
static bool take_arm64_extension(struct operand_parser *p, const struct reg_part *index)
{
	struct sdt_arg *arg = p->arg;
	uint64_t shift = 0;

	arg->index = (uint8_t)index->reg;
	arg->index_size = (uint8_t)index->size;
	if (!take(p, ","))
		return index->size == 8;
	arg->index_is_unsigned = index->size == 4 && take(p, "uxtw");
	if (index->size == 8 ? !take(p, "lsl") && !take(p, "sxtx")
			     : !arg->index_is_unsigned && !take(p, "sxtw"))
		return false;
	take(p, "#");
	if (*p->at != ']' && (!take_number(p, &shift) || shift > 4))
		return false;
	arg->scale = (uint8_t)(1 << shift);
	return true;
}

static bool take_arm64_displacement(struct operand_parser *p)
{
	struct reg_part index;

	if (take_register(p, &index))
		return take_arm64_extension(p, &index);
	take(p, "#");
	if (!take(p, ":lo12:"))
		return take_sum(p) && !p->arg->symbol;
	/* The base holds the rest of the symbol's address. */
	p->arg->base = ARCH_NO_REG;
	return take_sum(p) && p->arg->symbol;
}

static enum sdt_operand parse_arm64_operand(struct operand_parser *p)
{
	if (strstr(p->at, "tprel"))
		return skip_rest(p, SDT_THREAD_LOCAL);
	if (take(p, "[")) {
		bool ok = take_whole_register(p, &p->arg->base) &&
			  (!take(p, ",") || take_arm64_displacement(p)) && take(p, "]");

		return ok ? SDT_MEMORY : SDT_UNKNOWN;
	}
	if (take(p, "xzr") || take(p, "wzr"))
		return SDT_CONSTANT;
	if (*p->at && strchr("vqdshb", *p->at) && isdigit((unsigned char)p->at[1])) {
		p->at++;
		return parse_vector(p, &arch_arm64);
	}
	if (isalpha((unsigned char)*p->at))
		return parse_register(p);
	take(p, "#");
	return take_sum(p) && !p->arg->symbol ? SDT_CONSTANT : SDT_UNKNOWN;
}

/* "-4@" or "8f@". The oldest notes state no size. */
static bool take_size(struct operand_parser *p)
{
	const char *start = p->at;
	bool is_signed = take(p, "-");
	uint64_t size = 0;
	bool has_number = take_number(p, &size), is_float = take(p, "f");

	if (!has_number || !take(p, "@")) {
		p->at = start;
		return true;
	}
	if (!size || size > 16 || (size & (size - 1)))
		return false;
	p->arg->size = (uint8_t)size;
	p->arg->is_signed = is_signed;
	p->arg->is_float = is_float;
	return true;
}

struct sdt_arg sdt_parse_arg(const struct arch *arch, const char *text, struct arena *a)
{
	struct sdt_arg arg = {
		.text = text, .size = 8, .base = ARCH_NO_REG, .index = ARCH_NO_REG, .scale = 1
	};
	struct operand_parser p = { .at = text, .arch = arch, .arena = a, .arg = &arg };

	if (!take_size(&p))
		return arg;

	struct sdt_arg unknown = arg;
	arg.operand =
		arch->elf_machine == EM_AARCH64 ? parse_arm64_operand(&p) : parse_x86_operand(&p);
	return arg.operand == SDT_UNKNOWN || *p.at ? unknown : arg;
}

/* Spaces part the arguments, except inside brackets: "-8@[sp, 8]". */
static size_t arg_length(const char *text)
{
	bool is_inside = false;
	size_t n = 0;

	for (; text[n] && (is_inside || text[n] != ' '); n++)
		if (strchr("[]()", text[n]))
			is_inside = text[n] == '[' || text[n] == '(';
	return n;
}

static bool parse_args(const struct arch *arch, const char *text, struct arena *a,
		       struct sdt_marker *marker)
{
	struct {
		struct sdt_arg *at;
		size_t n, cap;
	} args = { 0 };

	for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
		size_t length = arg_length(text);

		if (args.n == MAX_ARGS)
			return false;
		*ARENA_PUSH(a, &args) = sdt_parse_arg(arch, arena_strndup(a, text, length), a);
		text += length;
	}
	marker->args = args.at;
	marker->n_args = args.n;
	return true;
}

/* The linker keeps the note of a function that it discards, with an address that means nothing. */
static bool is_discarded(const struct elf *elf, uint64_t vaddr)
{
	const struct elf_segment *segment = elf_segment_at(elf, vaddr);

	return elf->type != ET_REL && (!vaddr || !segment || !(segment->flags & PF_X));
}

static bool add_marker(const struct elf *elf, const struct elf_section *base, struct bytes note,
		       struct arena *a, struct sdt_list *out)
{
	struct cursor c = cursor_at(note, 0);
	uint64_t site = cursor_u64(&c), noted_base = cursor_u64(&c), semaphore = cursor_u64(&c);
	uint64_t moved = base && noted_base ? base->vaddr - noted_base : 0;
	struct sdt_marker marker = { .vaddr = site + moved,
				     .semaphore_vaddr = semaphore ? semaphore + moved : 0 };

	marker.provider = arena_strdup(a, cursor_string(&c));
	marker.name = arena_strdup(a, cursor_string(&c));
	if (c.bad || !parse_args(elf->arch, cursor_string(&c), a, &marker))
		return false;
	if (!is_discarded(elf, site ? marker.vaddr : 0))
		*ARENA_PUSH(a, out) = marker;
	return true;
}

bool sdt_read(struct elf *elf, struct arena *a, struct sdt_list *out, struct err *e)
{
	const struct elf_section *base = elf_section(elf, ".stapsdt.base");
	struct bytes notes;
	struct elf_note note;

	if (!elf_section_data(elf, elf_section(elf, ".note.stapsdt"), &notes, e))
		return false;

	struct cursor c = cursor_at(notes, 0);
	c.bad = notes.n > MAX_NOTES_SIZE;
	while (elf_next_note(&c, &note))
		if (note.type == NOTE_TYPE && str_equal(note.owner, "stapsdt"))
			c.bad = !add_marker(elf, base, note.data, a, out);
	if (!c.bad)
		return true;
	err_set(e, ERR_BAD_FILE, "the SDT markers of %s are damaged, or take over 16 MB",
		elf->path);
	return err_remedy(e, "copy or build the file again");
}
