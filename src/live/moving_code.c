#include "live/moving_code.h"

#include <ctype.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/notice.h"
#include "code/address.h"
#include "code/mover.h"
#include "elf/loader.h"

/* Of a library's code. Reading it takes 1 to 2 ms a megabyte, and would delay every run. */
#define MAX_LIBRARY_CODE_BYTES (16 << 20)

/* What the running processes show of one file. */
struct file_survey {
	size_t n_processes, n_moved;
	size_t n_copied_sites, n_reached_sites; /* summed over the processes */
	uint32_t moved_pid;
	const struct probed_site *copied_site;
	struct id_list unmoved;
	struct strings libraries; /* paths that open them */
	struct hash has_library;
};

struct code_survey {
	const struct probed_files *files;
	struct file_survey *by_file;
	struct arena arena;
	uint32_t debugged_pid;
	const struct probed_site *debugged_site;
};

static bool has_debugger(uint32_t pid)
{
	uint64_t tracer = 0;

	return proc_status(pid, "TracerPid:", 10, &tracer) && tracer;
}

static void note_libraries(struct code_survey *s, struct file_survey *f, const struct loaded *l)
{
	for (const struct mapping *m = l->mappings.at; m < l->mappings.at + l->mappings.n; m++) {
		if (!(m->prot & PROT_EXEC) || !m->inode ||
		    mapping_has_inode(m, l->file->module->elf->inode) ||
		    hash_get_u64(&f->has_library, m->inode))
			continue;
		*hash_put_u64(&f->has_library, m->inode) = f;

		const char *root = proc_root(l->pid, &s->arena);
		*ARENA_PUSH(&s->arena, &f->libraries) =
			arena_printf(&s->arena, "%s%s", root ? root : "", m->path);
	}
}

static void survey(void *context, struct loaded *l)
{
	struct code_survey *s = context;
	struct file_survey *f = &s->by_file[l->file - s->files->at];
	bool is_debugged = has_debugger(l->pid), has_moved = loaded_has_copies(l);

	f->n_processes++;
	f->n_moved += has_moved;
	if (!has_moved)
		*ARENA_PUSH(&s->arena, &f->unmoved) = l->pid;
	note_libraries(s, f, l);
	for (const struct probed_site *site = l->file->sites.at;
	     site < l->file->sites.at + l->file->sites.n; site++) {
		if (has_moved && loaded_is_copy(l, site->trap->vaddr)) {
			f->n_copied_sites++;
			f->moved_pid = l->pid;
			f->copied_site = site;
			continue;
		}
		f->n_reached_sites++;
		if (is_debugged && loaded_code_at(l, site) == LOADED_BREAKPOINT) {
			s->debugged_pid = l->pid;
			s->debugged_site = site;
		}
	}
}

static bool is_c_library(const char *path)
{
	const char *name = path_base(path);

	return str_starts(name, "libc.so") || str_starts(name, "libc-") || str_starts(name, "ld-");
}

static uint64_t code_bytes(const struct elf *elf)
{
	uint64_t sum = 0;

	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->n_segments; s++)
		sum += s->type == PT_LOAD && s->flags & PF_X ? s->file_size : 0;
	return sum;
}

const char *moving_code_in_library(const char *path, const char *name, struct hash *harmless,
				   struct arena *a)
{
	struct stat st;
	struct err ignored;

	if (is_c_library(name) || huge_text_of_library(name) || stat(path, &st) != 0 ||
	    !S_ISREG(st.st_mode))
		return NULL;

	uint64_t key[] = { st.st_dev, st.st_ino };
	if (hash_get(harmless, key, sizeof(key)))
		return NULL;

	struct module *m = module_open(path, path, &(struct debug_search){ 0 }, &ignored);
	const char *place =
		m && code_bytes(m->elf) <= MAX_LIBRARY_CODE_BYTES ? mover_find(m, a) : NULL;
	if (m)
		module_close(m);
	if (!place)
		*hash_put(harmless, key, sizeof(key)) = harmless;
	return place ? arena_printf(a, "%s of %s", place, path_base(name)) : NULL;
}

/* Adds the libraries that a program may open by a name among its constants or its arguments. A
 * library's constructor can move the code before any record of its loading is read. */
