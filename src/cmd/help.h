/* help.h - the manual: the pages of docs/, compiled in, and the forms that are made from them and
 * from the commands' option tables. */
#pragma once

#include "base/opt.h"

struct help_page {
	const char *name; /* its file's, without .md */
	const char *text; /* Markdown, starting with "# TITLE" */
};

/* With a NULL name after the last. */
extern const struct help_page help_pages[];

void help_print_man(struct out *o);
void help_print_bash(struct out *o);

/* Those of the options that --help shows. */
struct help_options {
	struct opt *at;
	size_t n, cap;
};

struct help_options help_options_of(const struct opt *opts, struct arena *a);
