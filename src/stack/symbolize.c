#include "stack/symbolize.h"

#include <stdlib.h>

#include "base/notice.h"
#include "base/out.h"
#include "code/folded.h"
#include "demangle/clone_suffix.h"
#include "demangle/demangle.h"
#include "dwarf/lines.h"
#include "dwarf/ranges.h"
#include "dwarf/runtime_names.h"
#include "dwarf/scopes.h"
#include "host/kallsyms.h"

/* The functions that left a stack by jumping to the next one. */

#define MAX_NESTING 64
#define MAX_WORK 50000 /* entries looked at for one answer */

struct tail_call_search {
	struct image_address goal;
	struct tailcalls path,
		first;               /* outermost first: the way being tried, and the first found */
	size_t same_start, same_end; /* how much of `first` all the ways found have in common */
	bool has_found, is_uncertain;
	size_t work;
	struct arena arena;
};

static bool same_place(struct image_address a, struct image_address b)
{
	return a.image == b.image && a.vaddr == b.vaddr;
}

static bool find_scopes(struct tail_call_search *s, struct image_address at,
			struct die_list *scopes)
{
	struct dwarf *dw = module_dwarf(at.image->module, NULL);

	return dw && scopes_at(dw, at.vaddr, &s->arena, scopes);
}

static bool find_entry(struct tail_call_search *s, struct image_address *at)
{
	struct die_list scopes = { 0 };

	if (find_scopes(s, *at, &scopes))
		return ranges_entry(&scopes.at[0], &at->vaddr);

	const struct symbol *symbol =
		symbols_covering(module_symbols(at->image->module), at->vaddr);
	if (symbol)
		at->vaddr = symbol->vaddr;
	return symbol;
}

static bool find_named(struct tail_call_search *s, struct image *image, const char *name,
		       bool is_external, struct image_address *out)
{
	struct symbol_list symbols = { 0 };
	size_t n = 0;

	symbols_named(module_symbols(image->module), name, &s->arena, &symbols);
	for (size_t i = 0; i < symbols.n; i++) {
		const struct symbol *symbol = symbols.at[i];

		if (symbol->kind != SYMBOL_FUNCTION || symbol->is_old_version ||
		    (is_external && !symbol->is_exported) || (n && symbol->vaddr == out->vaddr))
			continue;
		*out = (struct image_address){ image, symbol->vaddr };
		n++;
	}
	return n == 1;
}

enum target {
	TARGET_FOUND,
	TARGET_ELSEWHERE, /* in a third file, from which no way is taken to lead back */
	TARGET_UNKNOWN,
};

static enum target find_target(struct tail_call_search *s, struct image *image,
			       const struct call_site *site, struct image_address *out)
{
	struct die function = site->callee;

	if (function.tag != DW_TAG_subprogram)
		return TARGET_UNKNOWN;
	out->image = image;
	if (ranges_entry(&function, &out->vaddr))
		return TARGET_FOUND;

	const char *name = die_linkage_name(&function);
	if (!name)
		name = die_name(&function);
	if (!name)
		return TARGET_UNKNOWN;
	if (find_named(s, image, name, false, out) || find_named(s, s->goal.image, name, true, out))
		return TARGET_FOUND;
	return symbols_imports(module_symbols(image->module), name) ? TARGET_ELSEWHERE
								    : TARGET_UNKNOWN;
}

static void note_way(struct tail_call_search *s)
{
	const struct tailcalls *way = &s->path, *first = &s->first;
	size_t start = 0, end = 0;

	if (!s->has_found) {
		s->has_found = true;
		s->first = *way;
		s->same_start = s->same_end = way->n;
	}
	while (start < MIN(s->same_start, way->n) &&
	       same_place(way->jumps[start], first->jumps[start]))
		start++;
	while (end < MIN(s->same_end, way->n) &&
	       same_place(way->jumps[way->n - 1 - end], first->jumps[first->n - 1 - end]))
		end++;
	s->same_start = start;
	s->same_end = end;
}

static void enter(struct tail_call_search *s, struct image_address function);

static void follow_jump(struct tail_call_search *s, struct image *image,
			const struct call_site *site)
{
	struct image_address jump = { image, site->vaddr }, next;
	enum target target = find_target(s, image, site, &next);

	if (target == TARGET_UNKNOWN || !site->vaddr || s->path.n == TAILCALLS_MAX) {
		s->is_uncertain = true;
		return;
	}
	for (size_t i = 0; i < s->path.n; i++)
		if (same_place(s->path.jumps[i], jump))
			return;
	s->path.jumps[s->path.n++] = jump;
	if (target == TARGET_FOUND)
		enter(s, next);
	s->path.n--;
}

