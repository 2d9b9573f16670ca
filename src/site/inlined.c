/* inlined.c - where the calls of an inlined function start.
 *
 * Debug info gives each copy one entry. gcc's is exact, but names only one of the duplicates that
 * unrolling makes; the line table has a marker for each. Other compilers give only the lowest
 * address, which need not be the first to run. */
#include "base/hash.h"
#include "code/address.h"
#include "code/body.h"
#include "demangle/clone_suffix.h"
#include "dwarf/expr.h"
#include "dwarf/scopes.h"
#include "site/private.h"

#define MAX_WAYS_IN 16
#define MAX_ROWS_BACK 32

struct die site_host_of(const struct die *copy)
{
	struct die host = *copy;

	while (die_parent(&host, &host))
		if (site_is_function(&host))
			return host;
	return (struct die){ 0 };
}

static uint64_t number_of(const struct die *die, unsigned name)
{
	uint64_t number = 0;

	die_number(die, name, &number);
	return number;
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? str_equal(a, b) : a == b;
}

/* Link-time optimisation mixes the copies that several units have of one header's function. */
bool site_same_function(const struct die *a, const struct die *b)
{
	struct die first = die_origin(a), second = die_origin(b);

	if (first.unit == second.unit)
		return die_same(&first, &second);
	return same_text(die_name(a), die_name(b)) &&
	       same_text(die_linkage_name(a), die_linkage_name(b)) &&
	       number_of(a, DW_AT_decl_line) == number_of(b, DW_AT_decl_line) &&
	       number_of(a, DW_AT_decl_column) == number_of(b, DW_AT_decl_column);
}

/* gcc may split a function in two and then inline the second half. It gives that half's call the
 * place of the function's own declaration, or none. */
bool site_is_inlined_part(const struct die *copy)
{
	uint64_t line = number_of(copy, DW_AT_call_line);

	if (line && (line != number_of(copy, DW_AT_decl_line) ||
		     number_of(copy, DW_AT_call_column) != number_of(copy, DW_AT_decl_column)))
		return false;

	struct die host = site_host_of(copy);
	return host.unit && site_same_function(&host, copy);
}

static bool has_entry_pc(const struct die *copy)
{
	struct attr attr;

	return die_own_attr(copy, DW_AT_entry_pc, &attr);
}

/* Duplicates, from gcc's markers */

static void **place_slot(struct hash *h, const struct dwarf_unit *unit, uint64_t line,
			 uint64_t column)
{
	uint64_t key[] = { (uintptr_t)unit, line << 16 | column };

	return hash_put(h, key, sizeof(key));
}

/* The call of a split function's second half has the place of its declaration too. */
static bool leads_into_part(struct site_search *s, uint64_t vaddr)
{
	struct err ignored;
	const struct body *b = body_around(&s->bodies, s->m, vaddr, &ignored);
	const struct body_insn *at = b ? body_insn_at(b, vaddr) : NULL;

	while (at && (at->insn.kind == INSN_PLAIN || at->insn.kind == INSN_NOP))
		at = body_fall_through(b, at);

	const char *callee =
		at && at->insn.target ? address_callee_name(s->m, at->insn.target) : NULL;
	return callee && clone_suffix_parse(callee).is_part;
}

static void add_marked(struct site_search *s, struct dwarf_unit *unit, const struct hash *places,
		       struct copy_list *out)
{
	const struct line_table *table = lines_of(unit);
	struct owners owners = { .unit = unit };

	for (const struct line_row *row = table->rows; row < table->rows + table->n_rows; row++) {
		uint64_t key[] = { (uintptr_t)unit, (uint64_t)row->line << 16 | row->column };
		const struct copy *known = row->is_statement && !row->end_sequence
						   ? hash_get(places, key, sizeof(key))
						   : NULL;
		struct die marked;

		if (!known || !site_marked_copy(&owners, row, &marked) || !has_entry_pc(&marked) ||
		    !site_same_function(&marked, &known->die) || leads_into_part(s, row->vaddr))
			continue;
		struct copy *copy = ARENA_PUSH(&s->scratch, out);

		*copy = *known;
		copy->die = marked;
		copy->entry = row->vaddr;
		copy->is_inlined = copy->has_view = true;
		copy->view = row->view;
		copy->obscurity++;
	}
	arena_free(&owners.arena);
}

