#include "arch/access.h"

#include "arch/x86_64.h"
#include "base/cursor.h"

/* x86-64. */

enum {
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8
};
enum {
	FLAG_CARRY = 0,
	FLAG_PARITY = 2,
	FLAG_ZERO = 6,
	FLAG_SIGN = 7,
	FLAG_OVERFLOW = 11
};

#define TWO_BYTES(second) (0x0f00 | (second))

struct x86_access {
	struct cursor code;
	const struct access_state *state;
	uint8_t rex;
	unsigned reg;          /* of the ModRM byte, as encoded */
	uint32_t address_regs; /* bit N is the register that is encoded as N */
};

static uint64_t encoded_register(const struct x86_access *x, unsigned number)
{
	static const uint8_t first_eight[] = { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI };

	return x->state->regs[number < COUNT(first_eight) ? first_eight[number] : number];
}

static uint64_t address_register(struct x86_access *x, unsigned low_bits, unsigned rex_bit)
{
	unsigned number = low_bits | (x->rex & rex_bit ? 8 : 0);

	x->address_regs |= 1u << number;
	return encoded_register(x, number);
}

static uint64_t take_signed(struct cursor *c, unsigned size)
{
	const uint8_t *at = cursor_take(c, size);

	return at ? (uint64_t)bits_signed(load_le(at, size), size * 8) : 0;
}

/* False if the operand is a register. */
static bool take_address(struct x86_access *x, uint64_t *address)
{
	unsigned modrm = cursor_u8(&x->code), mode = modrm >> 6, base = modrm & 7;
	bool has_sib = base == 4;

	x->reg = (modrm >> 3 & 7) | (x->rex & REX_R ? 8 : 0);
	*address = 0;
	if (has_sib) {
		unsigned sib = cursor_u8(&x->code), index = sib >> 3 & 7;

		base = sib & 7;
		if (index != 4 || x->rex & REX_X)
			*address = address_register(x, index, REX_X) << (sib >> 6);
	}
	if (mode == 0 && base == 5)
		*address += (has_sib ? 0 : x->state->regs[RIP]) + take_signed(&x->code, 4);
	else
		*address += address_register(x, base, REX_B);
	if (mode == 1 || mode == 2)
		*address += take_signed(&x->code, mode == 1 ? 1 : 4);
	return mode != 3;
}

/* Without a REX prefix, the byte registers 4 to 7 are ah, ch, dh and bh. */
static uint64_t operand_register(const struct x86_access *x, unsigned size)
{
	return size == 1 && !x->rex && x->reg >= 4 ? encoded_register(x, x->reg - 4) >> 8
						   : encoded_register(x, x->reg);
}

static bool condition_holds(unsigned condition, uint64_t flags)
{
	bool carry = flags >> FLAG_CARRY & 1, zero = flags >> FLAG_ZERO & 1;
	bool sign = flags >> FLAG_SIGN & 1, overflow = flags >> FLAG_OVERFLOW & 1;
	const bool even[] = { overflow,
			      carry,
			      zero,
			      carry || zero,
			      sign,
			      flags >> FLAG_PARITY & 1,
			      sign != overflow,
			      zero || sign != overflow };

	return even[condition >> 1] != (condition & 1);
}

static unsigned take_opcode(struct x86_access *x, unsigned *size)
{
	unsigned opcode = cursor_u8(&x->code);

	for (*size = 4; opcode == 0x66 || opcode == 0xf0; opcode = cursor_u8(&x->code))
		*size = opcode == 0x66 ? 2 : *size;
	if ((opcode & 0xf0) == 0x40) {
		x->rex = (uint8_t)opcode;
		opcode = cursor_u8(&x->code);
	}
	*size = x->rex & REX_W ? 8 : *size;
	return opcode == 0x0f ? TWO_BYTES(cursor_u8(&x->code)) : opcode;
}

