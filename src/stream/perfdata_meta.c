#include "stream/perfdata_meta.h"

#include "probe/words.h"

#define SIGNATURE "vartap-recording"
#define MAX_FORMAT_FIELDS 16384 /* each may need a buffer of its own */

bool perfdata_meta_keeps_format(const struct source_info *info, const struct event_desc *desc)
{
	return desc->format && !(desc->class == EVENT_PROBE && info->context_keys.n);
}

static void write_desc(struct out *o, const struct source_info *info, const struct event_desc *desc)
{
	out_str(o, "\nevent");
	words_put(o, desc->group);
	words_put(o, desc->name);
	words_put_number(o, desc->class);
	words_put_number(o, desc->is_return);
	if (desc->func) {
		out_str(o, "\nfunc");
		words_put(o, desc->func);
	}
	if (desc->class == EVENT_COUNTER) {
		out_str(o, "\nsampled");
		words_put_number(o, desc->counter_type);
		words_put_number(o, desc->counter_config);
	}
	if (perfdata_meta_keeps_format(info, desc)) {
		out_str(o, "\nformat");
		words_put(o, desc->format);
		return;
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		out_str(o, "\nfield");
		words_put_field(o, &desc->fields[i]);
	}
}

void perfdata_meta_write(struct out *o, const struct source_info *info)
{
	out_str(o, SIGNATURE);
	words_put_number(o, PERFDATA_VERSION);
	for (size_t i = 0; i < info->context_keys.n; i++) {
		out_str(o, "\ncontext");
		words_put(o, info->context_keys.at[i]);
		words_put_field(o, info->context_fields[i]);
	}
	for (size_t i = 0; i < info->counter_names.n; i++) {
		out_str(o, "\ncounter");
		words_put(o, info->counter_names.at[i]);
	}
	for (size_t i = 0; i < info->n_descs; i++)
		write_desc(o, info, info->descs[i]);
	out_char(o, '\n');
}

bool perfdata_meta_is_ours(struct bytes text)
{
	return text.n > strlen(SIGNATURE) && memcmp(text.at, SIGNATURE, strlen(SIGNATURE)) == 0;
}

struct parser {
	struct words words;
	struct perfdata_meta *meta;
	struct {
		struct field *at;
		size_t n, cap;
	} fields; /* of the latest event */
	size_t format_fields;
};

static void read_event(struct parser *p)
{
	struct words *w = &p->words;
	struct event_desc *desc = &ARENA_PUSH(w->arena, &p->meta->kinds)->desc;

	desc->index = p->meta->kinds.n - 1;
	desc->group = words_get(w);
	desc->name = words_get(w);
	desc->class = words_get_number(w, EVENT_COUNTER);
	desc->is_return = words_get_number(w, 1);
	memset(&p->fields, 0, sizeof(p->fields));
}

static bool read_format(struct parser *p, struct perfdata_kind *kind)
{
	struct err ignored;

	kind->format =
		format_parse(kind->desc.group, words_get(&p->words), p->words.arena, &ignored);
	if (!kind->format)
		return false;
	kind->desc.format = kind->format->desc.format;
	kind->desc.fields = kind->format->desc.fields;
	kind->desc.n_fields = kind->format->desc.n_fields;
	p->format_fields += kind->desc.n_fields;
	return p->format_fields <= MAX_FORMAT_FIELDS;
}

/* A line that tells more of the latest event. */
static bool read_detail(struct parser *p, const char *word, struct perfdata_kind *kind)
{
	struct words *w = &p->words;

	if (str_equal(word, "func")) {
		kind->desc.func = words_get(w);
	} else if (str_equal(word, "sampled")) {
		kind->desc.counter_type = words_get_number(w, UINT32_MAX);
		kind->desc.counter_config = words_get_number(w, UINT64_MAX);
	} else if (str_equal(word, "field") && !kind->format) {
		words_get_field(w, ARENA_PUSH(w->arena, &p->fields));
		kind->desc.fields = p->fields.at;
		kind->desc.n_fields = p->fields.n;
	} else {
		return str_equal(word, "format") && read_format(p, kind);
	}
	return true;
}

static bool read_line(struct parser *p, const char *word)
{
	struct words *w = &p->words;
	struct perfdata_meta *meta = p->meta;

	if (str_equal(word, "context")) {
		struct field *field = ARENA_NEW(w->arena, struct field);

		*ARENA_PUSH(w->arena, &meta->context_keys) = words_get(w);
		words_get_field(w, field);
		*ARENA_PUSH(w->arena, &meta->context_fields) = field;
	} else if (str_equal(word, "counter")) {
		*ARENA_PUSH(w->arena, &meta->counter_names) = words_get(w);
	} else if (str_equal(word, "event")) {
		read_event(p);
	} else {
		return meta->kinds.n && read_detail(p, word, &meta->kinds.at[meta->kinds.n - 1]);
	}
	return true;
}

bool perfdata_meta_read(struct bytes text, struct arena *a, struct perfdata_meta *meta,
			struct err *e)
{
	struct parser p = { .words = { .rest = text, .arena = a }, .meta = meta };

	words_next_line(&p.words);
	unsigned long version = words_get_number(&p.words, UINT32_MAX);
	if (version > PERFDATA_VERSION) {
		err_set(e, ERR_UNSUPPORTED,
			"its format is version %lu, and this vartap reads up to version %d",
			version, PERFDATA_VERSION);
		return err_remedy(e, "read it with a newer vartap, or with perf script");
	}
	for (const char *word; (word = words_next_line(&p.words));)
		if (!read_line(&p, word))
			p.words.bad = true;
	return !p.words.bad ||
	       err_set(e, ERR_BAD_FILE, "line %u of its description of the events is damaged",
		       p.words.line_number);
}