static void add_duplicates(struct site_search *s, const struct copy_list *copies,
			   struct copy_list *out)
{
	struct hash places = { 0 };

	for (struct copy *copy = copies->at; copy < copies->at + copies->n; copy++)
		if (copy->die.unit && copy->die.unit->producer[0] == 'G' &&
		    number_of(&copy->die, DW_AT_inline))
			*place_slot(&places, copy->die.unit, number_of(&copy->die, DW_AT_decl_line),
				    number_of(&copy->die, DW_AT_decl_column)) = copy;

	struct hash units = { 0 };
	size_t position = 0;
	for (const struct hash_entry *entry; (entry = hash_next(&places, &position));) {
		struct dwarf_unit *unit = ((const struct copy *)entry->value)->die.unit;
		void **seen = hash_put_u64(&units, (uintptr_t)unit);

		if (!*seen)
			add_marked(s, unit, &places, out);
		*seen = unit;
	}
	hash_free(&units);
	hash_free(&places);
}

/* Ways in, from the flow of control */

struct region {
	struct flow flow;
	struct range_list ranges;
};

static struct region region_of(const struct body *b, const struct die *copy, struct arena *a)
{
	struct region region = { flow_over(b, a) };

	ranges_of(copy, a, &region.ranges);
	return region;
}

static bool is_inside(const struct region *region, uint64_t vaddr)
{
	for (size_t i = 0; i < region->ranges.n; i++)
		if (vaddr >= region->ranges.at[i].start && vaddr < region->ranges.at[i].end)
			return true;
	return false;
}

static bool leads_to(struct flow *f, const struct body_insn *from, const struct body_insn *to)
{
	flow_restart(f);
	flow_add_successors(f, from);
	for (const struct body_insn *at; (at = flow_next(f)); flow_add_successors(f, at))
		if (at == to)
			return true;
	return false;
}

/* clang sets is_stmt only where the line changes, so the rows before may have it. */
static bool is_in_statement(const struct line_table *table, uint64_t vaddr)
{
	size_t end = lines_first_from(table, vaddr + 1);

	for (size_t i = end; i-- && end - i < MAX_ROWS_BACK;) {
		const struct line_row *row = &table->rows[i];

		if (!row->line && i + 1 < end)
			continue;
		if (row->end_sequence || !row->line ||
		    (row->vaddr != vaddr && row->line != table->rows[end - 1].line))
			break;
		if (row->is_statement)
			return true;
	}
	return false;
}

/* Padding takes the scope of whatever precedes it, and an instruction outside any statement may
 * have been moved ahead of the call. So the first never counts, nor the second given `table`. */
static size_t find_ways_in(struct region *region, const struct line_table *table,
			   const struct body_insn *ways[MAX_WAYS_IN])
{
	struct flow *f = &region->flow;
	size_t n = 0;

	flow_restart(f);
	flow_add(f, body_insn_at(f->body, f->body->entry));
	for (const struct body_insn *at; n < MAX_WAYS_IN && (at = flow_next(f));) {
		if (at->insn.kind == INSN_NOP || !is_inside(region, at->vaddr) ||
		    (table && !is_in_statement(table, at->vaddr))) {
			if (!site_go_panics(f->body, at))
				flow_add_successors(f, at);
			continue;
		}
		size_t i = n++;
		for (; i && ways[i - 1] > at; i--)
			ways[i] = ways[i - 1];
		ways[i] = at;
	}
	return n;
}