static bool decode_x86(struct x86_access x, struct access *out)
{
	unsigned size, opcode = take_opcode(&x, &size);
	uint64_t value;

	if (!take_address(&x, &out->address))
		return false;
	switch (opcode) {
	case 0x88: /* mov from a register */
	case 0x89:
	case TWO_BYTES(0xc3): /* movnti */
		size = opcode == 0x88 ? 1 : size;
		value = operand_register(&x, size);
		break;
	case 0xc6: /* mov of a constant */
	case 0xc7:
		size = opcode == 0xc6 ? 1 : size;
		value = take_signed(&x.code, MIN(size, 4));
		break;
	case TWO_BYTES(0xb0): /* cmpxchg, which on failure writes back what it has loaded */
	case TWO_BYTES(0xb1):
		size = opcode == TWO_BYTES(0xb0) ? 1 : size;
		value = x.state->flags >> FLAG_ZERO & 1 ? operand_register(&x, size)
							: x.state->regs[RAX];
		break;
	case 0x63: /* loads: movslq, mov, movzx and movsx */
	case 0x8b:
	case TWO_BYTES(0xb6):
	case TWO_BYTES(0xb7):
	case TWO_BYTES(0xbe):
	case TWO_BYTES(0xbf):
		if (x.address_regs >> x.reg & 1)
			return false;
		size = opcode == 0x8b ? size : opcode == 0x63 ? MIN(size, 4) : 1 + (opcode & 1);
		value = encoded_register(&x, x.reg);
		break;
	default:
		if ((opcode & ~0xfu) != TWO_BYTES(0x90)) /* setcc */
			return false;
		size = 1;
		value = condition_holds(opcode & 0xf, x.state->flags);
	}
	out->size = (uint8_t)size;
	memcpy(out->bytes, &value, sizeof(value));
	return !x.code.bad && x.code.pos == x.code.len;
}

bool access_repeats(struct bytes code)
{
	bool has_prefix = false;
	size_t i = 0;

	for (; i < code.n && (code.at[i] == 0xf2 || code.at[i] == 0xf3 || code.at[i] == 0x66 ||
			      (code.at[i] & 0xf0) == 0x40);
	     i++)
		has_prefix |= code.at[i] == 0xf2 || code.at[i] == 0xf3;
	return has_prefix && i < code.n && (code.at[i] & 0xf0) == 0xa0;
}

/* arm64. A load has not happened yet, so only stores can be known. */

#define ARM64_ZERO 31 /* as a base, it is the stack pointer */

static void append_register(struct access *out, const struct access_state *state, unsigned reg,
			    unsigned size)
{
	uint64_t value = reg == ARM64_ZERO ? 0 : state->regs[reg];

	memcpy(out->bytes + out->size, &value, size);
	out->size += size;
}

static uint64_t register_offset(uint32_t word, const struct access_state *state, unsigned scale)
{
	unsigned reg = word >> 16 & 31, extension = word >> 13 & 7;
	uint64_t index = reg == ARM64_ZERO ? 0 : state->regs[reg];

	if (!(extension & 1))
		index = extension & 4 ? (uint64_t)bits_signed(index, 32) : bits_low(index, 32);
	return index << (word >> 12 & 1 ? scale : 0);
}

static bool decode_arm64(uint32_t word, const struct access_state *state, struct access *out)
{
	unsigned scale = word >> 30;
	bool is_pair = (word & 0x7e400000) == 0x28000000;

	*out = (struct access){ .address = state->regs[word >> 5 & 31] };
	if (is_pair) { /* stp; the post-indexed form adds its offset afterwards */
		scale = word >> 31 ? 3 : 2;
		if ((word >> 23 & 3) != 1)
			out->address += (uint64_t)bits_signed(word >> 15, 7) << scale;
	} else if ((word & 0x3fc00000) == 0x39000000) { /* str with a scaled offset */
		out->address += bits_low(word >> 10, 12) << scale;
	} else if ((word & 0x3fe00000) == 0x38000000) { /* stur, and the indexed forms */
		if ((word >> 10 & 3) != 1)
			out->address += (uint64_t)bits_signed(word >> 12, 9);
	} else if ((word & 0x3fe00c00) == 0x38200800) {
		out->address += register_offset(word, state, scale);
	} else if ((word & 0x3ffffc00) != 0x089ffc00) { /* stlr */
		return false;
	}
	out->address = bits_low(out->address, 56);
	append_register(out, state, word & 31, 1u << scale);
	if (is_pair)
		append_register(out, state, word >> 10 & 31, 1u << scale);
	return true;
}

bool access_decode(const struct arch *arch, struct bytes code, const struct access_state *state,
		   struct access *out)
{
	if (arch == &arch_arm64)
		return code.n == 4 && decode_arm64((uint32_t)load_le(code.at, 4), state, out);
	return decode_x86((struct x86_access){ .code = cursor_at(code, 0), .state = state }, out);
}
