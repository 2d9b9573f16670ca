#include "fetch/walk.h"

#include "fetch/hashes.h"

/* The reader bounds the time, but only for memory that it has not seen yet. */
#define MAX_STEPS (1 << 23)
#define MAX_TREE_DEPTH 128 /* a red-black tree is at most twice as deep as a balanced one */
#define MAX_BTREE_HEIGHT 32
#define LEAST_ADDRESS 4096
#define CONTROL_EMPTY 0x80 /* set in the control byte of an empty or deleted slot */
#define CONTROL_BATCH 64
#define SWISS_UNUSED 0x80 /* the control bytes of slots that are empty, and were never deleted */
#define HASHBROWN_UNUSED 0xff
#define SWISS_TAG_BITS 7
#define LEAST_HASHED 256 /* elements: a smaller table is quick to go through */
#define TRIAL_KEYS 8
#define GO_LEAST_TOP_HASH 5 /* smaller ones mean that the slot is empty, or has been moved */

static bool goes_on(const struct traversal *w)
{
	return !w->status && !w->has_stopped;
}

static void fail(struct traversal *w, enum value_status status)
{
	if (goes_on(w))
		w->status = status;
}

/* After a failure it gives zeros. */
static void read_bytes(struct traversal *w, uint64_t address, uint8_t *to, size_t size)
{
	enum value_status why = VALUE_UNREADABLE;

	if (++w->steps > MAX_STEPS)
		fail(w, VALUE_TOO_LARGE);
	if (address < LEAST_ADDRESS)
		fail(w, VALUE_NULL);
	if (goes_on(w) && w->reader->read_memory(w->process, address, to, size, &why) < size)
		fail(w, why);
	if (!goes_on(w))
		memset(to, 0, size);
}

static uint64_t read_number(struct traversal *w, uint64_t address, size_t size)
{
	uint8_t bytes[8] = { 0 };

	read_bytes(w, address, bytes, size);
	return load_le(bytes, size);
}

static uint64_t follow(struct traversal *w, uint64_t node, enum walk_argument offset)
{
	return read_number(w, node + w->arguments[offset], 8);
}

static enum walk_answer visit(struct traversal *w, uint64_t node, uint64_t slot)
{
	const uint64_t *a = w->arguments;
	struct walk_item item = { .key = node + a[WALK_KEY] + slot * a[WALK_KEY_STRIDE],
				  .value = node + a[WALK_VALUE] + slot * a[WALK_VALUE_STRIDE] };

	if (w->n_visited == a[WALK_COUNT])
		fail(w, VALUE_CORRUPT);
	if (!goes_on(w))
		return WALK_STOP;
	w->n_visited++;

	enum walk_answer answer = w->visit(w->context, item);
	w->has_stopped = answer == WALK_STOP;
	return answer;
}

/* A loop is found by Brent's method: it comes back to the node that was last set aside. */
static void walk_list(struct traversal *w)
{
	uint64_t first = w->arguments[WALK_START], set_aside = 0;

	for (uint64_t node = first; node && node != w->arguments[WALK_EXTENT] && goes_on(w);) {
		uint64_t next = follow(w, node, WALK_LINK);

		if (node == set_aside)
			fail(w, VALUE_CORRUPT);
		if (!(w->n_visited & (w->n_visited + 1)))
			set_aside = node;
		visit(w, node, 0);
		node = next == first ? 0 : next;
	}
}

static void search_tree(struct traversal *w)
{
	uint64_t node = w->arguments[WALK_START];

	for (unsigned depth = 0; node && goes_on(w); depth++) {
		if (depth == MAX_TREE_DEPTH)
			fail(w, VALUE_CORRUPT);
		node = follow(w, node, visit(w, node, 0) == WALK_BEFORE ? WALK_LINK : WALK_RIGHT);
	}
}