static bool add_turns(struct site_search *s, struct copy copy, const struct region *region,
		      struct arena *a, struct copy_list *out)
{
	const struct line_table *table = lines_of(copy.die.unit);
	const struct body *b = region->flow.body;
	uint64_t *addresses = arena_array(a, b->n, sizeof(*addresses));
	struct die_list scopes = { 0 };
	size_t n = 0;

	for (const struct body_insn *at = b->at; at < b->at + b->n; at++)
		if (at->insn.kind != INSN_NOP && is_inside(region, at->vaddr) &&
		    is_in_statement(table, at->vaddr))
			addresses[n++] = at->vaddr;
	if (n < 2)
		return false;
	scopes_around(&copy.die, a, &scopes);
	n = site_one_per_turn(&scopes, 0, addresses, n);
	for (size_t i = 0; i < n; i++) {
		copy.entry = addresses[i];
		*ARENA_PUSH(&s->scratch, out) = copy;
	}
	return n;
}

/* Of two ways in, both count only if no run of the host takes both. */
static bool add_ways_in(struct site_search *s, struct copy copy, struct region *region,
			struct copy_list *out)
{
	const struct body_insn *ways[MAX_WAYS_IN];
	size_t n = find_ways_in(region, lines_of(copy.die.unit), ways), n_kept = 0;

	if (!n)
		n = find_ways_in(region, NULL, ways);
	for (size_t i = 0; i < n; i++) {
		size_t k = 0;

		while (k < n_kept && !leads_to(&region->flow, ways[k], ways[i]) &&
		       !leads_to(&region->flow, ways[i], ways[k]))
			k++;
		if (k < n_kept)
			continue;
		ways[n_kept++] = ways[i];
		copy.entry = ways[i]->vaddr;
		*ARENA_PUSH(&s->scratch, out) = copy;
	}
	return n;
}

static void add_unmarked(struct site_search *s, struct copy copy, struct copy_list *out)
{
	struct arena temporary = { 0 };
	struct err ignored;
	const struct body *b = body_around(&s->bodies, s->m, copy.entry, &ignored);
	struct region region = b ? region_of(b, &copy.die, &temporary) : (struct region){ 0 };

	if (!b ||
	    !(add_turns(s, copy, &region, &temporary, out) || add_ways_in(s, copy, &region, out)))
		*ARENA_PUSH(&s->scratch, out) = copy;
	arena_free(&temporary);
}

/* Duplicates that have lost their marker
 *
 * Where gcc duplicates a call for a path on which its first tests are decided, the entry's marker
 * goes with those tests. The statements that are left keep theirs. */

/* Of the rows at one address, the last is the instruction's own. */
static bool starts_own_statement(const struct line_table *table, uint64_t vaddr)
{
	size_t end = lines_first_from(table, vaddr + 1);

	for (size_t i = end; i-- && table->rows[i].vaddr == vaddr;)
		if (table->rows[i].is_statement && !table->rows[i].end_sequence &&
		    table->rows[i].line == table->rows[end - 1].line &&
		    table->rows[i].file == table->rows[end - 1].file)
			return true;
	return false;
}

/* A duplicate's marker does not say which copy it is of, so any of the function's may be meant. */
static bool is_counted_elsewhere(struct flow *f, const struct copy_list *placed,
				 const struct copy *copy, const struct body_insn *at)
{
	for (const struct copy *other = placed->at; other < placed->at + placed->n; other++) {
		const struct body_insn *start =
			other->die.unit ? body_insn_at(f->body, other->entry) : NULL;
		uint64_t entry;

		if (!start || !other->is_inlined || !site_same_function(&other->die, &copy->die))
			continue;

		bool may_be_same = die_same(&other->die, &copy->die) ||
				   !ranges_entry(&other->die, &entry) || entry != other->entry;
		if (start == at ||
		    (may_be_same && (leads_to(f, start, at) || leads_to(f, at, start))))
			return true;
	}
	return false;
}

