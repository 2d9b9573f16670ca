#include "fetch/finish.h"

#include "base/scan.h"
#include "fetch/append.h"
#include "fetch/walk.h"

/* No page is smaller, and Linux maps nothing below it. */
#define PAGE 4096
#define LONGEST_EAGER_PEEK 64
#define MAX_ORDER_ARGUMENTS 132 /* two texts, and the words of a literal */

struct result {
	uint64_t word;
	const uint8_t *bytes; /* of a read */
	uint32_t size;
	enum value_status status;
	const uint8_t *marks; /* a status for each of those bytes; NULL if all were read */
	/* A long plain peek at the address `word`, which is read only as far as it is used. */
	const struct op *deferred;
};

struct storage {
	uint8_t *bytes, *marks;
};

struct finish {
	const struct program *program;
	const struct finish_input *input;
	struct result *results;
	struct storage *storage;
	struct storage *loaded;   /* by operation, for the plain loads */
	struct walk_item **items; /* by operation, for the walks */
	struct value *values;
};

struct finish *finish_new(const struct program *p, struct arena *a)
{
	struct finish *f = ARENA_NEW(a, struct finish);

	f->program = p;
	f->results = arena_array(a, p->n_ops, sizeof(*f->results));
	f->storage = arena_array(a, p->n_fields, sizeof(*f->storage));
	f->values = arena_array(a, p->n_fields, sizeof(*f->values));
	for (size_t i = 0; i < p->n_fields; i++) {
		f->storage[i].bytes = arena_alloc(a, p->fields[i].type->size);
		f->storage[i].marks = arena_alloc(a, p->fields[i].type->size);
	}
	for (size_t i = 0; i < p->n_ops; i++) {
		if (p->ops[i].code == OP_WALK) {
			f->items =
				f->items ? f->items : arena_array(a, p->n_ops, sizeof(*f->items));
			f->items[i] = arena_array(a, p->ops[i].size, sizeof(**f->items));
		}
		if (p->ops[i].code != OP_LOAD && p->ops[i].code != OP_LOAD_SOME)
			continue;
		if (!f->loaded)
			f->loaded = arena_array(a, p->n_ops, sizeof(*f->loaded));
		f->loaded[i].bytes = arena_alloc(a, p->ops[i].size);
		f->loaded[i].marks = arena_alloc(a, p->ops[i].size);
	}
	return f;
}

static const struct result *operand(const struct finish *f, uint32_t index)
{
	static const struct result none;

	return index == PROGRAM_NONE ? &none : &f->results[index];
}

/* How many of a read's first `size` bytes come before the first that is missing. */
static size_t count_good(const struct result *read, size_t size)
{
	size_t n = read->marks ? 0 : size;

	while (n < size && !read->marks[n])
		n++;
	return n;
}

static struct result missing(enum value_status status)
{
	return (struct result){ .status = status };
}

static struct result run_read(const struct finish *f, const struct op *op)
{
	const struct fetch *fetch = &f->program->fetches[op->fetch];
	const struct fetched *from = fetch->at_entry ? &f->input->entry : &f->input->hit;
	const struct result *address = operand(f, op->a), *index = operand(f, op->b);
	bool is_checked = op->a != PROGRAM_NONE;
	bool is_null = op->c != PROGRAM_NONE && f->results[op->c].word < PAGE;

	if (address->status || index->status)
		return missing(address->status ? address->status : index->status);
	if (!from->raw)
		return missing(VALUE_ENTRY_NOT_SEEN);
	if (is_checked && address->word < PAGE)
		return missing(VALUE_NULL);
	if (index->word > fetch->size - op->number - op->size)
		return missing(VALUE_OUTSIDE_WINDOW);

	size_t at = from->offsets[op->fetch] + op->number + index->word;
	struct result read = { .word = load_le(from->raw + at, op->size),
			       .bytes = from->raw + at,
			       .size = op->size,
			       .marks = from->marks ? from->marks + at : NULL };
	size_t n_good = count_good(&read, op->size);

	/* Of more than a word, the step takes what is there. */
	if (n_good == op->size)
		read.marks = NULL;
	else if (op->code == OP_READ && (is_null || op->size <= 8))
		return missing(is_null ? VALUE_NULL : (enum value_status)read.marks[n_good]);
	return read;
}

static void *process_for(const struct finish *f, const struct op *op)
{
	return op->at_entry ? f->input->process_at_entry : f->input->process;
}

static struct result run_load(const struct finish *f, const struct op *op, uint64_t address)
{
	const struct finish_reader *reader = f->input->reader;
	struct storage to = f->loaded[op - f->program->ops];
	enum value_status why = VALUE_UNREADABLE;