static void follow_jumps(struct tail_call_search *s, struct image *image, const struct die *scope,
			 unsigned depth)
{
	struct call_site site;
	struct die child;

	DIE_EACH_CHILD(child, scope)
	{
		s->is_uncertain |= ++s->work > MAX_WORK || depth > MAX_NESTING;
		if (s->is_uncertain)
			return;
		if (child.tag == DW_TAG_lexical_block || child.tag == DW_TAG_inlined_subroutine)
			follow_jumps(s, image, &child, depth + 1);
		else if (scopes_call_site(&child, &site) && site.is_tail_call)
			follow_jump(s, image, &site);
	}
}

static void enter(struct tail_call_search *s, struct image_address function)
{
	struct die_list scopes = { 0 };

	if (same_place(function, s->goal))
		note_way(s);
	else if (find_scopes(s, function, &scopes))
		follow_jumps(s, function.image, &scopes.at[0], 0);
	else
		s->is_uncertain = true;
}

static bool find_site(struct tail_call_search *s, struct image_address call, struct call_site *site)
{
	struct die_list scopes = { 0 };
	struct die child;

	find_scopes(s, call, &scopes);
	for (size_t i = scopes.n; i--;) {
		DIE_EACH_CHILD(child, &scopes.at[i])
		{
			if (scopes_call_site(&child, site) && site->vaddr == call.vaddr)
				return true;
		}
	}
	return false;
}

/* `call` is the last byte of a call, and `callee` any address in the frame above it. Both need a
 * module. */
static struct tailcalls tailcalls_between(struct image_address call, struct image_address callee)
{
	struct tail_call_search s = { .goal = callee };
	struct tailcalls found = { 0 };
	struct image_address called;
	struct call_site site;

	if (find_site(&s, call, &site) && find_entry(&s, &s.goal) &&
	    find_target(&s, call.image, &site, &called) == TARGET_FOUND)
		enter(&s, called);
	for (size_t i = s.is_uncertain ? 0 : s.first.n; i--;)
		if (i < s.same_start || s.first.n - i <= s.same_end)
			found.jumps[found.n++] = s.first.jumps[i];
	arena_free(&s.arena);
	return found;
}

/* Names for the addresses of traced processes and of the kernel. */

#define MAX_UNSIZED_FUNCTION 1024
#define MAX_FOLDED_NAMES 3

/* What is known of one address in one file. */
struct symbolized {
	const char *func; /* by the symbols, or NULL */
	uint64_t func_vaddr;
	bool is_folded;             /* `func` names several functions that share this code */
	struct event_frame *frames; /* by the debug info, once it has been asked */
	size_t n_frames;
};

#define MAX_RUNTIME_NAMES 65536 /* stray pointers could fill any table */

struct symbolizer {
	struct tasks *tasks;
	struct mapped_files *images;
	bool no_demangle;
	struct hash names; /* linker names, by their address, as they are shown */
	struct hash tail_calls;
	struct hash runtime_names; /* by image and address */
	bool has_read_kernel;
	struct kallsyms kernel;
	uint64_t kernel_shift; /* from the recorded boot's addresses to this one's */
	struct arena arena;
};

struct symbolizer *symbolizer_new(const struct source_info *info, bool no_demangle)
{
	struct symbolizer *s = heap_alloc(sizeof(*s));

	s->tasks = info->tasks;
	s->images = mapped_files_new(info->tasks, info->modules, info->is_live);
	s->no_demangle = no_demangle;
	return s;
}

void symbolizer_free(struct symbolizer *s)
{
	if (!s)
		return;
	mapped_files_free(s->images);
	hash_free(&s->names);
	hash_free(&s->tail_calls);
	hash_free(&s->runtime_names);
	arena_free(&s->arena);
	free(s);
}

struct mapped_files *symbolizer_images(struct symbolizer *s)
{
	return s->images;
}

static const char *shown_name(struct symbolizer *s, const char *linker_name)
{
	if (s->no_demangle || linker_name[0] != '_')
		return linker_name;

	void **slot = hash_put_u64(&s->names, (uintptr_t)linker_name);
	if (!*slot) {
		struct arena a = { 0 };
		struct demangled d;

		*slot = arena_strdup(&s->arena,
				     demangle(linker_name, &a, &d) ? d.name : linker_name);
		arena_free(&a);
	}
	return *slot;
}

