#include "host/invocation.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "elf/open_in_root.h"

#define MAX_LIST_BYTES (8 << 20)
#define MAX_STRINGS 65536
#define MAX_STRING_BYTES 4096
#define MAX_FILE_BYTES (256 << 10)
#define BLOCKING_TRIES 200

static void add_all(struct strings *list, char *const *from, struct arena *a)
{
	for (; *from; from++)
		*ARENA_PUSH(a, list) = *from;
}

struct invocation invocation_of_command(char *const *argv, const char *program, struct arena *a)
{
	struct invocation call = { .program = program, .root = "/", .folder = "." };

	add_all(&call.args, argv, a);
	add_all(&call.environment, environ, a);
	return call;
}

static struct invocation seen_from(uint32_t pid, struct arena *a)
{
	return (struct invocation){ .program = "",
				    .root = arena_printf(a, "/proc/%u/root/", pid),
				    .folder = arena_printf(a, "/proc/%u/cwd", pid) };
}

static struct strings read_list(uint32_t pid, const char *name, struct arena *a)
{
	struct strings list = { 0 };
	size_t size = 0;
	const char *text =
		file_read(a, arena_printf(a, "/proc/%u/%s", pid, name), MAX_LIST_BYTES, &size);

	for (size_t at = 0; text && at < size; at += strlen(text + at) + 1)
		*ARENA_PUSH(a, &list) = text + at;
	return list;
}

struct invocation invocation_of_process(uint32_t pid, struct arena *a)
{
	struct invocation call = seen_from(pid, a);

	call.args = read_list(pid, "cmdline", a);
	call.environment = read_list(pid, "environ", a);
	return call;
}

static const char *peek_string(int memory, uint64_t address, struct arena *a)
{
	char text[MAX_STRING_BYTES];
	ssize_t n = pread(memory, text, sizeof(text), (off_t)address);

	return n > 0 ? arena_strndup(a, text, strnlen(text, (size_t)n)) : "";
}

static struct strings peek_list(int memory, uint64_t address, struct arena *a)
{
	struct strings list = { 0 };
	uint64_t string;

	while (list.n < MAX_STRINGS &&
	       pread(memory, &string, 8, (off_t)(address + 8 * list.n)) == 8 && string) {
		const char *text = peek_string(memory, string, a);

		*ARENA_PUSH(a, &list) = text;
	}
	return list;
}

/* "NUMBER ARG1 ARG2 ...", or "running" until the thread has gone to sleep. */
static char *read_system_call(uint32_t tid, struct arena *a)
{
	const char *path = arena_printf(a, "/proc/%u/syscall", tid);
	char *text = file_read(a, path, MAX_STRING_BYTES, NULL);

	for (int tries = 0; text && *text == 'r' && tries < BLOCKING_TRIES; tries++) {
		poll(NULL, 0, 1);
		text = file_read(a, path, MAX_STRING_BYTES, NULL);
	}
	return text;
}

bool invocation_pending(uint32_t tid, struct arena *a, struct invocation *out)
{
	char *text = read_system_call(tid, a);
	uint64_t words[5] = { 0 };

	for (size_t i = 0; text && i < COUNT(words); i++)
		words[i] = strtoull(text, &text, 0);
	if (words[0] != SYS_execve && words[0] != SYS_execveat)
		return false;

	const uint64_t *args = words + (words[0] == SYS_execve ? 1 : 2);
	int memory = open(arena_printf(a, "/proc/%u/mem", tid), O_RDONLY | O_CLOEXEC);
	if (memory < 0)
		return false;
	*out = seen_from(tid, a);
	out->program = peek_string(memory, args[0], a);
	out->args = peek_list(memory, args[1], a);
	out->environment = peek_list(memory, args[2], a);
	close(memory);
	return true;
}

const char *invocation_variable(const struct invocation *call, const char *name)
{
	for (size_t i = 0; i < call->environment.n; i++)
		if (str_starts(call->environment.at[i], name) &&
		    call->environment.at[i][strlen(name)] == '=')
			return call->environment.at[i] + strlen(name) + 1;
	return NULL;
}

const char *invocation_read(const struct invocation *call, const char *path, struct arena *a)
{
	int fd = *path == '/' ? rooted_open(call->root, path)
			      : rooted_open(NULL, arena_printf(a, "%s/%s", call->folder, path));

	if (fd < 0)
		return "";

	char *text = arena_alloc(a, MAX_FILE_BYTES + 1);
	ssize_t n = read(fd, text, MAX_FILE_BYTES);
	close(fd);
	text[MAX(n, 0)] = '\0';
	return text;
}
