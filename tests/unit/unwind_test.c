/* The unwinder on a made-up arm64 process, which any host can run; live tests cover the host's own.
 */
#include "stack/unwind.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/arm64.h"
#include "base/file.h"
#include "base/out.h"
#include "check.h"
#include "host/kallsyms.h"

#define PID 7
#define BASE UINT64_C(0x550000000000)
#define TRAMPOLINE UINT64_C(0x7ffffffff000)
#define STACK UINT64_C(0x7ff000001000)
#define SIGNED(address) ((address) | UINT64_C(0x2a) << 48)

/* The file's functions, of 0x40 bytes each. */
enum {
	LEAF = 0x400,      /* keeps its return address in the link register */
	FRAMED = 0x440,    /* signs it, and after two instructions has a frame of 32 bytes */
	START = 0x480,     /* has no caller */
	BARE = 0x4c0,      /* has no frame information */
	SIGRETURN = 0x500, /* nor has this */
	FILE_SIZE = 0x600,
	EH_FRAME_HEADER = 0x100,
	EH_FRAME = 0x108,
};

static const char frame_information[] =
	"01 03 ff ff 08010000"
	/* The CIE: addresses are 4 bytes, the CFA is sp, and x30 holds the return address. */
	"10000000 00000000 01 7a5200 04 78 1e 01 03 0c1f00"
	"10000000 18000000 00040000 40000000 00 000000"
	"18000000 2c000000 40040000 40000000 00 41 2d 41 0e20 9d04 9e03 0000"
	"10000000 48000000 80040000 40000000 00 071e 00"
	"00000000";

struct process {
	char path[32];
	struct tasks *tasks;
	struct module_table modules;
	struct mapped_files *images;
	struct unwinder *unwinder;
	uint64_t regs[ARCH_MAX_REGS], stack[96];
	struct event_desc desc;
	struct record record;
	struct event hit;
};

static void write_program(struct test *t, char *path)
{
	const struct {
		Elf64_Ehdr file;
		Elf64_Phdr segments[2];
	} head = {
		{ "\177ELF\2\1\1", ET_DYN, EM_AARCH64, EV_CURRENT, .e_phoff = sizeof(Elf64_Ehdr),
		  .e_ehsize = sizeof(Elf64_Ehdr), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2 },
		{ { PT_LOAD, PF_R | PF_X, .p_filesz = FILE_SIZE, .p_memsz = FILE_SIZE },
		  { PT_GNU_EH_FRAME, PF_R, EH_FRAME_HEADER, EH_FRAME_HEADER, 0, 8, 8 } },
	};
	struct cursor frames = test_cursor(t, frame_information);
	struct cursor sigreturn = test_cursor(t, "681180d2 010000d4");
	uint8_t file[FILE_SIZE] = { 0 };
	int fd = mkstemp(path);

	memcpy(file, &head, sizeof(head));
	memcpy(file + EH_FRAME_HEADER, frames.base, frames.len);
	memcpy(file + SIGRETURN, sigreturn.base, sigreturn.len);
	CHECK(t, "the file", file_write_all(fd, file, sizeof(file)));
	close(fd);
}

static void map(struct process *p, uint64_t start, const char *path)
{
	struct record record = { .type = PERF_RECORD_MMAP2, .pid = PID, .tid = PID };

	record.mapping =
		(struct mapping){ .start = start, .length = 4096, .prot = PROT_EXEC, .path = path };
	tasks_update(p->tasks, &record);
}

static struct process *process_new(struct test *t)
{
	struct process *p = ARENA_NEW(&t->arena, struct process);

	snprintf(p->path, sizeof(p->path), "/tmp/vartap-unwind-XXXXXX");
	write_program(t, p->path);
	p->tasks = tasks_new(false);
	map(p, BASE, p->path);
	map(p, TRAMPOLINE, "[uprobes]");
	p->images = mapped_files_new(p->tasks, &p->modules, false);
	p->unwinder = unwind_new(p->images);
	p->record.regs_mask = bits_low(UINT64_MAX, ARCH_MAX_REGS);
	p->record.regs = (struct bytes){ (const uint8_t *)p->regs, sizeof(p->regs) };
	p->record.stack = (struct bytes){ (const uint8_t *)p->stack, sizeof(p->stack) };
	p->hit = (struct event){
		.kind = EVENT_HIT, .desc = &p->desc, .pid = PID, .tid = PID, .record = &p->record
	};
	return p;
}

static void process_free(struct process *p)
{
	unwind_free(p->unwinder);
	mapped_files_free(p->images);
	module_table_free(&p->modules);
	tasks_free(p->tasks);
	unlink(p->path);
}