	if (address < PAGE)
		return missing(VALUE_NULL);
	if (op->code == OP_LOAD_SOME && op->size > LONGEST_EAGER_PEEK)
		return (struct result){ .word = address, .size = op->size, .deferred = op };

	size_t n_good = reader->read_memory(process_for(f, op), address, to.bytes, op->size, &why);
	struct result read = { .word = load_le(to.bytes, op->size),
			       .bytes = to.bytes,
			       .size = op->size };
	if (n_good == op->size)
		return read;
	if (op->code == OP_LOAD && op->size <= 8)
		return missing(why);
	memset(to.bytes + n_good, 0, op->size - n_good);
	memset(to.marks, VALUE_OK, n_good);
	memset(to.marks + n_good, (int)why, op->size - n_good);
	read.marks = to.marks;
	return read;
}

/* The result of a peek, of which the first `size` bytes are needed, or those up to a NUL. Past
 * them, and past the first that is marked, it holds nothing. */
static struct result peeked(const struct finish *f, const struct result *peek, size_t size,
			    bool ends_at_nul)
{
	if (!peek->deferred)
		return *peek;

	struct storage to = f->loaded[peek->deferred - f->program->ops];
	struct result read = { .bytes = to.bytes, .size = peek->size };
	enum value_status why = VALUE_UNREADABLE;

	size = MIN(size, peek->size);
	for (size_t done = 0; done < size;) {
		uint64_t address = peek->word + done;
		size_t part = ends_at_nul ? MIN(size - done, PAGE - address % PAGE) : size;
		size_t n_good = f->input->reader->read_memory(process_for(f, peek->deferred),
							      address, to.bytes + done, part, &why);

		if (ends_at_nul && memchr(to.bytes + done, 0, n_good))
			break;
		done += n_good;
		if (n_good < part) {
			memset(to.marks, VALUE_OK, done);
			to.marks[done] = (uint8_t)why;
			read.marks = to.marks;
			break;
		}
	}
	return read;
}

static struct result run_plain(const struct finish *f, const struct op *op)
{
	const struct finish_reader *reader = f->input->reader;
	const struct result *a = operand(f, op->a);
	struct result result = { 0 };

	if (a->status)
		return *a;
	if (!process_for(f, op))
		return missing(VALUE_ENTRY_NOT_SEEN);
	if (op->code == OP_REGISTER)
		result.status = reader->read_register(process_for(f, op), op, &result.word);
	else if (op->code == OP_THREAD_LOCAL)
		result.status =
			reader->find_thread_local(process_for(f, op), op, a->word, &result.word);
	else
		return run_load(f, op, a->word);
	return result;
}

static struct result text_length(const struct result *peek, bool is_whole)
{
	size_t n_good = peek->status || !peek->bytes ? 0 : count_good(peek, peek->size);

	if (!n_good)
		return missing(peek->status  ? peek->status
			       : peek->marks ? (enum value_status)peek->marks[0]
					     : VALUE_UNSUPPORTED);

	size_t length = scan_for_nul_or((struct bytes){ peek->bytes, n_good }, 0);
	if (length == n_good && (n_good < peek->size || !is_whole))
		return missing(peek->marks && n_good < peek->size
				       ? (enum value_status)peek->marks[n_good]
				       : VALUE_TOO_LARGE);
	return (struct result){ .word = length };
}

/* Walks. */

static struct result run_op(const struct finish *f, const struct op *op);

struct finish_walk {
	struct traversal walk;
	const struct finish *finish;
	const struct op *op;
	uint64_t found; /* the address that a search gives, or 0 */
};

/* Gives how many there are. */
static size_t take_arguments(const struct finish *f, const struct op *op, uint64_t *words,
			     size_t room)
{
	size_t n = 0;

	for (uint32_t at = op->a; at != PROGRAM_NONE && n < room; at = f->program->ops[at].a)
		words[n++] = f->results[at].word;
	return n;
}

static enum walk_answer keep_item(void *context, struct walk_item item)
{
	struct finish_walk *w = context;
	uint64_t index = w->walk.n_visited - 1;

	if (index >= w->op->size)
		return w->op->size ? WALK_STOP : WALK_GO_ON;
	w->finish->items[w->op - w->finish->program->ops][index] = item;
	return WALK_GO_ON;
}

/* The operations between the cursor and the search compare its key. */
static struct result order_of_item(struct finish_walk *w, struct walk_item item)
{
	const struct finish *f = w->finish;
	const struct op *ops = f->program->ops;
	uint32_t cursor = w->op->c;

