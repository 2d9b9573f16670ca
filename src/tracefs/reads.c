/* reads.c - match a hit's page faults with the arguments that caused them.
 *
 * When the last read of an argument fails, the kernel stores zeros. When a read on the way fails,
 * it stores nothing, and the record has the bytes of some earlier hit. For `head->in->val`, the
 * line has an argument for each pointer too:
 *
 *     w0=@head    w1=+8(@head)    w2=+0(+8(@head))
 *
 * So w0 tells where w1 read, and w1 where w2 did. A fault at one of those addresses marks that
 * word, and every argument that goes through it.
 *
 * Each argument reads `head` anew, though, and another thread may change it in between. Then w0 is
 * good while w2 faults somewhere else. So each failed read accounts for one fault, and if a fault
 * is left over, whatever such a race could have spoiled is marked. */
#include "tracefs/reads.h"

#include "base/cursor.h"
#include "base/sort.h"
#include "host/kernel_memory.h"

/* No page is smaller, and Linux maps nothing below it. */
#define PAGE 4096
#define WORD 8
/* More than the words of any record. Older faults can only be left over. */
#define MOST_FAULTS 1024

struct checked_read {
	struct kernel_argument argument;
	/* The argument that holds the pointer which it reads through, if one does, and where. */
	const struct checked_read *holder;
	uint16_t pointer_at;
	bool is_global;
	/* How many of its reads go through a pointer that another thread could change. */
	unsigned n_racy;

	/* At the latest hit. */
	uint64_t address;   /* 0 if unknown */
	bool is_cut_off;    /* a pointer on its way was not read, */
	uint64_t failed_at; /* at this address */
};

struct reads_checker {
	struct checked_read *at; /* each after its holder */
	size_t n, size;
	uint64_t user_end;
	uint8_t *marks;
	bool is_in_kernel;
};

/* One hit's check. */
struct check {
	struct reads_checker *reads;
	const uint8_t *raw;
	const struct fault *failed;
	size_t n_failed, n_explained;
	bool *is_explained;
	bool has_marks;
};

static bool is_register(const struct fetch *f)
{
	return f->root == FETCH_REGISTER && !f->depth;
}

/* Whether the word at `offset` from the register is a slot of the thread's own stack frame. A
 * program works out no address for those. */
static bool is_frame_slot(const struct program *p, const struct fetch *chain)
{
	for (size_t i = 0; chain->root == FETCH_REGISTER && chain->depth && i < p->n_ops; i++) {
		const struct op *op = &p->ops[i];

		if ((op->code != OP_READ && op->code != OP_PEEK) || op->a != PROGRAM_NONE)
			continue;

		const struct fetch *f = &p->fetches[op->fetch];
		if (f->root == FETCH_REGISTER && f->depth == 1 && f->reg == chain->reg &&
		    f->at_entry == chain->at_entry &&
		    (uint64_t)((int64_t)chain->offsets[0] - f->offsets[0]) < f->size)
			return true;
	}
	return false;
}

static unsigned count_racy(const struct program *p, const struct fetch *f)
{
	if (f->root != FETCH_REGISTER)
		return f->depth;

	unsigned n_private = 1 + is_frame_slot(p, f);
	return f->depth - MIN(f->depth, n_private);
}

bool reads_follows_pointer(const struct program *p, const struct fetch *f)
{
	if (!f->depth)
		return f->root == FETCH_ABSOLUTE;
	return f->depth > 1 || !is_frame_slot(p, f);
}

bool reads_follows_any_pointer(const struct program *p)
{
	for (size_t i = 0; i < p->n_fetches; i++)
		if (reads_follows_pointer(p, &p->fetches[i]))
			return true;
	return false;
}

bool reads_can_fail(const struct program *p)
{
	for (size_t i = 0; i < p->n_fetches; i++)
		if (p->fetches[i].root != FETCH_REGISTER)
			return true;
	return reads_follows_any_pointer(p);
}

