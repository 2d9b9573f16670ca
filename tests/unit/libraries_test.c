#include "elf/loader.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "check.h"

TEST(short_names)
{
	static const struct {
		const char *name, *path;
		bool matches;
	} rows[] = {
		{ "libc", "/lib/libc.so.6", true },
		{ "c", "/lib/libc.so.6", true },
		{ "libc.so", "/lib/libc.so.6", true },
		{ "libc.so.6", "/lib/libc.so.6", true },
		{ "libc", "/lib/libc-2.28.so", true },
		{ "c", "/lib/libc-2.28.so", true },
		{ "glib", "/lib/libglib-2.0.so.0", true },
		{ "lua5.4", "/lib/liblua5.4.so.0.0.0", true },
		{ "liblua5.4.so.0", "/lib/liblua5.4.so.0.0.0", true },
		{ "libc.so.6", "/lib/libc-2.28.so", false },
		{ "libc", "/lib/libcap.so.2", false },
		{ "libc", "/lib/libc-client.so.1", false },
		{ "libc", "/lib/libc.a", false },
		{ "libz.so.1", "/lib/libz.so.12", false },
		{ "lua5", "/lib/liblua5.4.so.0", false },
		{ "", "/lib/lib.so", false },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_EQ(t, rows[i].name, loader_name_matches(rows[i].name, rows[i].path),
			 rows[i].matches);
}

TEST(installed)
{
	CHECK_HAS(t, "c", loader_find_installed("c", &t->arena), "/libc.so.6");
	CHECK_HAS(t, "libm", loader_find_installed("libm", &t->arena), "/libm.so.6");
	CHECK(t, "absent", !loader_find_installed("no-such-library", &t->arena));
}

TEST(commands)
{
	setenv("PATH", "/nowhere:/:/bin", 1);
	CHECK_STR(t, "searched", loader_find_command("sh", &t->arena), "/bin/sh");
	CHECK_STR(t, "slash", loader_find_command("./absent", &t->arena), "./absent");
	CHECK(t, "a folder is no command", !loader_find_command("usr", &t->arena));
}

TEST(scripts)
{
	static const struct {
		const char *text, *program;
	} rows[] = {
		{ "#!/bin/sh\necho", "/bin/sh" },
		{ "#! /bin/sh -e", "/bin/sh" },
		{ "#!/usr/bin/env sh\n", "/bin/sh" },
		{ "#!/usr/bin/env -S -u A B=1 sh -e\n", "/bin/sh" },
		{ "#!/usr/bin/env no-such-command\n", "/usr/bin/env" },
		{ "#!\n/bin/sh", NULL },
		{ "plain text", NULL },
	};

	setenv("PATH", "/bin", 1);
	for (size_t i = 0; i < COUNT(rows); i++) {
		char path[] = "/tmp/vartap-script-XXXXXX";
		int fd = mkstemp(path);

		CHECK(t, "written", file_write_all(fd, rows[i].text, strlen(rows[i].text)));
		CHECK_STR(t, rows[i].text, loader_program_of(path, &t->arena),
			  rows[i].program ? rows[i].program : path);
		close(fd);
		unlink(path);
	}
}
