/* doctor.h - the parts of vartap doctor: the checks, the trial probe, and the set-up for a group.
 */
#pragma once

#include "base/out.h"
#include "kernel/tracefs.h"

#define DOCTOR_TRACEFS "/sys/kernel/tracing"

enum doctor_status {
	DOCTOR_OK,
	DOCTOR_LIMITED, /* tracing works, but not all of it */
	DOCTOR_FAILED,
	DOCTOR_UNTRIED, /* an earlier failure is in the way */
};

struct doctor_finding {
	const char *name;
	enum doctor_status status;
	const char *detail;
	const char *fix;         /* in words, or NULL */
	struct strings commands; /* the fix as shell lines, where there are any */
};

struct doctor_report {
	struct doctor_finding *at;
	size_t n, cap;
	bool can_trace;
};

/* Runs every check, and then the trial. */
void doctor_examine(struct arena *a, struct doctor_report *out);

struct doctor_trial {
	bool watches_all; /* the same probe could be opened on every process */
	struct err why_not_all;
};

/* Probes a function of this binary in a child process, and compares every hit's values. */
bool doctor_try_probe(struct tracefs *t, struct doctor_trial *out, struct err *e);

/* A shell script, or with `json` its commands and what they expose. It changes nothing. */
bool doctor_print_grant(const char *group, bool json, struct out *o, struct err *e);

void doctor_print_json_list(struct out *o, const char *key, const struct strings *list);