static void add_plugins(struct module *m, char *const *command, struct arena *a,
			struct strings *libraries)
{
	const struct elf_section *constants = elf_section(m->elf, ".rodata");
	struct bytes imports = elf_dynamic_symbols(m->elf).names;
	const char *root = module_root(m) ? module_root(m) : "";
	int folder_length = (int)(path_base(m->path) - m->path);

	if (!constants || !imports.n || !memmem(imports.at, imports.n, "dlopen", sizeof("dlopen")))
		return;
	for (; command && *command; command++)
		if (strstr(path_base(*command), ".so"))
			*ARENA_PUSH(a, libraries) = *command;

	struct bytes text = elf_bytes_at(m->elf, constants->vaddr);
	const char *start = (const char *)text.at, *end = start + MIN(text.n, constants->size);
	for (const char *at = start; at && (at = memmem(at, (size_t)(end - at), ".so", 3));
	     at = memchr(at, '\0', (size_t)(end - at))) {
		const char *first = at;

		while (first > start && isgraph((unsigned char)first[-1]))
			first--;

		const char *name = arena_strndup(a, first, strnlen(first, (size_t)(end - first)));
		if (strchr(name, '/'))
			*ARENA_PUSH(a, libraries) =
				arena_printf(a, "%s%s", *name == '/' ? root : "", name);
		*ARENA_PUSH(a, libraries) =
			arena_printf(a, "%s%.*s%s", root, folder_length, m->path, path_base(name));
	}
}

static const struct huge_text *setting_of(struct module *m, const struct strings *libraries)
{
	const struct huge_text *setting = huge_text_of_program(m);

	for (size_t i = 0; !setting && !m->elf->is_library && i < libraries->n; i++)
		setting = huge_text_of_library(libraries->at[i]);
	return setting;
}

/* For code that has no known setting, and so may move at any time. */
static bool refuse_mover(struct module *m, char *const *command, struct strings *libraries,
			 struct hash *harmless, struct arena *a, struct err *e)
{
	const char *place = huge_text_of_program(m) ? NULL : mover_find(m, a);

	if (!m->elf->is_library)
		add_plugins(m, command, a, libraries);
	for (size_t i = 0; !place && !m->elf->is_library && i < libraries->n; i++)
		place = moving_code_in_library(libraries->at[i], libraries->at[i], harmless, a);
	if (!place)
		return true;
	err_set(e, ERR_UNSAFE,
		"%s can move its code to other memory, at %s; a breakpoint that is copied along "
		"would kill it",
		m->path, place);
	return err_remedy(e, "turn the move off in the program, and say so with --code-stays");
}

bool moving_code_check_file(struct module *m, struct err *e)
{
	struct arena a = { 0 };
	struct strings libraries = { 0 };
	struct hash harmless = { 0 };

	loader_needed(m->elf, &a, &libraries);

	bool ok = refuse_mover(m, NULL, &libraries, &harmless, &a, e);
	hash_free(&harmless);
	arena_free(&a);
	return ok;
}

static bool command_turns_on(char *const *command, const struct module *m,
			     const struct huge_text *setting, struct arena *a)
{
	const char *path = loader_find_command(command[0], a);
	struct stat program;

	if (!path || stat(loader_program_of(path, a), &program) != 0 ||
	    program.st_ino != m->elf->inode)
		return false;

	struct invocation call = invocation_of_command(command, path, a);
	return setting->is_on(&call, a);
}

static bool check_setting(const struct target *target, const struct module *m,
			  const struct huge_text *setting, const struct file_survey *f,
			  struct arena *a, struct err *e)
{
	const char *who = target->command && command_turns_on(target->command, m, setting, a)
				  ? "the command"
				  : NULL;

	for (size_t i = 0; !who && i < f->unmoved.n; i++) {
		struct arena scratch = { 0 };
		struct invocation call = invocation_of_process(f->unmoved.at[i], &scratch);

		if (setting->is_on(&call, &scratch))
			who = arena_printf(a, "process %u", f->unmoved.at[i]);
		arena_free(&scratch);
	}
	if (!who)
		return true;
	err_set(e, ERR_UNSAFE,
		"%s has %s, which moves the code of %s to huge pages; a breakpoint that is copied "
		"along would kill it",
		who, setting->setting, m->path);
	return err_remedy(e, "run it without that setting; if the setting has no effect there, say "
			     "so with --code-stays");
}