/* Where in `holder` lies the pointer that `f` reads through last; negative if it is not there. */
static int64_t find_pointer(const struct fetch *f, const struct fetch *holder)
{
	if (holder->root != f->root || holder->depth + 1 != f->depth ||
	    (f->root == FETCH_REGISTER && holder->reg != f->reg))
		return -1;
	if (is_register(holder))
		return 0;

	uint64_t at = f->address - holder->address;
	if (holder->depth) {
		size_t last = holder->depth - 1u;

		if (at || memcmp(f->offsets, holder->offsets, last * sizeof(*f->offsets)) != 0)
			return -1;
		at = (uint64_t)((int64_t)f->offsets[last] - holder->offsets[last]);
	}
	return at < holder->size ? (int64_t)at : -1;
}

static int shallowest_first(const void *a, const void *b)
{
	const struct kernel_argument *x = a, *y = b;

	return x->fetch.depth != y->fetch.depth ? COMPARE(x->fetch.depth, y->fetch.depth)
						: COMPARE(x->offset, y->offset);
}

/* The stack lies at the top of the addresses that a process gets without asking for more. */
static uint64_t find_user_end(void)
{
	uint64_t stack = (uintptr_t)__builtin_frame_address(0);

	return (UINT64_C(1) << (64 - __builtin_clzll(stack))) - PAGE;
}

/* A holder's padding may overlap the next fetch, which is the one that the program looks at. */
static void find_holder(const struct program *p, struct checked_read *read,
			const struct checked_read *earlier, size_t n)
{
	int64_t nearest = INT64_MAX;

	if (!reads_follows_pointer(p, &read->argument.fetch))
		return;
	for (const struct checked_read *other = earlier; other < earlier + n; other++) {
		int64_t at = find_pointer(&read->argument.fetch, &other->argument.fetch);

		if (at < 0 || at >= nearest || other->argument.index == PROGRAM_NONE)
			continue;
		nearest = at;
		read->holder = other;
		read->pointer_at = (uint16_t)(other->argument.offset + at);
	}
}

struct reads_checker *reads_new(const struct program *p, struct kernel_argument_list arguments,
				uint16_t start, struct arena *a)
{
	struct reads_checker *r = ARENA_NEW(a, struct reads_checker);

	SORT_LIST(&arguments, shallowest_first);
	r->at = arena_array(a, arguments.n, sizeof(*r->at));
	for (; r->n < arguments.n; r->n++) {
		struct checked_read *read = &r->at[r->n];
		const struct fetch *fetch = &arguments.at[r->n].fetch;

		*read = (struct checked_read){
			.argument = arguments.at[r->n],
			.is_global = fetch->root == FETCH_GLOBAL && !fetch->depth,
			.n_racy = count_racy(p, fetch),
		};
		read->argument.offset += start;
		find_holder(p, read, r->at, r->n);
		r->size = MAX(r->size, read->argument.offset + fetch->size);
	}
	r->marks = arena_alloc(a, r->size);
	r->user_end = find_user_end();
	return r;
}

static void mark(struct check *c, const struct checked_read *read, size_t from, size_t to,
		 enum value_status status)
{
	uint8_t *marks = c->reads->marks + read->argument.offset;

	if (!c->has_marks)
		memset(c->reads->marks, VALUE_OK, c->reads->size);
	c->has_marks = true;
	for (size_t i = from; i < to; i++)
		marks[i] = marks[i] ? marks[i] : (uint8_t)status;
}

static void mark_whole(struct check *c, const struct checked_read *read, enum value_status status)
{
	mark(c, read, 0, read->argument.fetch.size, status);
}

/* How many of these bytes come before the zeros at their end. */
static size_t count_proven(const struct check *c, const struct checked_read *read, size_t from,
			   size_t to)
{
	const uint8_t *bytes = c->raw + read->argument.offset;

	while (to > from && !bytes[to - 1])
		to--;
	return to - from;
}

static size_t left_in_page(uint64_t address)
{
	return PAGE - address % PAGE;
}

static uint64_t address_of(const struct check *c, const struct checked_read *read, uint64_t bias)
{
	const struct fetch *f = &read->argument.fetch;

	if (read->holder)
		return load_le(c->raw + read->pointer_at, WORD) +
		       (uint64_t)(int64_t)f->offsets[f->depth - 1];
	return f->depth ? 0 : read->is_global ? f->address + bias : f->address;
}