	if (cursor != PROGRAM_NONE)
		f->results[cursor] = (struct result){ .word = item.key };
	for (size_t i = (size_t)cursor + 1; cursor != PROGRAM_NONE && ops + i < w->op;
	     i++, w->walk.steps++)
		f->results[i] = ops[i].code == OP_WALK || ops[i].code == OP_WALK_FIND
					? missing(VALUE_UNSUPPORTED)
					: run_op(f, &ops[i]);
	return *operand(f, w->op->b);
}

static enum walk_answer test_item(void *context, struct walk_item item)
{
	struct finish_walk *w = context;
	struct result order = order_of_item(w, item);

	if (w->op->c == PROGRAM_NONE)
		order.word -= w->walk.n_visited - 1;
	w->walk.status = order.status;
	if (!order.word) {
		w->found = item.value;
		return WALK_STOP;
	}
	return !w->walk.searches ? WALK_GO_ON : (int64_t)order.word < 0 ? WALK_BEFORE : WALK_AFTER;
}

struct compared_keys {
	struct walk_key own, wanted;
	uint64_t words[MAX_ORDER_ARGUMENTS];
};

/* The operands of an OP_WALK_ORDER. False if the wanted key is missing. */
static bool take_keys(const struct finish *f, const struct op *op, struct compared_keys *out)
{
	const struct op *ops = f->program->ops;
	const uint64_t *words = out->words;
	size_t n = op->code == OP_WALK_ORDER ? take_arguments(f, op, out->words, COUNT(out->words))
					     : 0;

	if (n < 4 || f->results[ops[ops[op->a].a].a].status)
		return false;
	out->own = (struct walk_key){ .kind = (enum walk_key_kind)op->size,
				      .word = words[0],
				      .length = words[1] };
	out->wanted = (struct walk_key){ .kind = out->own.kind,
					 .word = words[2],
					 .length = words[3],
					 .bytes = op->number ? (const uint8_t *)&words[4] : NULL };
	return !op->number || words[3] <= (n - 4) * sizeof(*words);
}

static bool key_of_item(void *context, struct walk_item item, struct walk_key *out)
{
	struct finish_walk *w = context;
	struct compared_keys keys;

	if (order_of_item(w, item).status ||
	    !take_keys(w->finish, &w->finish->program->ops[w->op->b], &keys))
		return false;
	*out = keys.own;
	return true;
}

static struct result compare_keys(const struct finish *f, const struct op *op,
				  struct traversal *walk)
{
	struct compared_keys keys;

	if (!take_keys(f, op, &keys))
		return missing(VALUE_TOO_LARGE);

	int order = walk_compare(walk, keys.wanted, keys.own);
	return (struct result){ .word = (uint64_t)order, .status = walk->status };
}

static struct result run_walk(const struct finish *f, const struct op *op)
{
	struct finish_walk w = { .walk = { .reader = f->input->reader,
					   .process = process_for(f, op),
					   .visit = op->code == OP_WALK ? keep_item : test_item,
					   .context = &w },
				 .finish = f,
				 .op = op };
	const uint64_t *count = &w.walk.arguments[WALK_COUNT];
	struct compared_keys keys;

	if (operand(f, op->a)->status)
		return *operand(f, op->a);
	if (!w.walk.process)
		return missing(VALUE_ENTRY_NOT_SEEN);
	if (op->code == OP_WALK_ORDER)
		return compare_keys(f, op, &w.walk);
	take_arguments(f, op, w.walk.arguments, WALK_ARGUMENTS);
	w.walk.searches = op->code == OP_WALK_FIND && op->number;
	if (op->code == OP_WALK_FIND && op->b != PROGRAM_NONE &&
	    take_keys(f, &f->program->ops[op->b], &keys)) {
		w.walk.wanted = &keys.wanted;
		w.walk.key_of = key_of_item;
	}
	walk_run(&w.walk);
	if (w.walk.status)
		return missing(w.walk.status);
	if (op->code == OP_WALK)
		return (struct result){ .word = *count == WALK_UNCOUNTED ? w.walk.n_visited
									 : *count };
	if (w.found)
		return (struct result){ .word = w.found };
	return missing(op->c == PROGRAM_NONE ? VALUE_OUTSIDE_WINDOW : VALUE_NO_SUCH_KEY);
}

static struct result take_item(const struct finish *f, const struct op *op)
{
	const struct result *walk = &f->results[op->a];
	struct walk_item item = f->items[op->a][op->number];

	if (walk->status || op->number >= walk->word)
		return missing(walk->status ? walk->status : VALUE_OUTSIDE_WINDOW);
	return (struct result){ .word = op->size ? item.value : item.key };
}