static const char *site_label(const struct probed_site *site, struct arena *a)
{
	return address_label(site->probe->plan->module, site->trap->vaddr, a);
}

static bool check_copied(const struct target *target, const struct module *m,
			 const struct file_survey *f, struct arena *a, struct err *e)
{
	if (!f->n_copied_sites)
		return true;
	err_set(e, ERR_UNSUPPORTED,
		"in process %u, %s no longer lies in the mapping of %s: the program has moved its "
		"code, and no probe reaches the copy",
		f->moved_pid, site_label(f->copied_site, a), m->path);
	if (!f->n_reached_sites && !target->all)
		return err_remedy(
			e, "restart it without the setting that moves its code to huge pages");
	notice_warning("%s", e->cause);
	return true;
}

static bool check_file(const struct target *target, struct module *m, struct file_survey *f,
		       bool is_allowed, const struct huge_text **setting, struct hash *harmless,
		       struct arena *a, struct err *e)
{
	bool may_start = target->all || target->command || !f->n_processes;

	if (!check_copied(target, m, f, a, e))
		return false;
	if (is_allowed)
		return true;
	if (may_start && !m->elf->is_library)
		loader_needed(m->elf, a, &f->libraries);
	*setting = setting_of(m, &f->libraries);
	if (*setting && !check_setting(target, m, *setting, f, a, e))
		return false;
	/* What has stayed in the file after the move is not moved by a later start either. */
	if (!may_start && f->n_moved == f->n_processes && !f->n_copied_sites)
		return true;
	return refuse_mover(m, target->command, &f->libraries, harmless, a, e);
}

bool moving_code_check(const struct target *target, const struct probed_files *files,
		       bool is_allowed, const struct huge_text **settings, struct hash *harmless,
		       struct err *e)
{
	struct code_survey s = { .files = files };
	bool ok = true;

	s.by_file = arena_array(&s.arena, files->n, sizeof(*s.by_file));
	loaded_visit(target, files, survey, &s);
	if (s.debugged_site) {
		err_set(e, ERR_UNSAFE,
			"a debugger has a breakpoint at %s in process %u, and a probe there would "
			"kill the program",
			site_label(s.debugged_site, &s.arena), s.debugged_pid);
		ok = err_remedy(e, "delete that breakpoint, or detach the debugger");
	}
	for (size_t i = 0; i < files->n; i++) {
		ok = ok && check_file(target, files->at[i].module, &s.by_file[i], is_allowed,
				      &settings[i], harmless, &s.arena, e);
		hash_free(&s.by_file[i].has_library);
	}
	arena_free(&s.arena);
	return ok;
}

static void repair(void *has_found, struct loaded *l)
{
	size_t n_found = 0, n_restored = 0;

	if (!loaded_has_copies(l) || has_debugger(l->pid))
		return;
	for (const struct probed_site *site = l->file->sites.at;
	     site < l->file->sites.at + l->file->sites.n; site++) {
		if (loaded_is_copy(l, site->trap->vaddr) &&
		    loaded_code_at(l, site) == LOADED_BREAKPOINT) {
			n_found++;
			n_restored += loaded_restore(l, site);
		}
	}
	*(bool *)has_found |= n_found > 0;
	if (n_found)
		NOTICE_FEW(notice_warning,
			   "process %u moved the code of %s during the run, and copied "
			   "breakpoints along; %s",
			   l->pid, l->file->module->path,
			   n_restored == n_found
				   ? "vartap has taken them out, and sees no hits in the copy"
				   : "it will die if it reaches one, so restart it");
}

bool moving_code_repair(const struct target *target, const struct probed_files *files)
{
	bool has_found = false;

	loaded_visit(target, files, repair, &has_found);
	return has_found;
}

void moving_code_explain_death(int status)
{
	if (status == 128 + SIGTRAP)
		notice_warning(
			"the command died of SIGTRAP, probably in a breakpoint that it copied "
			"with its code; if it moves code to huge pages, turn that off");
}
