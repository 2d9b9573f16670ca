#include "stats/profile.h"

#include "host/kallsyms.h"
#include "value/print.h"

/* The text that has gathered in the scratch buffer, which is emptied. */
static const char *intern(struct profile *p)
{
	struct out *o = &p->scratch;

	out_char(o, '\0');

	void **slot = hash_put(&p->texts, o->buffer, o->len);
	if (!*slot)
		*slot = arena_copy(&p->arena, o->buffer, o->len);
	o->len = 0;
	return *slot;
}

static const char *intern_joined(struct profile *p, const char *before, const char *text,
				 const char *after)
{
	out_str(&p->scratch, before);
	out_safe(&p->scratch, text);
	out_str(&p->scratch, after);
	return intern(p);
}

static bool has_key(const struct profile *p, enum profile_key_kind kind)
{
	for (size_t i = 0; i < p->n_keys; i++)
		if (p->keys[i].kind == kind)
			return true;
	return false;
}

static void put_name(struct out *o, const struct event_frame *f)
{
	if (f->func)
		out_safe(o, f->func);
	else
		out_printf(o, "0x%016llx",
			   (unsigned long long)(f->dso ? f->func_offset : f->address));
	if (f->is_inlined)
		out_str(o, " (inlined)");
}

static void put_line(struct out *o, const struct event_frame *f)
{
	if (f->file) {
		out_safe(o, path_base(f->file));
		out_printf(o, ":%u", f->line);
		return;
	}
	put_name(o, f);
	if (f->func)
		out_printf(o, "+%llu", (unsigned long long)f->func_offset);
}

static void describe(struct profile *p, const struct event_frame *f, struct profile_frame *out)
{
	const char *dso = f->dso && !str_equal(f->dso, "//anon") ? path_base(f->dso) : "[unknown]";
	struct out *o = &p->scratch;

	memset(out, 0, sizeof(*out)); /* it becomes a key, padding and all */
	out->is_inlined = f->is_inlined;
	out->is_kernel = kallsyms_owns(f->address);
	out->texts[PROFILE_DSO] = intern_joined(p, "", dso, "");
	out_str(o, out->is_kernel ? "[k] " : "[.] ");
	put_name(o, f);
	out->texts[PROFILE_SYMBOL] = intern(p);
	if (has_key(p, PROFILE_SRCLINE)) {
		put_line(o, f);
		out->texts[PROFILE_SRCLINE] = intern(p);
	}
	if (has_key(p, PROFILE_SRCFILE))
		out->texts[PROFILE_SRCFILE] =
			intern_joined(p, "", f->file ? path_base(f->file) : "[unknown]", "");
	put_name(o, f);
	if (p->lines_in_tree && f->file) {
		out_char(o, ' ');
		put_line(o, f);
	}
	out->tree_name = intern(p);
	if (f->func || *dso == '[')
		out->flame_name = intern_joined(p, "", f->func ? f->func : dso, "");
	else
		out->flame_name = intern_joined(p, "[", dso, "]");
}

static const struct profile_frame *frame_of(struct profile *p, const struct event_frame *f)
{
	const uint64_t source[] = { (uintptr_t)f->func, (uintptr_t)f->dso,
				    f->dso ? f->func_offset : f->address, (uintptr_t)f->file,
				    (uint64_t)f->line << 1 | f->is_inlined };
	void **known = hash_put(&p->frames_by_source, source, sizeof(source));
	struct profile_frame frame;

	if (*known)
		return *known;
	describe(p, f, &frame);

	void **slot = hash_put(&p->frames, &frame, sizeof(frame));
	frame.number = (uint32_t)p->frames.n - 1;
	if (!*slot)
		*slot = arena_copy(&p->arena, &frame, sizeof(frame));
	return *known = *slot;
}