static void walk_tree(struct traversal *w, uint64_t node, unsigned depth)
{
	if (depth == MAX_TREE_DEPTH)
		fail(w, VALUE_CORRUPT);
	if (!node || !goes_on(w))
		return;
	walk_tree(w, follow(w, node, WALK_LINK), depth + 1);
	visit(w, node, 0);
	walk_tree(w, follow(w, node, WALK_RIGHT), depth + 1);
}

static void walk_btree(struct traversal *w, uint64_t node, uint64_t height)
{
	uint64_t length = read_number(w, node + w->arguments[WALK_USED], 2), slot = 0;

	if (length > w->arguments[WALK_SLOTS] || height > MAX_BTREE_HEIGHT)
		fail(w, VALUE_CORRUPT);
	for (; slot < length && goes_on(w); slot++) {
		if (height && !w->searches)
			walk_btree(w, follow(w, node + slot * 8, WALK_LINK), height - 1);
		if (visit(w, node, slot) == WALK_BEFORE)
			break;
	}
	if (height && goes_on(w))
		walk_btree(w, follow(w, node + slot * 8, WALK_LINK), height - 1);
}

static void walk_hashbrown(struct traversal *w)
{
	uint64_t start = w->arguments[WALK_START], n_slots = w->arguments[WALK_EXTENT];
	uint8_t control[CONTROL_BATCH] = { 0 };

	for (uint64_t slot = 0; slot < n_slots && goes_on(w); slot++) {
		if (slot % CONTROL_BATCH == 0)
			read_bytes(w, start + slot, control, MIN(n_slots - slot, CONTROL_BATCH));
		if (!(control[slot % CONTROL_BATCH] & CONTROL_EMPTY))
			visit(w, start - (slot + 1) * w->arguments[WALK_NODE_SIZE], 0);
	}
}

/* A bucket, or a Swiss group. True if such a group has an unused slot. */
static bool walk_go_node(struct traversal *w, uint64_t node)
{
	bool is_swiss = w->arguments[WALK_SHAPE] == WALK_GO_SWISS;
	size_t n_slots = MIN(w->arguments[WALK_SLOTS], CONTROL_BATCH);
	uint8_t control[CONTROL_BATCH] = { 0 };

	read_bytes(w, node + w->arguments[WALK_USED], control, n_slots);
	for (size_t slot = 0; slot < n_slots; slot++)
		if (is_swiss ? !(control[slot] & CONTROL_EMPTY)
			     : control[slot] >= GO_LEAST_TOP_HASH)
			visit(w, node, slot);
	return memchr(control, SWISS_UNUSED, n_slots);
}

static void walk_go_buckets(struct traversal *w, uint64_t start, uint64_t n_buckets)
{
	for (uint64_t i = 0; start && i < n_buckets && goes_on(w); i++)
		for (uint64_t node = start + i * w->arguments[WALK_NODE_SIZE]; node && goes_on(w);
		     node = follow(w, node, WALK_LINK))
			walk_go_node(w, node);
}

/* A small map is one group with no directory. Neighbours in a directory may share a table. */
static void walk_go_swiss(struct traversal *w)
{
	uint64_t start = w->arguments[WALK_START], previous = 0;

	if (!w->arguments[WALK_EXTENT])
		walk_go_node(w, start);
	for (uint64_t i = 0; i < w->arguments[WALK_EXTENT] && goes_on(w); i++) {
		uint64_t table = read_number(w, start + i * 8, 8);

		if (table == previous)
			continue;
		previous = table;

		uint64_t groups = follow(w, table, WALK_GROUPS);
		uint64_t last = follow(w, table, WALK_GROUPS_MASK);
		for (uint64_t k = 0; k <= last && goes_on(w); k++)
			walk_go_node(w, groups + k * w->arguments[WALK_NODE_SIZE]);
	}
}