static void add_bypasses(struct site_search *s, struct copy copy, struct copy_list *placed)
{
	struct arena temporary = { 0 };
	struct err ignored;
	const struct body *b = body_around(&s->bodies, s->m, copy.entry, &ignored);

	if (!b || !body_insn_at(b, copy.entry))
		return;

	struct region region = region_of(b, &copy.die, &temporary);
	struct flow *f = &region.flow, other_walks = flow_over(b, &temporary);

	/* First all that follows the entry, which the second walk then leaves out. */
	flow_add(f, body_insn_at(b, copy.entry));
	for (const struct body_insn *at; (at = flow_next(f));)
		flow_add_successors(f, at);
	flow_add(f, body_insn_at(b, b->entry));
	for (const struct body_insn *at; (at = flow_next(f));) {
		if (at->insn.kind == INSN_NOP || !is_inside(&region, at->vaddr) ||
		    !starts_own_statement(lines_of(copy.die.unit), at->vaddr)) {
			flow_add_successors(f, at);
		} else if (!is_counted_elsewhere(&other_walks, placed, &copy, at)) {
			copy.entry = at->vaddr;
			copy.has_view = false;
			*ARENA_PUSH(&s->scratch, placed) = copy;
		}
	}
	arena_free(&temporary);
}

/* Where the compiler merges two calls whole, one is left with only a jump to the other, and that
 * jump has the line of the code that it replaces. Such a call counts where it arrives. */
static bool is_merged_away(struct site_search *s, const struct copy_list *all,
			   const struct copy *copy)
{
	struct err ignored;
	const struct body *b = copy->is_inlined && copy->die.unit
				       ? body_around(&s->bodies, s->m, copy->entry, &ignored)
				       : NULL;
	const struct body_insn *jump = b ? body_insn_at(b, copy->entry) : NULL;

	if (!jump || jump->insn.kind != INSN_JUMP || jump->insn.target == jump->vaddr)
		return false;

	const struct line_row *from = lines_at(lines_of(copy->die.unit), jump->vaddr),
			      *to = lines_at(lines_of(copy->die.unit), jump->insn.target);
	if (!from || !to || from->line != to->line || from->file != to->file)
		return false;
	for (const struct copy *other = all->at; other < all->at + all->n; other++)
		if (other->entry == jump->insn.target && other->is_inlined && other->die.unit &&
		    site_same_function(&other->die, &copy->die))
			return true;
	return false;
}

void site_place_inlined(struct site_search *s, struct copy_list *copies)
{
	struct copy_list placed = { 0 };
	uint64_t view;

	for (size_t i = 0; i < copies->n; i++) {
		struct copy copy = copies->at[i];

		if (copy.is_inlined && copy.die.unit && !has_entry_pc(&copy.die)) {
			add_unmarked(s, copy, &placed);
			continue;
		}
		copy.has_view =
			copy.is_inlined && die_number(&copy.die, DW_AT_GNU_entry_view, &view);
		copy.view = copy.has_view ? (uint32_t)view : 0;
		*ARENA_PUSH(&s->scratch, &placed) = copy;
	}
	add_duplicates(s, copies, &placed);
	for (const struct copy *copy = copies->at; copy < copies->at + copies->n; copy++)
		if (copy->is_inlined && copy->die.unit && has_entry_pc(&copy->die))
			add_bypasses(s, *copy, &placed);
	*copies = (struct copy_list){ 0 };
	for (const struct copy *copy = placed.at; copy < placed.at + placed.n; copy++)
		if (!is_merged_away(s, &placed, copy))
			*ARENA_PUSH(&s->scratch, copies) = *copy;
}

/* Starts that are also the tail of another start's call
 *
 * gcc duplicates a call for a path on which it knows the argument, and may then find that the
 * duplicate is the same code as one branch of the original. That branch now jumps to the
 * duplicate's start, marker and all. The turns of an unrolled loop also follow one another, but
 * they lie in a loop, or have a counter, or can be reached only through the first. */

#define MAX_STARTS 8

struct starts {
	struct copy *at[MAX_STARTS];
	size_t n; /* may be more than are kept */
};

