/* recordings.c - targets for tracefs format files and perf.data. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "event/kernel_format.h"
#include "fuzz.h"
#include "perfdata/reader.h"
#include "view/json.h"
#include "view/perf_script.h"
#include "view/text.h"

static void print_hit(const struct event *event, struct out *o)
{
	text_event(o, &(struct text_style){ 0 }, event);
	json_event(o, event);
}

/* The input is the format's text, a NUL, and a record. */
void fuzz_format(struct bytes input, struct arena *a)
{
	char *text = fuzz_text(input);
	size_t used = MIN(strlen(text) + 1, input.n);
	struct event event = { .comm = "comm" };
	struct out o = { 0 };
	struct err e;
	struct format *format = kernel_format_parse("group", text, a, &e);

	free(text);
	if (format &&
	    kernel_format_decode(format, (struct bytes){ input.at + used, input.n - used }, &event))
		print_hit(&event, &o);
	out_take(&o, a);
}

void fuzz_perfdata(struct bytes input, struct arena *a)
{
	int fd = memfd_create("perf.data", MFD_CLOEXEC);
	struct event event;
	struct out o = { 0 };
	struct err e;

	DEMAND(fd >= 0 && file_write_all(fd, input.at, input.n));

	struct source *source = reader_open(arena_printf(a, "/proc/self/fd/%d", fd), &e);
	close(fd);
	if (!source)
		return;

	struct perf_script perftext = { .info = source->info, .arena = a };
	while (source->next(source, &event, &e) && event.kind != EVENT_END) {
		o.len = 0;
		if (event.kind == EVENT_HIT) {
			print_hit(&event, &o);
			perf_script_event(&perftext, &o, &event);
		}
	}
	out_take(&o, a);
	source->close(source);
}