/* The slot that a stub jumps through: named by the jump on x86-64, and on arm64 by the adrp and
 * the load before it. 0 if the code is no stub. */
static uint64_t slot_of_stub(const struct elf *elf, uint64_t vaddr)
{
	uint64_t page = 0, slot = 0;
	struct insn insn;

	for (int i = 0; i < 5 && elf->arch->decode(elf_bytes_at(elf, vaddr), vaddr, &insn); i++) {
		if (insn.address.known && insn.address.base == ARCH_NO_REG)
			slot = (uint64_t)insn.address.offset;
		else if (insn.address.known && page)
			slot = page + (uint64_t)insn.address.offset;
		else if (insn.constant_to != ARCH_NO_REG)
			page = insn.constant;
		if (insn.kind == INSN_INDIRECT_JUMP)
			return slot;
		vaddr += insn.length;
	}
	return 0;
}

static void name_stub(struct symbolizer *s, struct elf *elf, uint64_t vaddr,
		      struct symbolized *place)
{
	const struct elf_section *section = elf_section_at(elf, vaddr);

	if (!section || !str_starts(section->name, ".plt"))
		return;

	bool is_short = str_equal(section->name, ".plt.got") && !elf_section(elf, ".plt.sec");
	uint64_t start = vaddr - (vaddr - section->vaddr) % (is_short ? 8 : 16);
	uint64_t slot = slot_of_stub(elf, start);
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(elf, &n);

	place->func = "@plt";
	place->func_vaddr = section->vaddr;
	for (size_t i = 0; i < n; i++) {
		if (relocs[i].vaddr == slot && relocs[i].symbol) {
			place->func =
				arena_printf(&s->arena, "%s@plt", shown_name(s, relocs[i].symbol));
			place->func_vaddr = start;
		}
	}
}

/* The vDSO's plain names would read as libc's functions calling themselves. */
static const char *name_in_vdso(struct module *m, const struct symbol *symbol, struct arena *a)
{
	struct symbol_list aliases = { 0 };

	symbols_starting_at(module_symbols(m), symbol->vaddr, a, &aliases);
	for (size_t i = 0; i < aliases.n; i++)
		if (!aliases.at[i]->is_weak)
			return aliases.at[i]->name;
	return symbol->name;
}

/* Assembly often states no size. With a full symbol table, such a function runs to the next one. */
static const struct symbol *function_at(struct module *m, uint64_t vaddr)
{
	const struct symbol *symbol = symbols_covering(module_symbols(m), vaddr);

	if (symbol || !elf_section_of_type(m->elf, SHT_SYMTAB))
		return symbol;
	for (uint64_t back = 1; !symbol && back <= MIN(vaddr, MAX_UNSIZED_FUNCTION); back++)
		symbol = symbols_covering(module_symbols(m), vaddr - back);
	if (symbol && !symbol->size &&
	    elf_section_at(m->elf, symbol->vaddr) == elf_section_at(m->elf, vaddr))
		return symbol;
	return NULL;
}

/* "a|b|c|+2" */
static void name_folded(struct symbolizer *s, struct module *m, struct symbolized *place)
{
	struct arena a = { 0 };
	struct strings names = folded_functions(m, place->func_vaddr, &a);
	struct out text = { 0 };

	for (size_t i = 0; i < MIN(names.n, MAX_FOLDED_NAMES); i++)
		out_printf(&text, "%s%s", i ? "|" : "", names.at[i]);
	if (names.n > MAX_FOLDED_NAMES)
		out_printf(&text, "|+%zu", names.n - MAX_FOLDED_NAMES);
	place->is_folded = names.n > 0;
	if (place->is_folded)
		place->func = out_take(&text, &s->arena);
	arena_free(&a);
}

static struct symbolized *place_at(struct symbolizer *s, struct image_address at)
{
	void **slot = hash_put_u64(&at.image->places, at.vaddr);

	if (*slot)
		return *slot;

	struct symbolized *place = ARENA_NEW(&s->arena, struct symbolized);
	const struct symbol *symbol = function_at(at.image->module, at.vaddr);
	if (symbol && symbol->kind != SYMBOL_DATA) {
		place->func = str_equal(at.image->path, IMAGES_VDSO)
				      ? name_in_vdso(at.image->module, symbol, &s->arena)
				      : shown_name(s, symbol->name);
		place->func_vaddr = symbol->vaddr;
		name_folded(s, at.image->module, place);
	} else {
		name_stub(s, at.image->module->elf, at.vaddr, place);
	}
	*slot = place;
	return place;
}