static void place_thread(struct process *p, uint64_t pc, uint64_t link, uint64_t fp)
{
	p->regs[ARM64_PC] = BASE + pc;
	p->regs[ARM64_LR] = link;
	p->regs[ARM64_FP] = fp;
	p->regs[ARM64_SP] = STACK;
}

static const char *walk(struct test *t, struct process *p,
			void (*how)(struct unwinder *, const struct event *, struct unwind_trail *))
{
	static const char *const ends[] = { "whole", "full", "short", "trampoline", "lost" };
	struct unwind_frame frames[5];
	struct unwind_trail trail = { .at = frames, .room = COUNT(frames) };
	struct out text = { 0 };

	how(p->unwinder, &p->hit, &trail);
	for (size_t i = 0; i < trail.n; i++) {
		out_hex(&text, frames[i].address - BASE);
		out_str(&text, frames[i].is_signal ? "! " : " ");
	}
	out_str(&text, ends[trail.end]);
	return out_take(&text, &t->arena);
}

TEST(walks)
{
	enum {
		CONTEXT = 39 /* the word that holds the interrupted x0 */
	};
	static const struct {
		const char *name;
		uint64_t pc, link, fp, stack[96];
		size_t copied;
		const char *want;
	} rows[] = {
		{ "first instruction", FRAMED, BASE + START + 8, 0, { 0 }, 0, "440 488 whole" },
		{ "signed link register",
		  FRAMED + 4,
		  SIGNED(BASE + START + 8),
		  0,
		  { 0 },
		  0,
		  "444 488 whole" },
		{ "signed and saved",
		  LEAF,
		  BASE + FRAMED + 16,
		  0,
		  { 0, SIGNED(BASE + START + 8) },
		  16,
		  "400 450 488 whole" },
		{ "call as the last instruction",
		  LEAF,
		  BASE + FRAMED + 0x40,
		  0,
		  { 0, BASE + START + 8 },
		  16,
		  "400 480 488 whole" },
		{ "copy too short",
		  LEAF,
		  BASE + FRAMED + 16,
		  0,
		  { 0, BASE + START + 8 },
		  8,
		  "400 450 short" },
		{ "a leaf cannot have called", LEAF, BASE + LEAF + 8, 0, { 0 }, 8, "400 408 lost" },
		{ "unmapped caller", LEAF, 0x1234, 0, { 0 }, 8, "400 lost" },
		{ "trampoline", FRAMED + 16, 0, 0, { 0, TRAMPOLINE }, 16, "450 trampoline" },
		{ "frame pointer, then frame information",
		  BARE,
		  0,
		  STACK + 16,
		  { [2] = STACK + 64, BASE + FRAMED + 16, [9] = BASE + START + 8 },
		  80,
		  "4c0 450 488 whole" },
		{ "frame pointer in a loop",
		  BARE,
		  0,
		  STACK,
		  { STACK, BASE + BARE + 8 },
		  16,
		  "4c0 4c8 lost" },
		{ "signal",
		  LEAF,
		  BASE + SIGRETURN,
		  0,
		  { [CONTEXT + ARM64_LR] = BASE + START + 8, STACK + 640, BASE + FRAMED },
		  640,
		  "400 500! 440 488 whole" },
		{ "signal frames in a loop",
		  LEAF,
		  BASE + SIGRETURN,
		  0,
		  { [CONTEXT + ARM64_SP] = STACK, BASE + SIGRETURN },
		  640,
		  "400 500! 500! 500! 500! full" },
	};
	struct process *p = process_new(t);

	for (size_t i = 0; i < COUNT(rows); i++) {
		place_thread(p, rows[i].pc, rows[i].link, rows[i].fp);
		memcpy(p->stack, rows[i].stack, sizeof(p->stack));
		p->record.stack.n = rows[i].copied;
		CHECK_STR(t, rows[i].name, walk(t, p, unwind_hit), rows[i].want);
	}
	process_free(p);
}

TEST(an_observed_entry_leads_past_the_trampoline)
{
	struct process *p = process_new(t);

	place_thread(p, FRAMED, BASE + START + 8, 0);
	p->regs[ARM64_SP] = STACK + 32;
	unwind_observe(p->unwinder, &p->hit);
	place_thread(p, FRAMED + 16, 0, STACK);
	p->stack[1] = TRAMPOLINE;
	CHECK_STR(t, "same call", walk(t, p, unwind_hit), "450 488 whole");
	p->regs[19]++;
	CHECK_STR(t, "another call", walk(t, p, unwind_hit), "450 trampoline");
	process_free(p);
}