static bool has_address(const struct checked_read *read)
{
	const struct fetch *f = &read->argument.fetch;

	return read->holder || (f->root != FETCH_REGISTER && !f->depth);
}

/* The read of a word faults at its start, or where it runs into the next page. */
static void explain_one_fault(struct check *c, uint64_t word)
{
	for (size_t i = 0; i < c->n_failed; i++) {
		uint64_t fault = c->failed[i].address;

		if (!c->is_explained[i] &&
		    (fault == word || (fault - word < WORD && fault % PAGE == 0))) {
			c->is_explained[i] = true;
			c->n_explained++;
			return;
		}
	}
}

static bool cut_off_by_holder(struct check *c, struct checked_read *read)
{
	const struct checked_read *holder = read->holder;
	const uint8_t *marks = c->reads->marks + read->pointer_at;

	if (!holder || !c->has_marks || !(marks[0] || marks[WORD - 1]))
		return false;
	read->failed_at = holder->is_cut_off
				  ? holder->failed_at
				  : holder->address + read->pointer_at - holder->argument.offset;
	explain_one_fault(c, read->failed_at);
	mark_whole(c, read, marks[0] ? marks[0] : marks[WORD - 1]);
	return true;
}

/* Marks the word at `from`, for a fault in it. False if its content shows that it was read. */
static bool mark_failed_word(struct check *c, const struct checked_read *read, size_t from,
			     uint64_t fault)
{
	size_t proven = count_proven(c, read, from, from + WORD);
	size_t before_page_end = left_in_page(read->address + from);

	if (proven > (before_page_end < WORD ? before_page_end : 0))
		return false;
	/* Of a word that runs into a bad page, x86-64 copies all that it can, and arm64 one byte.
	 */
	if (fault - (read->address + from) >= before_page_end)
		proven = MAX(proven, arch_host() == &arch_arm64 ? 1 : before_page_end);
	mark(c, read, from + proven, from + WORD, VALUE_UNREADABLE);
	return true;
}

static void mark_faults(struct check *c, const struct checked_read *read)
{
	uint64_t failed_words = 0; /* a bit each: the kernel allows an array of 64 */

	for (size_t i = 0; i < c->n_failed; i++) {
		uint64_t at = c->failed[i].address - read->address, word = at / WORD;

		if (at >= read->argument.fetch.size || failed_words >> word & 1 ||
		    !mark_failed_word(c, read, word * WORD, c->failed[i].address))
			continue;
		failed_words |= UINT64_C(1) << word;
		explain_one_fault(c, read->address + word * WORD);
	}
}

/* The kernel refuses these without touching them, so there is no fault. */
static void mark_outside_user_space(struct check *c, const struct checked_read *read)
{
	uint64_t end = c->reads->user_end;
	size_t size = read->argument.fetch.size;
	size_t inside = read->address < end ? MIN((end - read->address) / WORD * WORD, size) : 0;

	if (inside < size && !count_proven(c, read, inside, size))
		mark(c, read, inside, size, VALUE_UNREADABLE);
}

/* Whether a fetch that no race can have led astray shows that this page could be read. */
static bool is_page_proven(const struct check *c, uint64_t address, uint64_t bias)
{
	for (size_t i = 0; i < c->reads->n; i++) {
		const struct checked_read *other = &c->reads->at[i];

		if (other->n_racy || !has_address(other) || other->argument.is_repeat)
			continue;

		uint64_t start = address_of(c, other, bias), page = address - address % PAGE;
		uint64_t from = MAX(start, page) - start;
		uint64_t to = MIN(page + PAGE - start, other->argument.fetch.size);
		if (start < page + PAGE && from < to && count_proven(c, other, from, to))
			return true;
	}
	return false;
}