static const char *runtime_name(struct symbolizer *s, struct image_address at)
{
	uint64_t key[] = { (uintptr_t)at.image, at.vaddr };
	const char *name = hash_get(&s->runtime_names, key, sizeof(key));

	if (!name && s->runtime_names.n < MAX_RUNTIME_NAMES) {
		name = runtime_names_at(at.image->module, at.vaddr, &s->arena);
		*hash_put(&s->runtime_names, key, sizeof(key)) =
			arena_strdup(&s->arena, name ? name : "");
	}
	return name && *name ? name : NULL;
}

const char *symbolizer_function(struct symbolizer *s, uint32_t pid, uint64_t address)
{
	struct image_address at;

	if (!address ||
	    !(mapped_files_find(s->images, pid, address, &at) ||
	      mapped_files_find_data(s->images, pid, address, &at)) ||
	    !at.image->module)
		return NULL;

	const struct symbolized *place = place_at(s, at);
	return place->func && place->func_vaddr == at.vaddr ? place->func : runtime_name(s, at);
}

static const char *name_of_entry(struct symbolizer *s, const struct die *function)
{
	const char *linker_name = die_linkage_name(function);

	/* C has linkage names too, for aliases that the source does not spell. */
	if (linker_name && (str_starts(linker_name, "_Z") || str_starts(linker_name, "_R")))
		return shown_name(s, linker_name);
	return die_qualified_name(function, &s->arena);
}

/* The symbol has the best-known name of several, but a clone's has a suffix that the source lacks.
 */
static const char *name_of_function(struct symbolizer *s, const struct symbolized *place,
				    const struct die *function)
{
	bool is_clone = place->func && !s->no_demangle && !place->is_folded &&
			place->func[clone_suffix_parse(place->func).length] != '\0';
	const char *name = !place->func || is_clone ? name_of_entry(s, function) : NULL;

	return name ? name : place->func;
}

static void find_line(struct dwarf_unit *unit, uint64_t vaddr, struct event_frame *frame)
{
	const struct line_table *table = lines_of(unit);
	const struct line_row *row = lines_at(table, vaddr);

	if (row && row->line && row->file < table->n_files && *table->files[row->file].path) {
		frame->file = table->files[row->file].path;
		frame->line = row->line;
	}
}

static bool find_go_frames(struct symbolizer *s, struct image_address at, struct symbolized *place)
{
	const struct go_table *table = module_go_table(at.image->module);
	struct go_frame frames[GO_MAX_FRAMES];
	struct go_function function;

	if (!table || !go_table_function_at(table, at.vaddr, &function))
		return false;
	place->n_frames = go_table_frames(table, &function, at.vaddr, frames);
	place->frames = arena_array(&s->arena, place->n_frames, sizeof(*place->frames));
	for (size_t i = 0; i < place->n_frames; i++)
		place->frames[i] =
			(struct event_frame){ .func = frames[i].name,
					      .file = frames[i].file,
					      .line = frames[i].line,
					      .is_inlined = frames[i].inlined_call >= 0 };
	return true;
}

static void find_frames(struct symbolizer *s, struct image_address at, struct symbolized *place)
{
	struct dwarf *dw = module_dwarf(at.image->module, NULL);
	struct event_frame next = { .func = place->func };
	struct die_list scopes = { 0 };
	struct arena a = { 0 };
	struct die root;

	if (dw && dwarf_unit_at(dw, at.vaddr, &root)) {
		find_line(root.unit, at.vaddr, &next);
		scopes_at(dw, at.vaddr, &a, &scopes);
	} else if (find_go_frames(s, at, place)) {
		return;
	}
	place->frames = arena_array(&s->arena, scopes.n + 1, sizeof(*place->frames));
	for (size_t i = scopes.n; i--;) {
		const struct die *scope = &scopes.at[i];
		uint64_t line = 0;

		if (scope->tag == DW_TAG_subprogram) {
			next.func = name_of_function(s, place, scope);
			break;
		}
		if (scope->tag != DW_TAG_inlined_subroutine)
			continue;
		next.func = name_of_entry(s, scope);
		next.is_inlined = true;
		place->frames[place->n_frames++] = next;
		die_number(scope, DW_AT_call_line, &line);
		next = (struct event_frame){
			.func = place->func,
			.file = line ? lines_file_of(scope, DW_AT_call_file) : NULL,
			.line = (uint32_t)line,
		};
	}
	place->frames[place->n_frames++] = next;
	arena_free(&a);
}