static bool is_reached_first(struct flow *f, const struct starts *starts, uint64_t vaddr)
{
	flow_restart(f);
	flow_add(f, body_insn_at(f->body, f->body->entry));
	for (const struct body_insn *at; (at = flow_next(f));) {
		size_t i = 0;

		if (at->vaddr == vaddr)
			return true;
		while (i < starts->n && starts->at[i]->entry != at->vaddr)
			i++;
		if (i == starts->n)
			flow_add_successors(f, at);
	}
	return false;
}

static void mark_rejoined(const struct body *b, const struct starts *starts, struct arena *a)
{
	const struct body_insn *insns[MAX_STARTS];
	uint64_t addresses[MAX_STARTS];
	struct flow flow = flow_over(b, a);
	struct die_list scopes = { 0 };

	for (size_t i = 0; i < starts->n; i++) {
		addresses[i] = starts->at[i]->entry;
		insns[i] = body_insn_at(b, addresses[i]);
		if (!insns[i] || leads_to(&flow, insns[i], insns[i]))
			return;
	}
	scopes_around(&starts->at[0]->die, a, &scopes);
	if (site_one_per_turn(&scopes, 0, addresses, starts->n))
		return;
	for (size_t i = 0; i < starts->n; i++) {
		if (!insns[i]->is_target || !is_reached_first(&flow, starts, insns[i]->vaddr))
			continue;
		for (size_t k = 0; k < starts->n; k++)
			starts->at[i]->is_rejoined |= leads_to(&flow, insns[k], insns[i]);
	}
}

void site_find_rejoined(struct site_search *s, struct copy_list *copies)
{
	struct hash by_die = { 0 };
	size_t position = 0;
	struct err ignored;

	for (struct copy *copy = copies->at; copy < copies->at + copies->n; copy++) {
		if (!copy->has_view)
			continue;

		uint64_t key[] = { (uintptr_t)copy->die.unit, copy->die.offset };
		void **slot = hash_put(&by_die, key, sizeof(key));
		struct starts *starts = *slot ? *slot : ARENA_NEW(&s->scratch, struct starts);

		if (starts->n++ < MAX_STARTS)
			starts->at[starts->n - 1] = copy;
		*slot = starts;
	}
	for (const struct hash_entry *entry; (entry = hash_next(&by_die, &position));) {
		const struct starts *starts = entry->value;
		struct arena temporary = { 0 };

		if (starts->n < 2 || starts->n > MAX_STARTS)
			continue;

		const struct body *b =
			body_around(&s->bodies, s->m, starts->at[0]->entry, &ignored);
		if (b)
			mark_rejoined(b, starts, &temporary);
		arena_free(&temporary);
	}
	hash_free(&by_die);
}

/* Entries that are loop heads */

/* A loop of the caller's that starts with the copy has at least its own test outside it. */
static bool heads_own_loop(struct region *region, const struct body_insn *head)
{
	const struct body *b = region->flow.body;

	flow_add_successors(&region->flow, head);
	for (const struct body_insn *at; (at = flow_next(&region->flow));) {
		if (at == head)
			return true;
		if (at->insn.kind == INSN_NOP || is_inside(region, at->vaddr) ||
		    (b->is_go && site_go_may_be_stray(b, &at->insn)))
			flow_add_successors(&region->flow, at);
	}
	return false;
}

static bool is_entered_by_jump(const struct region *region, const struct body_insn *head)
{
	const struct body *b = region->flow.body;

	for (size_t i = 0; i < b->n; i++)
		if (b->at[i].insn.target == head->vaddr && !is_inside(region, b->at[i].vaddr))
			return true;
	return head->is_switch_target;
}

static bool may_depend_on(struct bytes expression, struct dwarf_unit *unit, const struct insn *insn,
			  const struct arch *arch)
{
	uint64_t frame = UINT64_C(1) << arch->sp | UINT64_C(1) << arch->fp;

	return insn->writes_memory ||
	       insn->regs_written & (frame | expr_registers(expression, unit));
}