static const char *label_of(struct profile *p, struct profile_key *key, const struct event *hit)
{
	struct out *o = &p->scratch;
	const struct vtype *type;
	struct value value;
	struct bytes text;

	if (key->is_task) {
		out_i64(o, (int32_t)hit->tid);
		out_char(o, ':');
	}
	if (!event_key_get(&key->value, hit, &type, &value)) {
		out_char(o, '-');
	} else if (value.bytes == key->value.bytes && value_text(type, &value, &text)) {
		/* A built-in, such as comm, is a name: it needs no quotes. */
		char name[sizeof(key->value.bytes)] = "";

		out_safe(o, memcpy(name, text.at, text.n));
	} else {
		print_value(o, type, &value);
	}
	return intern(p);
}

static struct profile_section *section_of(struct profile *p, const struct event_desc *desc)
{
	struct series *series = series_of(&p->series, desc);

	if (!series->data) {
		struct profile_section *section = ARENA_NEW(&p->arena, struct profile_section);

		section->name = intern_joined(p, "", series->name, "");
		series->data = *ARENA_PUSH(&p->arena, &p->sections) = section;
	}
	return series->data;
}

static void put_pointer(struct out *o, const void *pointer)
{
	out_bytes(o, &pointer, sizeof(pointer));
}

static bool is_same_stack(const struct profile *p, const struct profile_stack *a,
			  const struct profile_stack *b)
{
	size_t n = 0;

	if (a->section != b->section || a->is_cut != b->is_cut || a->n_frames != b->n_frames)
		return false;
	while (n < a->n_frames && a->frames[n] == b->frames[n])
		n++;
	return n == a->n_frames && !memcmp(a->labels, b->labels, p->n_keys * sizeof(void *));
}

/* Stacks are filed by their hash alone, since a whole key would double their memory. One whose
 * hash is taken goes under the next. */
static struct profile_stack *stack_of(struct profile *p, struct profile_section *section,
				      const struct event *hit)
{
	struct out *identity = &p->identity;

	identity->len = 0;
	for (struct profile_key *key = p->keys; key < p->keys + p->n_keys; key++)
		put_pointer(identity, key->kind == PROFILE_LABEL ? label_of(p, key, hit) : NULL);
	for (size_t i = 0; i < hit->n_stack; i++)
		put_pointer(identity, frame_of(p, &hit->stack[i]));

	struct profile_stack stack = { .is_cut = hit->stack_is_cut,
				       .labels = (void *)identity->buffer,
				       .frames = (void *)(identity->buffer +
							  p->n_keys * sizeof(void *)),
				       .n_frames = hit->n_stack,
				       .section = section };
	uint64_t hash = hash_bytes(identity->buffer, identity->len) + (uintptr_t)section;
	void **slot;

	while (*(slot = hash_put_u64(&p->stacks, hash++)))
		if (is_same_stack(p, *slot, &stack))
			return *slot;
	stack.labels = arena_copy(&p->arena, identity->buffer, identity->len);
	stack.frames = (void *)(stack.labels + p->n_keys);
	return *slot = *ARENA_PUSH(&p->arena, &section->stacks) =
		       arena_copy(&p->arena, &stack, sizeof(stack));
}

void profile_add(struct profile *p, const struct event *hit, double weight)
{
	struct profile_section *section = section_of(p, hit->desc);
	struct profile_stack *stack = stack_of(p, section, hit);

	stack->weight += weight;
	stack->hits++;
	section->weight += weight;
	section->hits++;
	section->has_stacks |= hit->record && (hit->record->callchain.n || hit->record->regs.n);
}

void profile_free(struct profile *p)
{
	out_take(&p->scratch, &p->arena);
	out_take(&p->identity, &p->arena);
	hash_free(&p->texts);
	hash_free(&p->frames);
	hash_free(&p->frames_by_source);
	hash_free(&p->stacks);
	series_free(&p->series);
	arena_free(&p->arena);
}

size_t profile_self_index(const struct profile_stack *stack)
{
	size_t i = 0;

	while (i + 1 < stack->n_frames && stack->frames[i]->is_inlined)
		i++;
	return i;
}

void profile_print_weight(struct out *o, double weight)
{
	if (weight < 0x1p64 && weight == (double)(uint64_t)weight)
		out_u64(o, (uint64_t)weight);
	else
		print_double(o, weight);
}