/* A recording says where its kernel lay by a mapping named after a symbol, whose address is the
 * mapping's offset. */
static void read_kernel(struct symbolizer *s, const struct mapping *recorded)
{
	s->has_read_kernel = true;
	s->kernel = kallsyms_read(&s->arena);
	if (!s->kernel.n)
		notice("kernel frames stay unnamed: /proc/kallsyms hides its addresses");
	if (!recorded || !s->kernel.n)
		return;

	struct bytes id = kallsyms_build_id(&s->arena);
	size_t n = MIN(id.n, recorded->build_id.n);
	if (n && memcmp(id.at, recorded->build_id.at, n) != 0) {
		notice_warning("another kernel was recorded; its frames stay unnamed");
		s->kernel.n = 0;
	}

	uint64_t now = str_ends(recorded->path, "_stext") ? s->kernel.stext : s->kernel.text;
	if (now && recorded->offset)
		s->kernel_shift = now - recorded->offset;
}

static struct event_frame kernel_frame(struct symbolizer *s, uint64_t address, uint64_t back)
{
	struct event_frame frame = { .address = address,
				     .dso = SYMBOLIZER_KERNEL,
				     .func_offset = address };
	const struct mapping *m = tasks_mapping(s->tasks, KALLSYMS_PID, address);

	if (m && !str_starts(m->path, SYMBOLIZER_KERNEL))
		m = NULL;
	if (!s->has_read_kernel)
		read_kernel(s, m);

	address += s->kernel_shift;
	const struct kallsym *symbol = kallsyms_covering(&s->kernel, address - back);
	/* Modules do not move with the kernel from one boot to the next. */
	if (!symbol || (s->kernel_shift && (symbol->module || !m)))
		return frame;
	frame.func = symbol->name;
	frame.func_offset = address - symbol->address;
	if (symbol->module)
		frame.dso = symbol->module;
	return frame;
}

size_t symbolizer_frames(struct symbolizer *s, uint32_t pid, uint64_t address, unsigned flags,
			 struct event_frame *out, size_t room)
{
	uint64_t back = flags & SYMBOLIZER_AFTER_CALL ? 1 : 0;
	struct event_frame plain = { .address = address };
	const struct event_frame *frames = &plain;
	struct image_address at;
	size_t n = 1;

	if (kallsyms_owns(address)) {
		plain = kernel_frame(s, address, back);
	} else if (mapped_files_find(s->images, pid, address - back, &at)) {
		struct symbolized *place = at.image->module ? place_at(s, at) : NULL;

		plain.dso = at.image->path;
		plain.func = place ? place->func : NULL;
		plain.func_offset = at.vaddr + back - (plain.func ? place->func_vaddr : 0);
		if (place && !(flags & SYMBOLIZER_NO_LINES)) {
			if (!place->frames)
				find_frames(s, at, place);
			frames = place->frames;
			n = place->n_frames;
		}
	}
	for (size_t i = 0; i < MIN(n, room); i++) {
		out[i] = frames[i];
		out[i].address = address;
		out[i].dso = plain.dso;
		out[i].func_offset = plain.func_offset;
	}
	return n;
}

size_t symbolizer_tail_calls(struct symbolizer *s, uint32_t pid, uint64_t return_address,
			     uint64_t callee, uint64_t jumps[TAILCALLS_MAX])
{
	static struct tailcalls none;
	struct image_address ends[2];

	if (kallsyms_owns(callee) ||
	    !mapped_files_find(s->images, pid, return_address - 1, &ends[0]) ||
	    !mapped_files_find(s->images, pid, callee, &ends[1]) || !ends[0].image->module ||
	    !ends[1].image->module)
		return 0;

	void **slot = hash_put(&s->tail_calls, ends, sizeof(ends));
	if (!*slot) {
		struct tailcalls found = tailcalls_between(ends[0], ends[1]);

		*slot = found.n ? arena_copy(&s->arena, &found, sizeof(found)) : &none;
	}

	const struct tailcalls *found = *slot;
	for (size_t i = 0; i < found->n; i++)
		jumps[i] = found->jumps[i].vaddr + (found->jumps[i].image == ends[0].image
							    ? return_address - 1 - ends[0].vaddr
							    : callee - ends[1].vaddr);
	return found->n;
}
