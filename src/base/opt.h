/* opt.h - one table drives option parsing and --help. It takes what perf takes: -abc, -pPID,
 * --name VALUE, --name=VALUE, a long name cut short, and --no-NAME for a flag. */
#pragma once

#include "base/out.h"

enum opt_kind {
	OPT_END,
	OPT_FLAG,    /* bool */
	OPT_TEXT,    /* const char * */
	OPT_LIST,    /* struct strings, one entry each time the option is given */
	OPT_NUMBER,  /* uint64_t */
	OPT_SIZE,    /* uint64_t bytes */
	OPT_SECONDS, /* uint64_t nanoseconds; a bare number is seconds */
	OPT_MILLIS,  /* uint64_t nanoseconds; a bare number is milliseconds */
	OPT_CALL,    /* `call` gets the field at `offset` and the argument, or NULL */
	OPT_INCLUDE, /* the options of `table`, for the struct at `offset` */
	OPT_IGNORED, /* see OPT_IGNORE() */
	OPT_REFUSED, /* see OPT_REFUSE() */
};

/* The kind of input that an option makes sense for. */
enum opt_input {
	OPT_ANY_INPUT,
	OPT_LIVE,
	OPT_RECORDING,
	OPT_INPUTS,
};

typedef bool opt_call(void *field, const char *arg, struct arena *a, struct err *e);

/* Where two rows have the same letter or name, the earlier one wins. */
struct opt {
	char letter;
	const char *name;
	/* The argument's name in the help; NULL if there is none. "[ARG]" is optional, and takes a
	 * next word that is no option; "[=ARG]" is optional and must be attached. */
	const char *arg;
	enum opt_kind kind;
	size_t offset;
	const char *help; /* NULL keeps it out of the help */
	opt_call *call;
	const struct opt *table;
	enum opt_input only_for; /* in an OPT_INCLUDE, it holds for the whole table */
};

#define OPT_TABLE(rows, at)                                          \
	{                                                            \
		.kind = OPT_INCLUDE, .table = (rows), .offset = (at) \
	}
#define OPT_LIVE_TABLE(rows, at)                                                           \
	{                                                                                  \
		.kind = OPT_INCLUDE, .table = (rows), .offset = (at), .only_for = OPT_LIVE \
	}

/* perf's flags that cannot change the result, and those that vartap lacks, with what to do instead
 * or NULL. `names` is like "-B/--big-num --scale --affinity= --aio[=]", where "=" follows a flag
 * that takes a value and "[=]" one that may. */
#define OPT_IGNORE(names)                            \
	{                                            \
		.kind = OPT_IGNORED, .name = (names) \
	}
#define OPT_REFUSE(names, remedy)                                      \
	{                                                              \
		.kind = OPT_REFUSED, .name = (names), .help = (remedy) \
	}

struct opt_parser {
	const struct opt *opts;
	void *args;
	/* Gets `args` and each plain word. If NULL, the first plain word starts `rest`. */
	opt_call *word;
	/* Out: the words after "--", with a NULL after the last. */
	char **rest;
	bool wants_help;
	/* Out: the first option given that is only for each kind of input, as it was typed. */
	const char *first_only_for[OPT_INPUTS];
};

bool opt_parse(struct opt_parser *p, char **words, struct arena *a, struct err *e);
void opt_print_help(const struct opt *opts, struct out *o);

/* Calls `visit` for every row, those of included tables too. */
void opt_each(const struct opt *opts, void (*visit)(const struct opt *, void *), void *context);

/* Appends the pieces of `text` between commas. Commas inside brackets or quotes do not count. */
void opt_split_list(const char *text, struct arena *a, struct strings *list);
