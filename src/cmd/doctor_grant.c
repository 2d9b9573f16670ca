/* doctor_grant.c - the least set-up that lets a group trace without root.
 *
 * It takes the mount's gid=: on Linux 6.12, the files of a new event ignore a chgrp of events/. */
#include "cmd/doctor.h"
#include "stream/state.h"
#include "view/print.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.-"
#define PROBES DOCTOR_TRACEFS "/uprobe_events"

/* Each is safe to run again. An @ stands for the group. */
static const struct step {
	const char *reason, *command;
	bool needs_name;
} steps[] = {
	{ "The group, which users join with: usermod -aG @ USER",
	  "getent group @ >/dev/null || groupadd --system @", true },
	{ "Define probes, and read the descriptions of events.",
	  "[ -e " PROBES " ] || mount -t tracefs nodev " DOCTOR_TRACEFS },
	{ NULL, "chgrp @ " DOCTOR_TRACEFS },
	{ NULL, "mount -o remount,mode=750,gid=$(stat -c %g " DOCTOR_TRACEFS ") " DOCTOR_TRACEFS },
	{ NULL, "chmod g+w " PROBES },
	{ "Open events on one's own processes.",
	  "[ \"$(cat /proc/sys/kernel/perf_event_paranoid)\" -le 2 ] || "
	  "sysctl -w kernel.perf_event_paranoid=2" },
	{ "Keep the plans of lasting probes.", "mkdir -p " STATE_FOLDER },
	{ NULL, "chgrp @ " STATE_FOLDER },
	{ NULL, "chmod 1775 " STATE_FOLDER },
};

static const char *exposures[] = {
	"Members can read the memory of their own processes, as a debugger can.",
	"Members can list, add and delete anyone's uprobes, and see how often each was hit.",
	"Members can read all of tracefs, with whatever root traces into the kernel's buffers.",
	"A member's probe fires in other users' processes if root enables it, and can crash them.",
	"If perf_event_paranoid was above 2, every user gains perf events on their own processes.",
};

static const char *with_group(const char *text, const char *group, struct arena *a)
{
	struct out o = { 0 };

	for (; *text; text++) {
		if (*text == '@')
			out_str(&o, group);
		else
			out_char(&o, *text);
	}
	return out_take(&o, a);
}

static bool applies(const struct step *step, const char *group)
{
	return !step->needs_name || group[strspn(group, DIGITS)];
}

static void print_script(const char *group, struct arena *a, struct out *o)
{
	out_printf(o,
		   "#!/bin/sh\n"
		   "# Lets the group %s trace its members' own processes. Run it as root, at each "
		   "boot.\n#\n# What it exposes:\n",
		   group);
	for (size_t i = 0; i < COUNT(exposures); i++)
		out_printf(o, "# - %s\n", exposures[i]);
	out_str(o, "set -e\n");
	for (size_t i = 0; i < COUNT(steps); i++) {
		if (!applies(&steps[i], group))
			continue;
		if (steps[i].reason)
			out_printf(o, "\n# %s\n", with_group(steps[i].reason, group, a));
		out_printf(o, "%s\n", with_group(steps[i].command, group, a));
	}
}

static void print_json(const char *group, struct arena *a, struct out *o)
{
	struct strings commands = { 0 };

	for (size_t i = 0; i < COUNT(steps); i++)
		if (applies(&steps[i], group))
			*ARENA_PUSH(a, &commands) = with_group(steps[i].command, group, a);
	out_str(o, "{\"group\":");
	print_json_text(o, group);
	doctor_print_json_list(o, "commands", &commands);
	doctor_print_json_list(o, "exposes", &(struct strings){ exposures, COUNT(exposures) });
	out_str(o, "}\n");
}

bool doctor_print_grant(const char *group, bool json, struct out *o, struct err *e)
{
	struct arena a = { 0 };

	/* The name goes into commands that root will run. */
	if (!*group || *group == '-' || group[strspn(group, NAME_CHARACTERS)]) {
		err_set(e, ERR_USAGE, "'%s' is not a plain group name", group);
		return err_remedy(e,
				  "use letters, digits, '_', '.' and '-', or the group's number");
	}
	(json ? print_json : print_script)(group, &a, o);
	arena_free(&a);
	return true;
}
