#include "arch/arch.h"

static const struct arch *const all[] = { &arch_x86_64, &arch_arm64 };

const struct arch *arch_by_machine(unsigned elf_machine)
{
	for (size_t i = 0; i < COUNT(all); i++)
		if (all[i]->elf_machine == elf_machine)
			return all[i];
	return NULL;
}

const struct arch *arch_host(void)
{
#if defined(__x86_64__)
	return &arch_x86_64;
#elif defined(__aarch64__)
	return &arch_arm64;
#else
	return NULL;
#endif
}
