#include "stats/stack_keys.h"

#include <inttypes.h>

#include "value/print.h"

enum event_key_origin stack_keys_named(const char *name)
{
	if (str_equal(name, "caller"))
		return EVENT_KEY_OF_CALLER;
	return str_equal(name, "stack") ? EVENT_KEY_OF_STACK : EVENT_KEY_OF_VALUES;
}

size_t stack_keys_probed_frame(const struct event *hit)
{
	for (size_t i = 0; hit->desc->func && i < hit->n_stack; i++) {
		if (hit->stack[i].func && str_equal(hit->stack[i].func, hit->desc->func))
			return i;
		if (!hit->stack[i].is_inlined)
			break;
	}
	return 0;
}

static void put_name(struct out *o, const struct event_frame *frame, bool as_json)
{
	void (*put)(struct out *, const char *) = as_json ? print_json_piece : out_safe;

	out_str(o, as_json ? "\"" : "");
	if (frame->func) {
		put(o, frame->func);
	} else if (frame->dso) {
		put(o, path_base(frame->dso));
		out_printf(o, "+0x%" PRIx64, frame->func_offset);
	} else {
		out_printf(o, "0x%" PRIx64, frame->address);
	}
	out_str(o, as_json ? "\"" : "");
}

bool stack_keys_print(struct out *o, enum event_key_origin origin, const struct event *hit,
		      bool as_json)
{
	size_t first = stack_keys_probed_frame(hit) + (origin == EVENT_KEY_OF_CALLER);

	if (first >= hit->n_stack)
		return false;
	if (origin == EVENT_KEY_OF_CALLER) {
		put_name(o, &hit->stack[first], as_json);
		return true;
	}
	out_str(o, as_json ? "[" : "");
	for (size_t i = first; i < hit->n_stack; i++) {
		out_str(o, i == first ? "" : as_json ? "," : " < ");
		put_name(o, &hit->stack[i], as_json);
	}
	out_str(o, as_json ? "]" : hit->stack_is_cut ? " < ..." : "");
	return true;
}