static void walk_all(struct traversal *w)
{
	const uint64_t *a = w->arguments;

	switch (a[WALK_SHAPE]) {
	case WALK_LIST:
		walk_list(w);
		break;
	case WALK_TREE:
		if (w->searches)
			search_tree(w);
		else
			walk_tree(w, a[WALK_START], 0);
		break;
	case WALK_BTREE:
		walk_btree(w, a[WALK_START], a[WALK_EXTENT]);
		break;
	case WALK_HASHBROWN:
		walk_hashbrown(w);
		break;
	case WALK_GO_BUCKETS:
		walk_go_buckets(w, a[WALK_START], a[WALK_EXTENT]);
		walk_go_buckets(w, a[WALK_OLD_START], a[WALK_OLD_EXTENT]);
		break;
	case WALK_GO_SWISS:
		walk_go_swiss(w);
		break;
	default:
		fail(w, VALUE_UNSUPPORTED);
	}
	if (!w->searches && a[WALK_COUNT] != WALK_UNCOUNTED && w->n_visited != a[WALK_COUNT])
		fail(w, VALUE_CORRUPT);
}

/* -1 past the end. */
static int byte_of(struct traversal *w, struct walk_key text, uint64_t index)
{
	if (index == text.length)
		return -1;

	int byte = text.bytes ? text.bytes[index] : (int)read_number(w, text.word + index, 1);
	return !byte && text.length == WALK_UNCOUNTED ? -1 : byte;
}

int walk_compare(struct traversal *w, struct walk_key x, struct walk_key y)
{
	if (x.kind != WALK_TEXT)
		return x.kind == WALK_SIGNED ? COMPARE((int64_t)x.word, (int64_t)y.word)
					     : COMPARE(x.word, y.word);
	for (uint64_t i = 0; goes_on(w); i++) {
		int left = byte_of(w, x, i), right = byte_of(w, y, i);

		if (left != right || left < 0)
			return COMPARE(left, right);
	}
	return 0;
}

/* Searching by hash. A key that is found in that way is surely right. But its absence counts only
 * if the hash is the program's own, so some of the table's keys must be found by it too. */

struct hashed_search {
	const struct traversal *table; /* as it was before any step */
	struct hashes_function function;
	unsigned n_found; /* of the table's own keys */
};

static bool hash_key(const struct hashed_search *s, struct walk_key key, uint64_t *hash)
{
	struct traversal w = *s->table;
	struct hashes_key copy = { .is_text = key.kind == WALK_TEXT };

	if (!copy.is_text) {
		copy.size = MIN(w.arguments[WALK_KEY_SIZE], sizeof(key.word));
		memcpy(copy.bytes, &key.word, sizeof(key.word));
	}
	for (int byte; copy.is_text && (byte = byte_of(&w, key, copy.size)) >= 0;) {
		if (copy.size == HASHES_LONGEST_KEY)
			return false;
		copy.bytes[copy.size++] = (uint8_t)byte;
	}
	return !w.status && hashes_compute(&s->function, &copy, hash);
}

static bool hash_item(const struct hashed_search *s, struct walk_item item, uint64_t *hash)
{
	struct walk_key key;

	return s->table->key_of(s->table->context, item, &key) && hash_key(s, key, hash);
}

static void probe_list(const struct hashed_search *s, struct traversal *w, uint64_t hash)
{
	uint64_t n_buckets = MAX(w->arguments[WALK_N_BUCKETS], 1), bucket = hash % n_buckets;
	uint64_t node = read_number(w, w->arguments[WALK_BUCKETS] + bucket * 8, 8);

	while (node && (node = follow(w, node, WALK_LINK))) {
		if (hash_item(s, (struct walk_item){ .key = node + w->arguments[WALK_KEY] },
			      &hash) &&
		    hash % n_buckets != bucket)
			return;
		visit(w, node, 0);
	}
}

/* It looks at as many control bytes at once as the processor can. The first ones are repeated after
 * the last. */