static struct result run_op(const struct finish *f, const struct op *op)
{
	const struct result *a = operand(f, op->a), *b = operand(f, op->b);
	struct result result = { 0 };

	switch (op->code) {
	case OP_READ:
	case OP_PEEK:
		return run_read(f, op);
	case OP_REGISTER:
	case OP_LOAD:
	case OP_LOAD_SOME:
	case OP_THREAD_LOCAL:
		return run_plain(f, op);
	case OP_ARGUMENT:
		return a->status ? *a : *b;
	case OP_WALK:
	case OP_WALK_FIND:
	case OP_WALK_ORDER:
		return run_walk(f, op);
	case OP_WALK_ITEM:
		return take_item(f, op);
	case OP_WALK_CURSOR:
		return missing(VALUE_UNSUPPORTED);
	case OP_TEXT_LENGTH:
		result = peeked(f, a, a->size, true);
		return text_length(&result, op->number);
	case OP_MISSING:
		return missing((enum value_status)op->number);
	case OP_BIAS:
		return (struct result){ .word = f->input->bias };
	case OP_SELECT:
		return a->status ? *a : a->word ? *b : *operand(f, op->c);
	default:
		if (a->status || b->status)
			return a->status ? *a : *b;
		if (!program_compute(op->code, a->word, b->word, op->number, &result.word))
			result.status = program_failure(op->code);
		return result;
	}
}

static enum value_status status_of_bytes(const struct result *read, size_t size)
{
	return read->status || read->size >= size ? read->status : VALUE_UNSUPPORTED;
}

static void take_string(const struct result *peek, size_t room, struct value_head *head)
{
	size_t n_good = count_good(peek, room + 1);
	size_t length = scan_for_nul_or((struct bytes){ peek->bytes, n_good }, 0);

	head->length = (uint32_t)MIN(length, room);
	head->is_cut = length && length == n_good;
	head->status = n_good || !peek->marks ? VALUE_OK : peek->marks[0];
}

static void spell_in_hex(uint8_t *digits, const uint8_t *bytes, size_t n)
{
	for (size_t i = 0; i < n; i++) {
		digits[2 * i] = (uint8_t) "0123456789abcdef"[bytes[i] >> 4];
		digits[2 * i + 1] = (uint8_t) "0123456789abcdef"[bytes[i] & 15];
	}
}

static enum value_status run_counted(const struct finish *f, const struct step *step,
				     struct value_head *head, uint8_t *content)
{
	const struct result *count = &f->results[step->count];
	size_t fits = (step->size - sizeof(*head)) / step->stride;
	size_t length = MIN(count->word, fits),
	       size = step->kind == STEP_HEX ? length : length * step->stride;

	if (count->status || !count->word)
		return count->status;
	if (step->kind != STEP_LENGTH) {
		struct result read = peeked(f, &f->results[step->op], size, false);
		const struct result *peek = &read;

		head->status = (uint8_t)status_of_bytes(peek, size);
		if (!head->status && count_good(peek, size) < size)
			head->status = peek->marks[count_good(peek, size)];
		if (head->status)
			return VALUE_OK;
		if (step->kind == STEP_HEX)
			spell_in_hex(content, peek->bytes, size);
		else
			memcpy(content, peek->bytes, size);
	}
	head->length = (uint32_t)(step->kind == STEP_HEX ? 2 * length : length);
	head->is_cut = count->word > fits;
	return VALUE_OK;
}

static enum value_status run_headed(const struct finish *f, const struct step *step, uint8_t *to)
{
	const struct result *address = &f->results[step->address];
	struct value_head head = { .address = address->word };
	size_t room = step->size - sizeof(head);
	enum value_status status = address->status;
	uint8_t *content = to + sizeof(head);

	if (status)
		return status;
	if (step->kind == STEP_SEQUENCE || step->kind == STEP_HEX || step->kind == STEP_LENGTH) {
		status = run_counted(f, step, &head, content);
	} else if (step->kind == STEP_CODE) {
		const char *name = f->input->function_at(f->input->process, head.address);
		size_t length = name ? strlen(name) : 0;

		if (length && length <= room) {
			head.length = (uint32_t)length;
			memcpy(content, name, head.length);
		}
	} else if (status_of_bytes(&f->results[step->op], room + 1)) {
		head.status = (uint8_t)status_of_bytes(&f->results[step->op], room + 1);
	} else {
		struct result text = peeked(f, &f->results[step->op], room + 1, true);

		take_string(&text, room, &head);
		bytes_copy(content, text.bytes, head.length);
	}
	memcpy(to, &head, sizeof(head));
	return status;
}

