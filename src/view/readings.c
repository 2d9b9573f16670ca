#include "view/readings.h"

#include <math.h>

#include "value/print.h"
#include "view/chart.h"
#include "view/csv.h"
#include "view/json.h"
#include "view/text.h"

struct readings {
	const struct view_options *options;
	struct out *out;
	struct text_style style;
	bool repeats;
	struct chart_spark *sparks; /* for each value; NULL unless they are drawn */
};

static void put_headings(struct out *o, const struct event_desc *desc, bool has_time_of_day,
			 struct arena *a)
{
	out_str(o, "time_ns,pid");
	for (size_t i = 0; i < desc->n_fields; i++) {
		const char *key = desc->fields[i].key;

		if (str_equal(key, "pid") || str_equal(key, "time_ns"))
			key = arena_printf(a, "values.%s", key);
		out_char(o, ',');
		print_csv_cell(o, (struct bytes){ .at = (const uint8_t *)key, .n = strlen(key) });
	}
	out_str(o, has_time_of_day ? ",time_of_day\n" : "\n");
}

struct readings *readings_open(const struct view_options *options, const struct event_desc *desc,
			       bool repeats, struct out *o, struct arena *a)
{
	struct readings *r = ARENA_NEW(a, struct readings);

	*r = (struct readings){ .options = options,
				.out = o,
				.style = { .colour = out_has_colour(o) },
				.repeats = repeats };
	if (repeats && out_is_terminal(o))
		r->sparks = arena_array(a, desc->n_fields, sizeof(*r->sparks));
	if (options->format == VIEW_CSV)
		put_headings(o, desc, options->wall, a);
	return r;
}

static void put_json(struct out *o, const struct event *moment)
{
	out_str(o, "{\"time_ns\":");
	out_u64(o, moment->time);
	if (moment->time_of_day)
		out_printf(o, ",\"time\":\"%s\"", moment->time_of_day);
	out_printf(o, ",\"pid\":%u", moment->pid);
	json_values(o, moment);
	out_str(o, "}\n");
}

static void put_csv(struct out *o, const struct event *moment)
{
	struct out scratch = { 0 };
	struct arena a = { 0 };

	out_u64(o, moment->time);
	out_printf(o, ",%u", moment->pid);
	for (size_t i = 0; i < moment->desc->n_fields; i++) {
		out_char(o, ',');
		csv_value(o, moment->desc->fields[i].type, &moment->values[i], &scratch);
	}
	if (moment->time_of_day)
		out_printf(o, ",%s", moment->time_of_day);
	out_char(o, '\n');
	out_take(&scratch, &a);
	arena_free(&a);
}

static void put_sparkline(struct out *o, struct chart_spark *spark, const struct vtype *type,
			  const struct value *v)
{
	struct value_number number;

	if (!value_type_is_number(type) || type->kind == VT_POINTER)
		return;
	chart_spark_add(spark, value_number(type, v, &number) ? number.real : NAN);
	out_char(o, ' ');
	chart_sparkline(o, chart_can_use_blocks(o), spark);
}

static void put_text(struct readings *r, const struct event *moment)
{
	const struct event_desc *desc = moment->desc;
	bool is_one_line = r->repeats || moment->time_of_day;
	struct out *o = r->out;

	if (is_one_line)
		text_time(o, &r->style, moment);
	for (size_t i = 0; i < desc->n_fields; i++) {
		out_str(o, is_one_line ? " " : i ? "\n" : "");
		text_value(o, &r->style, moment, i);
		if (r->sparks)
			put_sparkline(o, &r->sparks[i], desc->fields[i].type, &moment->values[i]);
	}
	out_char(o, '\n');
}

void readings_show(struct readings *r, const struct event *moment)
{
	if (r->options->format == VIEW_JSON)
		put_json(r->out, moment);
	else if (r->options->format == VIEW_CSV)
		put_csv(r->out, moment);
	else
		put_text(r, moment);
	out_flush(r->out);
}
