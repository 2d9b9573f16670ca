#include "host/harmless_signal.h"

#include <signal.h>
#include <sys/mman.h>

#include "elf/symbols.h"
#include "host/tls.h"
#include "host/tracee.h"

/* When the user's queue of real-time signals is full, the kernel sends SIGIO, which is fatal. */
#define LEAST_QUEUE_ROOM 2048

int harmless_signal_for(uint32_t tid, bool is_go, bool is_passing)
{
	struct tracee_status s = tracee_status(tid);

	if (!s.state)
		return 0;
	/* The C library keeps this one for itself, lets nobody block it, and checks who sent it.
	 * It has a handler from the first new thread on. */
	if (tracee_set_has(s.caught, HARMLESS_SIGNAL_OF_LIBC) && s.queue_room >= LEAST_QUEUE_ROOM &&
	    (is_passing || !tracee_set_has(s.blocked, HARMLESS_SIGNAL_OF_LIBC)))
		return HARMLESS_SIGNAL_OF_LIBC;
	/* Go preempts goroutines with SIGURG, and expects stray ones. */
	if (is_go ? is_passing || !tracee_set_has(s.blocked, SIGURG)
		  : !tracee_set_has(s.blocked | s.caught, SIGURG))
		return SIGURG;
	return tracee_set_has(s.blocked | s.caught, SIGWINCH) ? 0 : SIGWINCH;
}

bool harmless_signal_is_candidate(int signal)
{
	return signal == HARMLESS_SIGNAL_OF_LIBC || signal == SIGURG || signal == SIGWINCH;
}

/* A static program has only the functions that it uses. The string table is quicker to search than
 * the symbols are to load. */
static bool sees_pending_signals(struct elf *elf)
{
	static const char *const functions[] = { "sigpending", "sigwait", "sigwaitinfo",
						 "sigtimedwait", "signalfd" };
	const struct elf_section *table = elf_section(elf, ".dynstr");
	struct bytes names;
	struct err ignored;

	if (!table || table->size <= 1)
		table = elf_section(elf, ".strtab");
	if (!elf_section_data(elf, table, &names, &ignored))
		return false;
	for (size_t i = 0; names.n && i < COUNT(functions); i++)
		if (memmem(names.at, names.n, functions[i], strlen(functions[i]) + 1))
			return true;
	return false;
}

/* sigprocmask() calls the first, except in glibc before 2.32. */
static uint64_t find_mask_setter(struct elf *elf, const struct mapping *m, struct arena *a)
{
	struct symbols *symbols = symbols_open(elf, NULL);
	struct symbol_list named = { 0 };
	uint64_t bias, address = 0;

	symbols_named(symbols, "pthread_sigmask", a, &named);
	symbols_named(symbols, "sigprocmask", a, &named);
	if (named.n && elf_load_bias(elf, m->start, m->offset, &bias))
		address = bias + named.at[0]->vaddr;
	symbols_close(symbols);
	return address;
}

static struct elf *open_mapped(uint32_t pid, const struct mapping *m, struct arena *a)
{
	const char *path = m->prot & PROT_EXEC && m->inode ? proc_mapped_file(pid, m, a) : NULL;
	struct err ignored;

	return path ? elf_open(path, &ignored) : NULL;
}

uint64_t harmless_signal_mask_setter(uint32_t pid)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	struct err ignored;
	struct elf *elf;
	bool could_see = false;
	uint64_t address = 0;

	proc_mappings(pid, &a, &mappings, &ignored);

	const struct mapping *libc = tls_c_library(&mappings);
	for (size_t i = 0; libc && !could_see && i < mappings.n; i++) {
		if (!(elf = open_mapped(pid, &mappings.at[i], &a)))
			continue;
		could_see =
			!(&mappings.at[i] == libc && elf->is_library) && sees_pending_signals(elf);
		elf_close(elf);
	}
	if (could_see && (elf = open_mapped(pid, libc, &a))) {
		address = find_mask_setter(elf, libc, &a);
		elf_close(elf);
	}
	arena_free(&a);
	return address;
}