static void probe_hashbrown(struct traversal *w, uint64_t hash)
{
	uint64_t start = w->arguments[WALK_START], mask = w->arguments[WALK_EXTENT] - 1;
	size_t width = arch_host() == &arch_x86_64 ? 16 : 8;
	uint8_t control[16] = { 0 };

	for (uint64_t slot = hash, stride = width; goes_on(w); slot += stride, stride += width) {
		read_bytes(w, start + (slot & mask), control, width);
		for (size_t i = 0; i < width; i++)
			if (control[i] == hash >> (64 - SWISS_TAG_BITS))
				visit(w,
				      start - (((slot + i) & mask) + 1) *
						      w->arguments[WALK_NODE_SIZE],
				      0);
		if (memchr(control, HASHBROWN_UNUSED, width))
			return;
	}
}

static void probe_go_buckets(struct traversal *w, uint64_t start, uint64_t n_buckets, uint64_t hash)
{
	if (start)
		walk_go_buckets(w, start + (hash & (n_buckets - 1)) * w->arguments[WALK_NODE_SIZE],
				1);
}

/* The hash's top bits choose the table. */
static void probe_go_swiss(struct traversal *w, uint64_t hash)
{
	uint64_t index = (uint64_t)((unsigned __int128)hash * w->arguments[WALK_EXTENT] >> 64);
	uint64_t table = read_number(w, w->arguments[WALK_START] + index * 8, 8);
	uint64_t groups = follow(w, table, WALK_GROUPS), mask = follow(w, table, WALK_GROUPS_MASK);

	for (uint64_t group = hash >> SWISS_TAG_BITS, stride = 1;
	     goes_on(w) &&
	     !walk_go_node(w, groups + (group & mask) * w->arguments[WALK_NODE_SIZE]);)
		group += stride++;
}

/* Visits the elements that may have this hash. */
static void probe(const struct hashed_search *s, struct traversal *w, uint64_t hash)
{
	const uint64_t *a = w->arguments;

	if (a[WALK_SHAPE] == WALK_LIST) {
		probe_list(s, w, hash);
	} else if (a[WALK_SHAPE] == WALK_HASHBROWN) {
		probe_hashbrown(w, hash);
	} else if (a[WALK_SHAPE] == WALK_GO_SWISS) {
		probe_go_swiss(w, hash);
	} else {
		probe_go_buckets(w, a[WALK_START], a[WALK_EXTENT], hash);
		probe_go_buckets(w, a[WALK_OLD_START], a[WALK_OLD_EXTENT], hash);
	}
}

static enum walk_answer stop_at_item(void *wanted, struct walk_item item)
{
	return item.key == ((const struct walk_item *)wanted)->key ? WALK_STOP : WALK_GO_ON;
}

static enum walk_answer try_own_key(void *search, struct walk_item item)
{
	struct hashed_search *s = search;
	struct traversal w = *s->table;
	uint64_t hash;

	w.visit = stop_at_item;
	w.context = &item;
	if (hash_item(s, item, &hash))
		probe(s, &w, hash);
	return w.has_stopped && ++s->n_found < TRIAL_KEYS ? WALK_GO_ON : WALK_STOP;
}

/* False if that does not settle it. */
static bool search_by_hash(const struct traversal *table)
{
	const uint64_t *a = table->arguments;
	struct hashed_search s = { .table = table,
				   .function = { .kind = (enum hashes_kind)a[WALK_HASH],
						 .seeds = { a[WALK_SEED], a[WALK_SECOND_SEED] } } };
	struct traversal w = *table, trial = *table;
	uint64_t hash;

	if (s.function.kind == HASHES_GO)
		read_bytes(&w, a[WALK_SECOND_SEED], (uint8_t *)s.function.go_schedule,
			   sizeof(s.function.go_schedule));
	if (!hash_key(&s, *table->wanted, &hash))
		return false;
	probe(&s, &w, hash);
	if (!goes_on(&w))
		return w.has_stopped;
	trial.visit = try_own_key;
	trial.context = &s;
	walk_all(&trial);
	return s.n_found == TRIAL_KEYS;
}

void walk_run(struct traversal *w)
{
	uint64_t count = w->arguments[WALK_COUNT];

	if (!count ||
	    (w->wanted && w->arguments[WALK_HASH] && count >= LEAST_HASHED && search_by_hash(w)))
		return;
	walk_all(w);
}
