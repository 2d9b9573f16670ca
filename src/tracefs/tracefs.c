#include "tracefs/tracefs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/glob.h"
#include "base/notice.h"
#include "base/sort.h"
#include "host/features.h"
#include "host/permission.h"
#include "host/proc.h"
#include "perf/syscall.h"

#define TRACEFS_MAGIC 0x74726163
#define USUAL_MOUNT "/sys/kernel/tracing"
#define PROBES "uprobe_events"
#define KPROBES "kprobe_events"
/* The calls that one kretprobe can wait for at once. The default is too few for one that sleeps. */
#define KRETPROBE "r2048"
#define MAX_FILE_BYTES (1 << 28)
#define WRITE_BYTES 4096 /* what the kernel parses at a time */
#define TRIAL_EVENT "vartap_trial"

static bool try_mount_point(struct tracefs *t, const char *path)
{
	struct statfs fs;
	int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return false;
	if (fstatfs(dir, &fs) != 0 || fs.f_type != TRACEFS_MAGIC) {
		close(dir);
		return false;
	}
	*t = (struct tracefs){ .dir = dir, .path = path };
	return true;
}

static bool try_listed_mounts(struct tracefs *t)
{
	static char path[PATH_MAX];
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	bool found = false;

	if (!mounts)
		return false;
	for (const struct mntent *m; !found && (m = getmntent(mounts));) {
		bool is_debugfs = str_equal(m->mnt_type, "debugfs");

		if (!is_debugfs && !str_equal(m->mnt_type, "tracefs"))
			continue;
		snprintf(path, sizeof(path), "%s%s", m->mnt_dir, is_debugfs ? "/tracing" : "");
		found = try_mount_point(t, path);
	}
	endmntent(mounts);
	return found;
}