/* With no word of the faults, a zero counts only if something else came from its page. */
static void mark_unproven_zeros(struct check *c, const struct checked_read *read, uint64_t bias)
{
	size_t size = read->argument.fetch.size;

	for (size_t from = 0, to; from < size; from = to) {
		to = MIN(size, from + left_in_page(read->address + from));
		if (count_proven(c, read, from, to) ||
		    (!read->n_racy && is_page_proven(c, read->address + from, bias)))
			continue;

		/* arm64 gives up on the word before, too, if that reaches into this page. */
		size_t torn = arch_host() == &arch_arm64 ? from % WORD : 0;
		if (torn)
			torn -= MAX(count_proven(c, read, from - torn, from), 1);
		mark(c, read, from - torn, to, VALUE_ZERO_OR_UNREADABLE);
	}
}

/* A race for the last pointer of a chain leaves zeros, and one for an earlier pointer anything. */
static void mark_possible_races(struct check *c, const struct checked_read *read)
{
	if (read->argument.is_repeat)
		return;
	if (read->n_racy > 1)
		mark_whole(c, read, VALUE_UNREADABLE);
	for (size_t from = 0; read->n_racy == 1 && from < read->argument.fetch.size; from += WORD)
		if (!count_proven(c, read, from, from + WORD))
			mark(c, read, from, from + WORD, VALUE_UNREADABLE);
}

static void check_read(struct check *c, struct checked_read *read, const struct record *hit,
		       uint64_t bias)
{
	read->is_cut_off = cut_off_by_holder(c, read);
	if (read->is_cut_off || !has_address(read))
		return;
	if (read->argument.is_repeat) {
		explain_one_fault(c, read->address);
		return;
	}
	mark_faults(c, read);
	mark_outside_user_space(c, read);
	if (read->address < PAGE)
		mark_whole(c, read, VALUE_NULL);
	if (hit->faults.are_complete || read->is_global)
		return;
	if (hit->faults.are_observed && read->n_racy > 1)
		mark_whole(c, read, VALUE_UNKNOWN);
	mark_unproven_zeros(c, read, bias);
}

/* Kprobes. A read that fails raises no event there, and leaves zeros or the bytes of an earlier
 * record. So a word counts only if its page is known to have been readable: the kernel's permanent
 * memory, the thread's own stack, or a page that one of the line's proofs was read from:
 *
 *     p0=+8(%di):symstr    end=$comm:string    w0=%di    w1=+8(%di)
 *
 * A symstr is a word as text. Unlike a string it has a bound, so a record has room for several. If
 * the word cannot be read, it takes no room, and the next string starts at the same place. */

#define KERNEL_STACK_BYTES 16384 /* and aligned to that */

struct page_set {
	uint64_t at[32];
	size_t n;
};

struct known_pages {
	uint64_t sp;
	struct page_set read, failed;
};

void reads_move_to_kernel(struct reads_checker *r)
{
	r->is_in_kernel = true;
}

static bool has_page(const struct page_set *set, uint64_t address)
{
	for (size_t i = 0; i < set->n; i++)
		if (set->at[i] == address / PAGE)
			return true;
	return false;
}

static void add_page(struct page_set *set, uint64_t address)
{
	if (set->n < COUNT(set->at) && !has_page(set, address))
		set->at[set->n++] = address / PAGE;
}

/* A string's field is its place and then its length, in 16 bits each. */
static bool has_succeeded(const struct checked_read *proof, struct bytes raw)
{
	const uint8_t *field = raw.at + proof->argument.offset;

	return load_le(field + sizeof(uint32_t), 2) > load_le(field, 2);
}

static struct known_pages find_known_pages(const struct check *c, struct bytes raw)
{
	struct known_pages known = { 0 };

	for (const struct checked_read *read = c->reads->at; read < c->reads->at + c->reads->n;
	     read++) {
		if (is_register(&read->argument.fetch) &&
		    read->argument.fetch.reg == arch_host()->sp)
			known.sp = load_le(raw.at + read->argument.offset, WORD);
		if (!read->argument.is_proof || !has_address(read))
			continue;

		bool is_read = has_succeeded(read, raw);
		add_page(is_read ? &known.read : &known.failed, read->address);
		add_page(is_read ? &known.read : &known.failed, read->address + WORD - 1);
		for (const struct checked_read *step = read; is_read && step->holder;
		     step = step->holder)
			add_page(&known.read, step->holder->address + step->pointer_at -
						      step->holder->argument.offset);
	}
	return known;
}

