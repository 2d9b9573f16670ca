/* doctor.c - vartap doctor: what this host allows, and how to get the rest. */
#include "cmd/doctor.h"

#include <unistd.h>

#include "cmd/cmd.h"
#include "view/print.h"

#define DETAIL_COLUMN 30

struct doctor_args {
	bool json;
	const char *grant;
};

static const struct {
	const char *word, *colour;
} statuses[] = {
	[DOCTOR_OK] = { "ok", "\033[32m" },
	[DOCTOR_LIMITED] = { "limited", "\033[33m" },
	[DOCTOR_FAILED] = { "failed", "\033[31m" },
	[DOCTOR_UNTRIED] = { "untried", "\033[2m" },
};

static void print_below(struct out *o, const char *label, const char *text)
{
	out_printf(o, "%*s%s", DETAIL_COLUMN, "", label);
	out_safe(o, text);
	out_char(o, '\n');
}

static void print_text(const struct doctor_report *report, struct out *o)
{
	bool colour = out_has_colour(o);

	for (size_t i = 0; i < report->n; i++) {
		const struct doctor_finding *f = &report->at[i];

		out_printf(o, "%s%-8s%s %-20s ", colour ? statuses[f->status].colour : "",
			   statuses[f->status].word, colour ? "\033[0m" : "", f->name);
		out_safe(o, f->detail);
		out_char(o, '\n');
		if (f->fix)
			print_below(o, "fix: ", f->fix);
		for (size_t j = 0; j < f->commands.n; j++)
			print_below(o, "  $ ", f->commands.at[j]);
	}
	out_printf(o, "\nvartap %s trace here.\n", report->can_trace ? "can" : "cannot");
}

void doctor_print_json_list(struct out *o, const char *key, const struct strings *list)
{
	out_printf(o, ",\"%s\":[", key);
	for (size_t i = 0; i < list->n; i++) {
		out_str(o, i ? "," : "");
		print_json_text(o, list->at[i]);
	}
	out_char(o, ']');
}

static void print_json(const struct doctor_report *report, struct out *o)
{
	out_printf(o, "{\"can_trace\":%s,\"checks\":[", report->can_trace ? "true" : "false");
	for (size_t i = 0; i < report->n; i++) {
		const struct doctor_finding *f = &report->at[i];

		out_printf(o, "%s{\"check\":\"%s\",\"status\":\"%s\",\"detail\":", i ? "," : "",
			   f->name, statuses[f->status].word);
		print_json_text(o, f->detail);
		if (f->fix) {
			out_str(o, ",\"fix\":");
			print_json_text(o, f->fix);
		}
		if (f->commands.n)
			doctor_print_json_list(o, "commands", &f->commands);
		out_char(o, '}');
	}
	out_str(o, "]}\n");
}

static bool doctor_run(struct cmd_call *call, struct err *e)
{
	const struct doctor_args *args = call->args;
	struct doctor_report report = { 0 };
	struct out o;
	bool ok = true;

	if (call->rest && call->rest[0])
		return err_set(e, ERR_USAGE, "doctor takes no arguments, but got '%s'",
			       call->rest[0]);
	out_to_fd(&o, STDOUT_FILENO, "standard output");
	if (args->grant) {
		ok = doctor_print_grant(args->grant, args->json, &o, e);
	} else {
		doctor_examine(call->arena, &report);
		(args->json ? print_json : print_text)(&report, &o);
		call->status = !report.can_trace;
	}
	return out_close(&o, e) && ok;
}

static const struct opt doctor_opts[] = {
	{ 0, "json", NULL, OPT_FLAG, offsetof(struct doctor_args, json), "print one JSON object" },
	{ 0, "grant", "GROUP", OPT_TEXT, offsetof(struct doctor_args, grant),
	  "print the commands that let GROUP trace without root, and what they expose; run none" },
	{ .kind = OPT_INCLUDE, .table = cmd_notice_opts },
	{ 0 },
};

const struct cmd cmd_doctor = {
	.name = "doctor",
	.summary = "check what this host allows, and try a real probe",
	.usage = "vartap doctor [--json]\n"
		 "vartap doctor --grant GROUP\n"
		 "\n"
		 "The exit status is 0 if the trial probe worked. See also 'vartap help hosts'.\n",
	.examples = "vartap doctor\n"
		    "vartap doctor --grant tracing >grant.sh\n",
	.opts = doctor_opts,
	.args_size = sizeof(struct doctor_args),
	.run = doctor_run,
};
