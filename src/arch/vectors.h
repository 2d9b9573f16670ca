/* vectors.h - which vector and floating-point registers an instruction uses and may change. */
#pragma once

#include "arch/arch.h"

/* Bit N of a set is register first_vector_reg + N. It is 0 for any other register. */
static inline uint32_t vectors_bit(const struct arch *arch, unsigned reg)
{
	return reg - arch->first_vector_reg < 32 ? UINT32_C(1) << (reg - arch->first_vector_reg)
						 : 0;
}

/* Of the low 16 bytes. `code` starts with a whole instruction; one that is not known changes all.
 */
uint32_t vectors_written(const struct arch *arch, struct bytes code);

/* Those whose value it surely uses. This errs towards none. */
uint32_t vectors_read(const struct arch *arch, struct bytes code);