/* A location that names no addresses is right only once the copy has begun. */
static bool sets_up_variable(const struct body *b, const struct die *copy, const struct insn *insn,
			     struct arena *scratch)
{
	struct die_list variables = { 0 };
	struct attr location;

	scopes_variables(copy, scratch, &variables);
	for (size_t i = 0; i < variables.n; i++)
		if (die_attr(&variables.at[i], DW_AT_location, &location) &&
		    location.class == ATTR_BLOCK &&
		    may_depend_on(location.block, location.unit, insn, b->module->elf->arch))
			return true;
	return false;
}

/* The last instruction before `at` that takes a probe and runs once for each fall into `at`. */
static const struct body_insn *step_back(const struct body *b, const struct die *copy,
					 const struct body_insn *at, struct arena *scratch)
{
	while (at > b->at && body_fall_through(b, at - 1) == at) {
		at--;
		if (at->insn.kind != INSN_NOP &&
		    (at->insn.kind != INSN_PLAIN || sets_up_variable(b, copy, &at->insn, scratch)))
			break;
		if (!at->insn.unprobeable)
			return at;
		if (at->is_target)
			break;
	}
	return NULL;
}

static bool is_stuck_in_padding(const struct body *b, const struct body_insn *at)
{
	while (at && at->insn.kind == INSN_NOP && at->insn.unprobeable)
		at = body_next_in_step(b, at);
	return !at;
}

static bool has_line(const struct line_table *table, uint64_t vaddr)
{
	size_t end = lines_first_from(table, vaddr + 1);

	return !end || table->rows[end - 1].line;
}

/* LLVM gives no line and no scope to code that it makes up or hoists. So the copy's first loop may
 * begin with such code, ahead of its ranges. */
static void take_in_lineless_head(const struct body *b, const struct die *copy, struct site *site,
				  struct arena *a, struct arena *scratch)
{
	const struct body_insn *at = body_insn_at(b, site->vaddr);
	struct region region = region_of(b, copy, scratch);
	struct range *head = ARENA_PUSH(scratch, &region.ranges);

	*head = (struct range){ site->vaddr, site->vaddr };
	while (at && at > b->at && body_fall_through(b, at - 1) == at &&
	       !(at->is_target && is_entered_by_jump(&region, at))) {
		at--;
		if (at->insn.kind != INSN_NOP &&
		    (at->insn.kind != INSN_PLAIN || has_line(lines_of(copy->unit), at->vaddr) ||
		     sets_up_variable(b, copy, &at->insn, scratch)))
			break;
		head->start = at->vaddr;
		flow_restart(&region.flow);
		if (at->is_target && at->insn.kind != INSN_NOP && heads_own_loop(&region, at))
			site->vaddr = at->vaddr;
	}
	if (site->vaddr != head->end)
		*ARENA_PUSH(a, &site->ranges) = (struct range){ site->vaddr, head->end };
}

bool site_leave_loop_head(const struct body *b, const struct die *copy, struct site *site,
			  struct arena *a)
{
	struct arena scratch = { 0 };
	bool is_loop = false;

	if (!site->is_go && !has_entry_pc(copy))
		take_in_lineless_head(b, copy, site, a, &scratch);

	const struct body_insn *head = body_insn_at(b, site->vaddr), *before = NULL;
	if (head && head->is_target) {
		struct region region = { flow_over(b, &scratch), site->ranges };

		is_loop = heads_own_loop(&region, head);
		if (is_loop && !is_entered_by_jump(&region, head))
			before = step_back(b, copy, head, &scratch);
		/* Where the loop's test follows its body, what comes before is in the loop too. */
		flow_restart(&region.flow);
		if (before && heads_own_loop(&region, before))
			before = NULL;
	} else if (head && is_stuck_in_padding(b, head)) {
		before = step_back(b, copy, head, &scratch);
	}
	arena_free(&scratch);
	if (before)
		site->vaddr = before->vaddr;
	return before || !is_loop;
}