TEST(a_callchain_gains_the_direct_caller_once)
{
	uint64_t chain[] = { PERF_CONTEXT_USER, BASE + FRAMED, BASE + START + 8, 0x1234 };
	struct process *p = process_new(t);

	p->record.callchain = (struct bytes){ (const uint8_t *)chain, sizeof(chain) };
	place_thread(p, FRAMED, BASE + BARE + 8, STACK);
	CHECK_STR(t, "left out", walk(t, p, unwind_callchain), "440 4c8 488 whole");

	chain[1] = BASE + FRAMED + 16;
	place_thread(p, FRAMED + 16, 0, STACK);
	p->stack[1] = BASE + START + 8;
	CHECK_STR(t, "frame set up", walk(t, p, unwind_callchain), "450 488 whole");

	chain[1] = BASE + LEAF;
	place_thread(p, LEAF, BASE + START + 8, STACK);
	CHECK_STR(t, "recursion", walk(t, p, unwind_callchain), "400 488 488 whole");
	process_free(p);
}

static uint64_t plausible_word(struct test *t)
{
	uint64_t n = test_random(t);

	return n % 3 == 0 ? n : n % 3 == 1 ? STACK + n / 8 % 96 * 8 : BASE + LEAF + n / 8 % 0x140;
}

TEST(any_stack_gives_only_mapped_frames)
{
	struct process *p = process_new(t);
	struct unwind_frame frames[32];
	struct unwind_trail trail = { .at = frames, .room = COUNT(frames) };

	for (int round = 0; round < 3000; round++) {
		place_thread(p, LEAF + test_random(t) % 0x140, plausible_word(t),
			     plausible_word(t));
		for (size_t i = 0; i < COUNT(p->stack); i++)
			p->stack[i] = plausible_word(t);
		unwind_hit(p->unwinder, &p->hit, &trail);
		for (size_t i = 0; i < trail.n; i++)
			CHECK(t, "in the file", frames[i].address - BASE <= 4096);
	}
	process_free(p);
}

TEST(expressions)
{
	static const struct {
		const char *name, *hex;
		bool ok;
		int64_t want;
	} rows[] = {
		{ "a stub, before its push", "7708 8000 3f1a 3b2a 3324 22", true, 0x1008 },
		{ "a stub, after its push", "7708 8006 3f1a 3b2a 3324 22", true, 0x1010 },
		{ "a word of the stack", "7708 06", true, 22 },
		{ "a byte of it", "7700 9401", true, 11 },
		{ "signed constant", "09fe", true, -2 },
		{ "rotate", "31 32 33 17 1c 1e", true, -3 },
		{ "swap and pick", "35 32 16 1501 1c", true, 3 },
		{ "signed division", "09f9 32 1b", true, -3 },
		{ "branch", "35 31 280100 36", true, 5 },
		{ "beyond the copy", "7710 06", false },
		{ "unknown register", "7300", false },
		{ "division by zero", "31 30 1b", false },
		{ "endless loop", "2ffdff", false },
		{ "endless pushing", "30 2ffcff", false },
		{ "empty stack", "22", false },
		{ "not for frames", "30 30 9c", false },
	};
	const uint64_t words[] = { 11, 22 };
	struct snapshot s = { .arch = &arch_x86_64,
			      .stack_address = 0x1000,
			      .stack = { (const uint8_t *)words, sizeof(words) } };

	snapshot_set(&s, arch_x86_64.sp, 0x1000);
	snapshot_set(&s, arch_x86_64.pc, 0x4026);
	for (size_t i = 0; i < COUNT(rows); i++) {
		struct cursor c = test_cursor(t, rows[i].hex);
		uint64_t got;
		bool ok = snapshot_evaluate(&s, (struct bytes){ c.base, c.len }, NULL, &got);

		if (CHECK_EQ(t, rows[i].name, ok, rows[i].ok) && ok)
			CHECK_EQ(t, rows[i].name, got, rows[i].want);
	}
}

TEST(kernel_symbols)
{
	char shown[] = "ffffffffc0001000 t ext4_open\t[ext4]\n"
		       "ffffffff81000000 T _text\n"
		       "ffffffff81000100 t schedule\n"
		       "ffffffff81000200 D jiffies\n";
	char hidden[] = "0000000000000000 T _text\n0000000000000000 t schedule\n";
	struct kallsyms k = kallsyms_parse(shown, &t->arena);
	const struct kallsym *inside = kallsyms_covering(&k, 0xffffffff810001ff);
	const struct kallsym *loaded = kallsyms_covering(&k, 0xffffffffc0001008);

	CHECK_STR(t, "function", inside ? inside->name : "", "schedule");
	CHECK_STR(t, "module", loaded ? loaded->module : "", "[ext4]");
	CHECK(t, "data", !kallsyms_covering(&k, 0xffffffff81000200));
	CHECK(t, "far past the last", !kallsyms_covering(&k, 0xffffffffd0000000));
	CHECK_EQ(t, "hidden", kallsyms_parse(hidden, &t->arena).n, 0);
}