bool tracefs_open(struct tracefs *t, struct err *e)
{
	*t = (struct tracefs){ .dir = -1 };
	if (try_mount_point(t, USUAL_MOUNT) || try_listed_mounts(t))
		return true;
	if (mount("nodev", USUAL_MOUNT, "tracefs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0)
		notice_verbose("mounted tracefs on " USUAL_MOUNT);

	int code = errno; /* another run may have mounted it meanwhile */
	return try_mount_point(t, USUAL_MOUNT) || permission_explain_mount(code, USUAL_MOUNT, e);
}

void tracefs_close(struct tracefs *t)
{
	if (t->path)
		close(t->dir);
	*t = (struct tracefs){ .dir = -1 };
}

static char *read_text(struct tracefs *t, const char *path, struct arena *a, struct err *e)
{
	int fd = openat(t->dir, path, O_RDONLY | O_CLOEXEC);
	char *text = fd < 0 ? NULL : file_read_fd(a, fd, MAX_FILE_BYTES, NULL);

	if (!text)
		permission_explain_tracefs(errno, t->path, path, e);
	if (fd >= 0)
		close(fd);
	return text;
}

const char *tracefs_read(struct tracefs *t, const char *path, struct arena *a, struct err *e)
{
	return read_text(t, path, a, e);
}

bool tracefs_event_id(struct tracefs *t, const char *group, const char *name, uint64_t *id,
		      struct err *e)
{
	struct arena a = { 0 };
	const char *text = read_text(t, arena_printf(&a, "events/%s/%s/id", group, name), &a, e);
	bool found = text != NULL;

	if (found) {
		*id = strtoull(text, NULL, 10);
	} else if (e->kind == ERR_NOT_FOUND) {
		err_format(e, ERR_NOT_FOUND, "there is no event %s:%s", group, name);
		err_format_remedy(e, "'vartap list' shows the events at hand");
	}
	arena_free(&a);
	return found;
}

/* Never O_TRUNC: that deletes everyone's probes. */
static int open_probes(struct tracefs *t, const char *file)
{
	return openat(t->dir, file, O_WRONLY | O_APPEND | O_CLOEXEC);
}

bool tracefs_check_writable(struct tracefs *t, struct err *e)
{
	int fd = open_probes(t, PROBES);

	if (fd < 0)
		return permission_explain_tracefs(errno, t->path, PROBES, e);
	close(fd);
	return true;
}

/* 0, or the errno. */
static int write_line_to(struct tracefs *t, const char *file, const char *line)
{
	char whole[WRITE_BYTES];
	size_t length = (size_t)snprintf(whole, sizeof(whole), "%s\n", line);

	if (strlen(line) > kernel_limits_usual.line_text)
		return E2BIG;

	int fd = open_probes(t, file);
	if (fd < 0)
		return errno;

	int code = file_write_all(fd, whole, length) ? 0 : errno;
	close(fd);
	return code;
}

static int write_line(struct tracefs *t, const char *line)
{
	return write_line_to(t, PROBES, line);
}

static bool is_name(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				     "0123456789_-");

	return length && length <= kernel_limits_usual.event_name && !name[length];
}

/* The kernel cuts a line at '#', and splits it at spaces, of which 0xa0 is one. */
static bool is_one_line(const char *text, bool spaces_allowed)
{
	for (const uint8_t *at = (const uint8_t *)text; *at; at++)
		if (*at < ' ' || *at == '#' || *at == 0x7f || *at == 0xa0 ||
		    (*at == ' ' && !spaces_allowed))
			return false;
	return true;
}

const char *tracefs_line(const struct tracefs_probe *probe, struct arena *a)
{
	const char *args = probe->args ? probe->args : "";
	const char *semaphore = probe->semaphore_offset ? arena_printf(a, "(0x%" PRIx64 ")",
								       probe->semaphore_offset)
							: "";

	if (probe->is_kprobe)
		return arena_printf(a, "%s:%s/%s %s%s%s", probe->is_return ? KRETPROBE : "p",
				    probe->group, probe->name, probe->path, *args ? " " : "", args);
	return arena_printf(a, "%c:%s/%s %s:0x%" PRIx64 "%s%s%s", probe->is_return ? 'r' : 'p',
			    probe->group, probe->name, probe->path, probe->offset, semaphore,
			    *args ? " " : "", args);
}

static bool path_can_stand_for(const char *path, int fd)
{
	struct stat named, opened;

	return path && path[0] == '/' && is_one_line(path, false) && stat(path, &named) == 0 &&
	       fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
	       named.st_ino == opened.st_ino;
}

/* Whether another user could make the path lead elsewhere before the kernel looks it up. */
static bool can_be_redirected(const char *path, struct arena *a)
{
	for (const char *end = path; *end;) {
		struct stat st;

		end += 1 + strcspn(end + 1, "/");
		if (lstat(arena_strndup(a, path, (size_t)(end - path)), &st) != 0 ||
		    S_ISLNK(st.st_mode) || (st.st_uid != 0 && st.st_uid != geteuid()) ||
		    (*end && st.st_mode & (S_IWGRP | S_IWOTH) && !(st.st_mode & S_ISVTX)))
			return true;
	}
	return false;
}

/* Other tools read a lasting probe's path, but a temporary one loses nothing without it. */
static bool is_named_by_path(const struct tracefs_probe *probe, int fd, struct arena *a)
{
	return path_can_stand_for(probe->path, fd) &&
	       strlen(tracefs_line(probe, a)) <= kernel_limits_usual.line_text &&
	       !(str_starts(probe->group, "vartap_") && can_be_redirected(probe->path, a));
}

/* An entry of error_log is "[TIME] WHO: error: REASON", "  Command: LINE", and a caret under the
 * fault. Everyone shares the log, so only an entry with our own line counts. */
static const char *logged_reason(struct tracefs *t, const char *line, struct arena *a)
{
	static const char reason_mark[] = "error: ", command_mark[] = "  Command: ";
	const char *before = "", *reason = NULL, *found = NULL;
	struct err ignored;
	char *log =
		tracefs_has(t, TRACEFS_ERROR_LOG) ? read_text(t, "error_log", a, &ignored) : NULL;
	char *rest;

	for (char *at = log ? strtok_r(log, "\n", &rest) : NULL; at;
	     before = at, at = strtok_r(NULL, "\n", &rest)) {
		if (reason) {
			size_t column = strspn(at, " ") - strlen(command_mark);

			found = reason;
			if (column < strlen(line)) {
				while (column && line[column - 1] != ' ')
					column--;
				found = arena_printf(a, "%s, in '%.*s'", reason,
						     (int)strcspn(line + column, " "),
						     line + column);
			}
		}
		reason = NULL;
		/* Old kernels keep only the start of a long line. */
		if (str_starts(at, command_mark) && str_starts(line, at + strlen(command_mark)) &&
		    strstr(before, reason_mark))
			reason = strstr(before, reason_mark) + strlen(reason_mark);
	}
	return found;
}

static bool explain_refusal(struct tracefs *t, const struct tracefs_probe *probe, const char *line,
			    int code, struct arena *a, struct err *e)
{
	if (!tracefs_check_writable(t, e))
		return false;

	const char *reason = logged_reason(t, line, a);
	if (!reason && code == E2BIG)
		reason = "it has too many values, or too large ones";
	if (!reason && code == EEXIST)
		reason = "an event of that name exists";
	err_set(e, ERR_SYSTEM, "the kernel refused the probe %s:%s: %s", probe->group, probe->name,
		reason ? reason : strerror(code));
	if (code == EEXIST)
		return err_remedy(e, "choose another name, or: vartap probe --del %s:%s",
				  probe->group, probe->name);
	if (code == E2BIG)
		return err_remedy(e, "ask for fewer values, or spread them over two probes");
	if (code == ENOENT && access("/proc/self/fd", F_OK) != 0)
		return err_remedy(e, "mount /proc");
	return err_remedy(e, "the line was: %s", line);
}

static bool add_kprobe(struct tracefs *t, const struct tracefs_probe *probe, struct err *e)
{
	struct arena a = { 0 };
	const char *line = tracefs_line(probe, &a);
	int code = is_one_line(probe->path, false) ? write_line_to(t, KPROBES, line) : EINVAL;
	const char *reason = code ? logged_reason(t, line, &a) : NULL;

	if (code && faccessat(t->dir, KPROBES, F_OK, 0) != 0) {
		err_format(e, ERR_UNSUPPORTED,
			   "this kernel has no kprobes: %s/" KPROBES " is missing", t->path);
		err_format_remedy(e, "boot one built with CONFIG_KPROBE_EVENTS=y, or name a "
				     "program or library with -x FILE");
	} else if (code == EACCES || code == EPERM || code == EROFS) {
		permission_explain_tracefs(code, t->path, KPROBES, e);
	} else if ((code == EINVAL || code == ENOENT) &&
		   (!reason || strstr(reason, "register probe") ||
		    strstr(reason, "probed address"))) {
		err_format(e, ERR_UNSAFE,
			   "the kernel allows no probe at %s: it is on the blacklist, is marked "
			   "notrace, or ran only at boot",
			   probe->path);
		err_format_remedy(e, "probe a function that calls it");
	} else if (code) {
		explain_refusal(t, probe, line, code, &a, e);
	}
	arena_free(&a);
	return !code;
}

static bool check_name(const char *name, struct err *e)
{
	if (is_name(name))
		return true;
	err_set(e, ERR_USAGE, "'%s' cannot name an event or a group", name);
	return err_remedy(e, "use up to %zu letters, digits and underscores",
			  kernel_limits_usual.event_name);
}

bool tracefs_add(struct tracefs *t, const struct tracefs_probe *probe, int fd, struct err *e)
{
	struct tracefs_probe bound = *probe;
	struct arena a = { 0 };

	if (!check_name(probe->group, e) || !check_name(probe->name, e))
		return false;
	if (probe->args && !is_one_line(probe->args, true))
		return err_set(e, ERR_UNSAFE, "the values of %s:%s hold a control character or '#'",
			       probe->group, probe->name);
	if (probe->is_kprobe)
		return add_kprobe(t, probe, e);
	if (probe->args && strstr(probe->args, "@+") && !tracefs_has(t, TRACEFS_FILE_OFFSETS)) {
		err_set(e, ERR_UNSUPPORTED,
			"in a uretprobe, this kernel reads globals from the wrong address");
		return err_remedy(e, "leave out --return-mode kernel, or the globals");
	}
	if (!is_named_by_path(probe, fd, &a))
		bound.path = arena_printf(&a, "/proc/self/fd/%d", fd);

	const char *line = tracefs_line(&bound, &a);
	int code = write_line(t, line);
	if (code)
		explain_refusal(t, probe, line, code, &a, e);
	arena_free(&a);
	return !code;
}

int tracefs_try_delete(struct tracefs *t, const char *group, const char *name)
{
	char line[WRITE_BYTES];

	if (!is_name(group) || !is_name(name))
		return ENOENT;
	snprintf(line, sizeof(line), "-:%s/%s", group, name);

	int code = write_line(t, line);
	return code == ENOENT ? write_line_to(t, KPROBES, line) : code;
}

bool tracefs_delete(struct tracefs *t, const char *group, const char *name, struct err *e)
{
	int code = tracefs_try_delete(t, group, name);

	if (!code)
		return true;
	if (!tracefs_check_writable(t, e))
		return false;
	if (code == ENOENT) {
		err_set(e, ERR_NOT_FOUND, "there is no probe %s:%s", group, name);
		return err_remedy(e, "'vartap probe --list' shows the probes");
	}
	if (code != EBUSY)
		return err_errno(e, code, "cannot delete the probe %s:%s", group, name);
	err_set(e, ERR_SYSTEM, "the probe %s:%s is in use", group, name);
	return err_remedy(e, "stop the vartap, perf or ftrace session that has it open");
}

/* p:GROUP/NAME PATH:0xOFFSET[(0xSEMAPHORE)] [ARGS], or with a kprobe's place; cut up in place. */
static bool parse_probe(char *line, bool is_kprobe, struct tracefs_probe *probe)
{
	char *rest = line;
	char *head = strsep(&rest, " "), *place = strsep(&rest, " ");
	char *group = strchr(head, ':'), *name = strchr(head, '/');
	char *offset = !place ? NULL : is_kprobe ? strchr(place, '\0') : strrchr(place, ':');

	if (!group || !name || !offset)
		return false;
	*name = *offset = '\0';
	*probe = (struct tracefs_probe){
		.group = group + 1,
		.name = name + 1,
		.path = place,
		.offset = is_kprobe ? 0 : strtoull(offset + 1, &offset, 16),
		.is_kprobe = is_kprobe,
		.is_return = head[0] == 'r',
		.args = rest ? rest : "",
	};
	if (*offset == '(')
		probe->semaphore_offset = strtoull(offset + 1, NULL, 16);
	return true;
}

/* The kernel serves the list a page at a time, by position: a deletion by another process between
 * two pages hides a line. So read it until it comes out the same twice. */
static char *read_steady_list(struct tracefs *t, const char *file, struct arena *a, struct err *e)
{
	char *text = read_text(t, file, a, e), *before = NULL;

	for (int tries = 0; text && tries < 8 && !(before && str_equal(before, text)); tries++) {
		before = text;
		text = read_text(t, file, a, e);
	}
	return text;
}

static bool list_lines(struct tracefs *t, bool of_kprobes, struct arena *a,
		       struct tracefs_probe_list *out, struct err *e)
{
	char *text = read_steady_list(t, of_kprobes ? KPROBES : PROBES, a, e), *rest;
	struct tracefs_probe probe;

	if (!text)
		return false;
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		if (parse_probe(line, of_kprobes, &probe))
			*ARENA_PUSH(a, out) = probe;
	return true;
}

/* A kernel may have no kprobes, and a user may be allowed only uprobes. */
bool tracefs_list(struct tracefs *t, struct arena *a, struct tracefs_probe_list *out, struct err *e)
{
	struct err ignored;

	list_lines(t, true, a, out, &ignored);
	return list_lines(t, false, a, out, e);
}

/* False with errno set. */
static bool list_folders(struct tracefs *t, const char *path, const char *pattern, struct arena *a,
			 struct strings *out)
{
	int fd = openat(t->dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		return false;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (entry->d_type == DT_DIR && entry->d_name[0] != '.' &&
		    glob_match(pattern, entry->d_name))
			*ARENA_PUSH(a, out) = arena_strdup(a, entry->d_name);
	closedir(dir);
	return true;
}

bool tracefs_groups(struct tracefs *t, const char *group, struct arena *a, struct strings *out,
		    struct err *e)
{
	return list_folders(t, "events", group, a, out) ||
	       permission_explain_tracefs(errno, t->path, "events", e);
}

bool tracefs_events_in(struct tracefs *t, const char *group, const char *name, struct arena *a,
		       struct strings *out, struct err *e)
{
	const char *path = arena_printf(a, "events/%s", group);

	return list_folders(t, path, name, a, out) || errno == ENOENT ||
	       permission_explain_tracefs(errno, t->path, path, e);
}

bool tracefs_events(struct tracefs *t, const char *group, const char *name, struct arena *a,
		    struct strings *out, struct err *e)
{
	struct strings groups = { 0 };
	size_t first = out->n;

	if (!tracefs_groups(t, group, a, &groups, e))
		return false;
	for (size_t i = 0; i < groups.n; i++) {
		size_t next = out->n;

		if (!tracefs_events_in(t, groups.at[i], name, a, out, e))
			return false;
		for (; next < out->n; next++)
			out->at[next] = arena_printf(a, "%s:%s", groups.at[i], out->at[next]);
	}
	if (out->n > first)
		sort(out->at + first, out->n - first, sizeof(*out->at), sort_by_string);
	return true;
}

/* False if there is no such file. */
static bool read_profile(struct tracefs *t, bool of_kprobes,
			 bool (*visit)(void *context, const char *name, uint64_t hits),
			 void *context, bool *wants_more)
{
	int fd = openat(t->dir, of_kprobes ? "kprobe_profile" : "uprobe_profile",
			O_RDONLY | O_CLOEXEC);
	char text[4 * PATH_MAX], *words;
	size_t n = 0;
	bool goes_on = true;

	if (fd < 0)
		return false;
	for (ssize_t got; goes_on && (got = read(fd, text + n, sizeof(text) - n)) > 0;) {
		char *line = text, *end = text + n + got;

		for (char *newline; goes_on && (newline = memchr(line, '\n', (size_t)(end - line)));
		     line = newline + 1) {
			*newline = '\0';

			const char *name = strtok_r(line, " ", &words);
			if (!of_kprobes) /* that was the path */
				name = strtok_r(NULL, " ", &words);
			goes_on =
				!name || !words || visit(context, name, strtoull(words, NULL, 10));
		}
		n = (size_t)(end - line);
		memmove(text, line, n);
	}
	close(fd);
	*wants_more = goes_on;
	return true;
}

bool tracefs_profile(struct tracefs *t,
		     bool (*visit)(void *context, const char *name, uint64_t hits), void *context)
{
	bool wants_more = false, exists = read_profile(t, false, visit, context, &wants_more);

	if (wants_more)
		read_profile(t, true, visit, context, &wants_more);
	return exists;
}

/* "+8(+0(%di)):x64[4]" follows one pointer, and reads four words. */
uint16_t tracefs_count_words(const char *args)
{
	const unsigned usual_string_words = 16;
	unsigned long n = 0;

	for (const char *at = args; *at; at++) {
		if (*at == '(' || *at == '@' || (*at == '$' && str_starts(at, "$stack")))
			n++;
		else if (*at == '[')
			n += MAX(strtoul(at + 1, NULL, 10), 1) - 1;
		else if (*at == ':' && (str_starts(at, ":string") || str_starts(at, ":ustring") ||
					str_starts(at, ":symstr")))
			n += usual_string_words;
	}
	return (uint16_t)MIN(n, UINT16_MAX);
}

void tracefs_own_group(char group[64])
{
	struct process_identity self = proc_self();

	snprintf(group, 64, "vartap_%" PRIu64 "_%u_%" PRIu64, self.pid_namespace, self.pid,
		 self.start_ticks);
}

/* Trial probes lie in our own file's header. They are never opened, so no code is changed. */
static const struct {
	const char *name;
	const char *lines[2]; /* what follows "PATH:" */
} features[] = {
	[TRACEFS_MULTI_SITE] = { "multi-site",
				 { "0x0", "0x0000000000000004" } }, /* as it is listed */
	[TRACEFS_IMMEDIATES] = { "immediates", { "0x0 a=\\1:u8" } },
	[TRACEFS_ARRAYS] = { "arrays", { "0x0 a=+0($stack):x8[2]" } },
	[TRACEFS_SEMAPHORES] = { "semaphores", { "0x8(0x10)" } },
	[TRACEFS_ERROR_LOG] = { "error-log" },
	[TRACEFS_FILE_OFFSETS] = { "file-offsets" },
	[TRACEFS_SYMSTR] = { "symstr" },
};

static bool try_lines(struct tracefs *t, const char *const lines[2])
{
	struct arena a = { 0 };
	char group[64];
	int code = 0;

	tracefs_own_group(group);

	const char *head = arena_printf(&a, ":%s/" TRIAL_EVENT " /proc/self/exe:", group);
	for (size_t i = 0; i < 2 && lines[i] && !code; i++)
		code = write_line(t, arena_printf(&a, "p%s%s", head, lines[i]));
	/* A kernel without multi-site events lets the second line replace the first, so nothing is
	 * left once that is deleted. */
	if (lines[1] && !code)
		write_line(t, arena_printf(&a, "-%s%s", head, lines[1]));

	bool was_left = tracefs_try_delete(t, group, TRIAL_EVENT) != ENOENT;
	arena_free(&a);
	/* A caller who may not write at all gets the real error from tracefs_add(). */
	return code ? code == EACCES || code == EPERM || code == EROFS : was_left;
}

static __attribute__((noinline)) void trial_site(void)
{
	__asm__ volatile("nop");
}

/* Only a hit shows what is read, so this trial probes a function of our own. It reads the second
 * byte of our ELF header; a kernel that adds the offset twice gets the third. */
static bool try_file_offsets(struct tracefs *t)
{
	uintptr_t header = getauxval(AT_PHDR) & ~(getauxval(AT_PAGESZ) - 1);
	struct perf_event_attr attr = perf_dummy_attr();
	struct perf_reading hits = { 0 };
	struct arena a = { 0 };
	struct err ignored;
	char group[64];
	int fd = -1;

	tracefs_own_group(group);
	write_line(t, arena_printf(&a,
				   "p:%s/" TRIAL_EVENT " /proc/self/exe:0x%" PRIxPTR " byte=@+1:u8",
				   group, (uintptr_t)trial_site - header));
	attr.type = PERF_TYPE_TRACEPOINT;
	attr.flags &= ~(uint64_t)PERF_ATTR_DISABLED;
	if (tracefs_event_id(t, group, TRIAL_EVENT, &attr.config, &ignored))
		fd = perf_open(&attr, 0, -1, -1, false);
	if (fd >= 0 && perf_set_filter(fd, arena_printf(&a, "byte == %d", 'E'))) {
		trial_site();
		perf_read(fd, 0, 0, &hits);
	}
	if (fd >= 0)
		close(fd);
	tracefs_try_delete(t, group, TRIAL_EVENT);
	arena_free(&a);
	return hits.count != 0;
}

static bool is_in_readme(struct tracefs *t, const char *word)
{
	struct arena a = { 0 };
	struct err ignored;
	const char *text = read_text(t, "README", &a, &ignored);
	bool is_there = text && strstr(text, word);

	arena_free(&a);
	return is_there;
}

static bool try_feature(struct tracefs *t, enum tracefs_feature feature)
{
	if (feature == TRACEFS_ERROR_LOG)
		return faccessat(t->dir, "error_log", F_OK, 0) == 0;
	if (feature == TRACEFS_FILE_OFFSETS)
		return try_file_offsets(t);
	if (feature == TRACEFS_SYMSTR)
		return is_in_readme(t, "symstr");
	return try_lines(t, features[feature].lines);
}

bool tracefs_has(struct tracefs *t, enum tracefs_feature feature)
{
	unsigned bit = 1u << feature;

	if (!(t->features_tried & bit) && !features_is_disabled(features[feature].name)) {
		t->features_found |= try_feature(t, feature) ? bit : 0;
	}
	t->features_tried |= bit;
	return t->features_found & bit;
}