static bool is_known_page(const struct known_pages *known, uint64_t address)
{
	return has_page(&known->read, address) ||
	       (address / PAGE >= known->sp / PAGE &&
		address / KERNEL_STACK_BYTES == known->sp / KERNEL_STACK_BYTES) ||
	       kernel_memory_is_permanent(address);
}

static enum value_status status_of_page(const struct known_pages *known, uint64_t address)
{
	return has_page(&known->failed, address) ? VALUE_UNREADABLE : VALUE_UNKNOWN;
}

static void check_kernel_read(struct check *c, struct checked_read *read,
			      const struct known_pages *known)
{
	uint64_t start = read->address;
	size_t size = read->argument.fetch.size, in_first_page = left_in_page(start);
	bool is_error_pointer = start > UINT64_MAX - PAGE;

	read->is_cut_off = cut_off_by_holder(c, read);
	if (read->is_cut_off || !has_address(read))
		return;
	if (start < PAGE)
		mark_whole(c, read, VALUE_NULL);
	else if (!is_known_page(known, start))
		mark_whole(c, read,
			   is_error_pointer ? VALUE_UNREADABLE : status_of_page(known, start));
	else if (in_first_page < size && !is_known_page(known, start + in_first_page))
		mark(c, read, in_first_page / WORD * WORD, size,
		     status_of_page(known, start + in_first_page));
}

static const uint8_t *check_in_kernel(struct reads_checker *r, struct bytes raw)
{
	struct check c = { .reads = r, .raw = raw.at };

	for (struct checked_read *read = r->at; read < r->at + r->n; read++)
		read->address = address_of(&c, read, 0);

	struct known_pages known = find_known_pages(&c, raw);
	for (struct checked_read *read = r->at; read < r->at + r->n; read++)
		if (!read->argument.is_proof)
			check_kernel_read(&c, read, &known);
	return c.has_marks ? r->marks : NULL;
}

const uint8_t *reads_check(struct reads_checker *r, const struct record *hit, uint64_t bias,
			   const struct spared_fetch *spared)
{
	bool is_explained[MOST_FAULTS];
	struct check c = { .reads = r,
			   .raw = hit->raw.at,
			   .n_failed = MIN(hit->faults.n_failed, MOST_FAULTS),
			   .is_explained = is_explained };

	if (r->is_in_kernel)
		return check_in_kernel(r, hit->raw);
	if (c.n_failed) {
		c.failed = hit->faults.failed + hit->faults.n_failed - c.n_failed;
		memset(is_explained, false, c.n_failed);
	}
	for (struct checked_read *read = r->at; read < r->at + r->n; read++) {
		uint32_t index = read->argument.index;

		read->address = address_of(&c, read, bias);
		if (index != PROGRAM_NONE && spared[index].reason &&
		    hit->time >= spared[index].from && hit->time <= spared[index].until)
			mark_whole(&c, read, spared[index].reason);
		else
			check_read(&c, read, hit, bias);
	}
	for (size_t i = 0; c.n_explained < c.n_failed && i < r->n; i++)
		mark_possible_races(&c, &r->at[i]);
	return c.has_marks ? r->marks : NULL;
}

size_t reads_count_failed(const struct reads_checker *r)
{
	size_t n = 0;

	for (const struct checked_read *read = r->at; read < r->at + r->n; read++)
		for (size_t at = 0; !read->argument.is_proof &&
				    at < (read->is_cut_off ? WORD : read->argument.fetch.size);
		     at += WORD)
			n += r->marks[read->argument.offset + at] != VALUE_OK;
	return n;
}

uint32_t reads_fetch_at(const struct reads_checker *r, uint64_t address)
{
	for (const struct checked_read *read = r->at; read < r->at + r->n; read++)
		if (read->holder && !read->is_cut_off &&
		    address - read->address < read->argument.fetch.size)
			return read->argument.index;
	return PROGRAM_NONE;
}

uint64_t reads_address_of(const struct reads_checker *r, uint32_t fetch)
{
	for (const struct checked_read *read = r->at; read < r->at + r->n; read++)
		if (read->argument.index == fetch)
			return read->address;
	return 0;
}