static enum value_status run_append(const struct finish *f, const struct step *step, uint8_t *to)
{
	const struct result *when = &f->results[step->address], *count = operand(f, step->count);
	struct result what = *operand(f, step->op);
	struct append_piece piece = { .format = step->stride,
				      .word = what.word,
				      .count = count->word };

	if (when->status || !when->word)
		return when->status;
	if (count->status || (what.status && (piece.count || !append_takes_bytes(piece.format))))
		return count->status ? count->status : what.status;
	if (append_takes_bytes(piece.format) && piece.count) {
		size_t size = MIN(piece.count, what.size);

		what = peeked(f, &what, size, false);
		piece.bytes = (struct bytes){ .at = what.bytes, .n = size };
		if (count_good(&what, size) < size)
			return what.marks[count_good(&what, size)];
	} else if (piece.format == APPEND_NAME) {
		const char *name = f->input->function_at(f->input->process, piece.word);

		piece.bytes =
			(struct bytes){ .at = (const uint8_t *)name, .n = name ? strlen(name) : 0 };
		piece.count = name ? piece.bytes.n : UINT64_MAX;
	}
	append_to(to, step->size, &piece);
	return VALUE_OK;
}

static enum value_status run_step(const struct finish *f, const struct step *step, uint8_t *to)
{
	if (step->kind == STEP_COMM) {
		strncpy((char *)to, f->input->comm, step->size);
		return VALUE_OK;
	}
	if (step->kind == STEP_APPEND)
		return run_append(f, step, to);
	if (step->kind != STEP_COPY)
		return run_headed(f, step, to);

	const struct result *result = &f->results[step->op];
	enum value_status status = status_of_bytes(result, step->size > 8 ? step->size : 0);
	if (status)
		return status;
	if (result->deferred)
		return VALUE_UNSUPPORTED;
	if (step->size > 8)
		memcpy(to, result->bytes, step->size);
	else
		for (unsigned i = 0; i < step->size; i++)
			to[i] = (uint8_t)(result->word >> 8 * i);
	return VALUE_OK;
}

/* The marks of a copy that was read only in part; or NULL. */
static const uint8_t *marks_of_copy(const struct finish *f, const struct step *step)
{
	const struct result *read = step->kind == STEP_COPY ? &f->results[step->op] : NULL;

	return read && read->size >= step->size && count_good(read, step->size) < step->size
		       ? read->marks
		       : NULL;
}

static struct value run_value(const struct finish *f, size_t index)
{
	const struct program_value *plan = &f->program->values[index];
	const struct vtype *type = f->program->fields[index].type;
	struct storage to = f->storage[index];
	enum value_status first = VALUE_OK;
	size_t n_alike = 0, unused_from = 0, unused_to = 0;

	for (size_t i = 0; i < plan->n_steps; i++) {
		const struct step *step = &f->program->steps[plan->first_step + i];

		if (step->offset >= unused_from && step->offset < unused_to)
			continue;
		enum value_status status = run_step(f, step, to.bytes + step->offset);
		if (step->kind == STEP_LENGTH) {
			size_t length = status ? 0 : value_head_at(to.bytes + step->offset).length;

			unused_from =
				step->offset + sizeof(struct value_head) + length * step->stride;
			unused_to = step->offset + step->size;
		}

		const uint8_t *marks = status ? NULL : marks_of_copy(f, step);
		if (!status && !marks)
			continue;
		if (!first) {
			first = marks ? marks[count_good(&f->results[step->op], step->size)]
				      : status;
			memset(to.marks, VALUE_OK, type->size);
		}
		if (marks) {
			memcpy(to.marks + step->offset, marks, step->size);
			n_alike += !memchr(marks, VALUE_OK, step->size) && *marks == first;
			continue;
		}
		n_alike += status == first;
		memset(to.bytes + step->offset, 0, step->size);
		memset(to.marks + step->offset, (int)status, step->size);
	}
	if (!first)
		return (struct value){ VALUE_OK, to.bytes, NULL };

	bool has_parts = type->kind == VT_STRUCT || type->kind == VT_ARRAY ||
			 (type->kind == VT_SLICE && !to.marks[0]);
	if (n_alike == plan->n_steps || !has_parts)
		return (struct value){ .status = first };
	return (struct value){ VALUE_OK, to.bytes, to.marks };
}

const struct value *finish_run(struct finish *f, const struct finish_input *input)
{
	const struct program *p = f->program;

	f->input = input;
	for (size_t i = 0; i < p->n_ops; i++)
		f->results[i] = run_op(f, &p->ops[i]);
	for (size_t i = 0; i < p->n_fields; i++)
		f->values[i] = run_value(f, i);
	return f->values;
}
