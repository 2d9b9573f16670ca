#include "live/huge_text.h"

#include <glob.h>
#include <strings.h>

/* What follows `name`, past any quotes, spaces and one equals sign or colon. */
static const char *value_after(const char *at, const char *name)
{
	return at + strlen(name) + strspn(at + strlen(name), " \t\"'=:");
}

static bool names_large_pages(const char *text)
{
	for (; text && (text = strstr(text, "largepages")); text++)
		if (!str_starts(value_after(text, "largepages"), "off"))
			return true;
	return false;
}

/* The value of the option at `i`, as "--name=VALUE" or "--name VALUE". */
static const char *option_value(const struct strings *args, size_t i)
{
	const char *equals = strchr(args->at[i], '=');

	return equals ? equals + 1 : i + 1 < args->n ? args->at[i + 1] : "";
}

static const char *interpreter_line(const struct invocation *call, struct arena *a)
{
	const char *text = invocation_read(call, call->program, a);

	return str_starts(text, "#!") ? arena_strndup(a, text, strcspn(text, "\n")) : "";
}

static bool node_is_on(const struct invocation *call, struct arena *a)
{
	for (size_t i = 1; i < call->args.n; i++) {
		const char *arg = call->args.at[i], *value = option_value(&call->args, i);

		if (str_starts(arg, "--use") && strstr(arg, "largepages") &&
		    !str_equal(value, "off"))
			return true;
		if ((str_starts(arg, "--env-file") ||
		     str_starts(arg, "--experimental-config-file")) &&
		    names_large_pages(invocation_read(call, value, a)))
			return true;
	}
	return names_large_pages(invocation_variable(call, "NODE_OPTIONS")) ||
	       names_large_pages(interpreter_line(call, a));
}

#define PHP_SETTING "opcache.huge_code_pages"

/* Takes an ini file, or the text of -d. */
static bool sets_huge_code_pages(const char *text)
{
	static const char *const noes[] = { "0", "off", "false", "no", "\n", "\r" };

	for (const char *at = text; (at = strstr(at, PHP_SETTING)); at++) {
		const char *line = at, *value = value_after(at, PHP_SETTING);
		bool is_on = true;

		while (line > text && line[-1] != '\n')
			line--;
		for (size_t i = 0; i < COUNT(noes); i++)
			is_on &= strncasecmp(value, noes[i], strlen(noes[i])) != 0;
		if (is_on && !memchr(line, ';', (size_t)(at - line)))
			return true;
	}
	return false;
}

static bool any_file_sets(const struct invocation *call, const char *pattern, struct arena *a)
{
	const char *prefix = *pattern == '/' ? call->root : arena_printf(a, "%s/", call->folder);
	glob_t found = { 0 };
	bool sets = false;

	if (glob(arena_printf(a, "%s%s", prefix, pattern + (*pattern == '/')), GLOB_NOSORT, NULL,
		 &found) != 0)
		return false;
	for (size_t i = 0; i < found.gl_pathc && !sets; i++) {
		struct arena scratch = { 0 };
		const char *path = found.gl_pathv[i] + strlen(prefix) - (*pattern == '/');

		sets = sets_huge_code_pages(invocation_read(call, path, &scratch));
		arena_free(&scratch);
	}
	globfree(&found);
	return sets;
}

/* `places` are files or folders, with colons between them. */
static bool any_place_sets(const struct invocation *call, const char *places, struct arena *a)
{
	for (const char *at = places; at && *at; at += *at == ':') {
		const char *place = arena_strndup(a, at, strcspn(at, ":"));

		if (*place && (sets_huge_code_pages(invocation_read(call, place, a)) ||
			       any_file_sets(call, arena_printf(a, "%s/*.ini", place), a)))
			return true;
		at += strlen(place);
	}
	return false;
}

/* Which ini files a build reads is compiled in, so those of every usual build count. */
static bool php_is_on(const struct invocation *call, struct arena *a)
{
	static const char usual[] =
		"/etc/php.ini:/etc/php*:/etc/php*/*:/etc/php*/*/*:/etc/php*/*/*/conf.d:"
		"/usr/local/lib/php.ini:/usr/local/etc/php*:/usr/local/etc/php/conf.d:"
		"/etc/opt/*/php*:/etc/opt/*/php*/php.d";
	bool reads_usual = true;

	for (size_t i = 1; i < call->args.n; i++) {
		const char *arg = call->args.at[i];

		reads_usual &= !str_equal(arg, "-n");
		if (sets_huge_code_pages(arg) ||
		    (str_starts(arg, "-c") &&
		     any_place_sets(call, arg[2] ? arg + 2 : option_value(&call->args, i), a)) ||
		    (str_starts(arg, "--php-ini") &&
		     any_place_sets(call, option_value(&call->args, i), a)))
			return true;
	}
	return sets_huge_code_pages(interpreter_line(call, a)) ||
	       (reads_usual &&
		(any_place_sets(call, invocation_variable(call, "PHPRC"), a) ||
		 any_place_sets(call, invocation_variable(call, "PHP_INI_SCAN_DIR"), a) ||
		 any_place_sets(call, usual, a)));
}

static bool hugetlbfs_is_on(const struct invocation *call, struct arena *a)
{
	const char *segments = invocation_variable(call, "HUGETLB_ELFMAP");

	(void)a;
	return segments ? strcasecmp(segments, "no") != 0
			: invocation_variable(call, "HUGETLB_FORCE_ELFMAP") != NULL;
}

static const struct huge_text node = { .setting = "--use-largepages", .is_on = node_is_on },
			      php = { .setting = PHP_SETTING, .is_on = php_is_on },
			      hugetlbfs = { .setting = "HUGETLB_ELFMAP", .is_on = hugetlbfs_is_on };

/* Both export their symbols to extensions, so stripping does not hide them. */
static bool exports(struct module *m, const char *name)
{
	struct bytes names = elf_dynamic_symbols(m->elf).names;

	return names.n && memmem(names.at, names.n, name, strlen(name) + 1);
}

const struct huge_text *huge_text_of_program(struct module *m)
{
	if (m->elf->is_library)
		return NULL;
	if (elf_section(m->elf, "lpstub") && exports(m, "node_module_register"))
		return &node;
	return exports(m, "php_module_startup") ? &php : NULL;
}

const struct huge_text *huge_text_of_library(const char *path)
{
	if (str_starts(path_base(path), "libhugetlbfs"))
		return &hugetlbfs;
	return str_equal(path_base(path), "opcache.so") ? &php : NULL;
}
