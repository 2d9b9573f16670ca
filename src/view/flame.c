#include "view/flame.h"

#include "view/calltree.h"

enum {
	WIDTH = 1200,
	MARGIN = 10,
	ROW = 18,
	HEAD = 56,
	FOOT = 34,
	LABEL_INSET = 3,
};

#define CHAR_WIDTH 7.3 /* of the 12-pixel monospace font */
#define NARROWEST 0.1  /* in pixels; thinner frames are left out */

enum kind {
	KIND_LABEL,
	KIND_FUNCTION,
	KIND_INLINED,
	KIND_KERNEL,
};

/* A name's hash picks its shade, so that it has the same one everywhere. */
static const struct {
	const char *name;
	unsigned hue, hue_range, saturation;
} kinds[] = {
	[KIND_LABEL] = { "label", 210, 10, 12 },
	[KIND_FUNCTION] = { "function", 8, 38, 90 },
	[KIND_INLINED] = { "inlined", 130, 40, 42 },
	[KIND_KERNEL] = { "kernel", 205, 35, 75 },
};

static struct calltree_node *descend(struct calltree *t, struct calltree_node *parent,
				     const char *name, double weight, enum kind kind)
{
	struct calltree_node *node = calltree_descend(t, parent, name, weight);

	node->kind = kind;
	return node;
}

static void add_stack(struct calltree *t, const struct profile *p, const char *event,
		      const struct profile_stack *stack, double weight)
{
	struct calltree_node *node = &t->root;

	node->weight += weight;
	if (p->sections.n > 1)
		node = descend(t, node, event, weight, KIND_LABEL);
	for (size_t i = 0; i < p->n_keys; i++)
		if (stack->labels[i])
			node = descend(t, node, stack->labels[i], weight, KIND_LABEL);
	if (stack->is_cut)
		node = descend(t, node, calltree_cut, weight, KIND_LABEL);
	for (size_t i = stack->n_frames; i--;) {
		const struct profile_frame *frame = stack->frames[i];
		enum kind kind = frame->is_inlined ? KIND_INLINED : KIND_FUNCTION;

		node = descend(t, node, frame->flame_name, weight,
			       frame->is_kernel ? KIND_KERNEL : kind);
	}
	node->own_weight += weight;
}

static void grow(struct calltree *t, const struct profile *p, const struct flame_style *style)
{
	for (size_t i = 0; i < p->sections.n; i++) {
		const struct profile_section *section = p->sections.at[i];

		for (size_t j = 0; j < section->stacks.n; j++) {
			const struct profile_stack *stack = section->stacks.at[j];

			add_stack(t, p, section->name, stack,
				  style->weight_name ? stack->weight : (double)stack->hits);
		}
	}
}

static void fold(struct out *o, struct calltree_node *node, struct out *path)
{
	size_t outer = path->len;

	if (node->own_weight > 0) {
		out_bytes(o, path->buffer, path->len);
		out_char(o, ' ');
		profile_print_weight(o, node->own_weight);
		out_char(o, '\n');
	}
	calltree_sort_by_name(node);
	for (size_t i = 0; i < node->children.n; i++) {
		if (outer)
			out_char(path, ';');
		for (const char *c = node->children.at[i]->name; *c; c++)
			out_char(path, *c == ';' ? ':' : *c);
		fold(o, node->children.at[i], path);
		path->len = outer;
	}
}

void flame_print_folded(struct out *o, const struct profile *p, const struct flame_style *style)
{
	struct calltree t = { 0 };
	struct out path = { 0 };

	grow(&t, p, style);
	fold(o, &t.root, &path);
	out_take(&path, &t.arena);
	calltree_free(&t);
}

/* The script is the same in every file: it reads names from the picture, and writes them as text.
 */
static const char script[] =
	"const all = s => [...document.querySelectorAll(s)], one = s => all(s)[0];\n"
	"const frames = all('.frame').map(g => ({ g, x: +g.dataset.x, w: +g.dataset.w,\n"
	"  box: g.children[1], label: g.children[2], y: +g.children[1].getAttribute('y'),\n"
	"  tip: g.children[0].textContent,\n"
	"  name: g.children[0].textContent.replace(/\\n.*/, '') }));\n"
	"function zoom(to) {\n"
	"  for (const f of frames) {\n"
	"    const left = Math.max(f.x, to.x), right = Math.min(f.x + f.w, to.x + to.w);\n"
	"    const x = MARGIN + (left - to.x) / to.w * SPAN, w = (right - left) / to.w * SPAN;\n"
	"    const room = Math.floor((w - 2 * INSET) / CHAR), name = [...f.name];\n"
	"    f.g.style.display = w > 0.01 ? '' : 'none';\n"
	"    f.g.style.opacity = f.y > to.y ? 0.55 : '';\n"
	"    f.box.setAttribute('x', x);\n"
	"    f.box.setAttribute('width', Math.max(w, 0));\n"
	"    f.label.setAttribute('x', x + INSET);\n"
	"    f.label.textContent = name.length <= room ? f.name :\n"
	"      room < 3 ? '' : name.slice(0, room - 1).join('') + '\\u2026';\n"
	"  }\n"
	"}\n"
	"function search(text) {\n"
	"  let share = 0, end = 0;\n"
	"  for (const f of frames) {\n"
	"    const found = !!text && f.name.includes(text);\n"
	"    f.g.classList.toggle('found', found);\n"
	"    if (found && f.x >= end - 1e-8) { share += f.w; end = f.x + f.w; }\n"
	"  }\n"
	"  one('#search').textContent =\n"
	"    text ? text + ': ' + (100 * share).toFixed(2) + '%' : 'Search';\n"
	"}\n"
	"for (const f of frames) {\n"
	"  f.g.onclick = () => zoom(f);\n"
	"  f.g.onmouseover = () => one('#detail').textContent = f.tip.replace('\\n', ': ');\n"
	"}\n"
	"one('#search').onclick = () => search(prompt('Mark the frames whose names hold:'));\n";

static const char style_sheet[] = "text { font: 12px monospace; fill: #1c1c1c; white-space: pre }\n"
				  "#title { font: bold 16px sans-serif }\n"
				  "#search, .frame { cursor: pointer }\n"
				  ".frame rect { stroke: #fff; stroke-width: 0.5 }\n"
				  ".frame:hover rect { stroke: #000 }\n"
				  ".found rect { fill: #e58af0 }\n";

/* Writes at most `limit` characters. Safe text lacks only these to be XML. */
static void put_xml(struct out *o, const char *text, size_t limit)
{
	static const char *const escapes[][2] = {
		{ "&", "&amp;" },
		{ "<", "&lt;" },
		{ ">", "&gt;" },
		{ "\xef\xbf\xbe", "&#xfffd;" },
		{ "\xef\xbf\xbf", "&#xfffd;" },
	};

	for (; *text && limit; limit--) {
		size_t i = 0, size = 1;

		while ((text[size] & 0xc0) == 0x80)
			size++;
		while (i < COUNT(escapes) && !str_starts(text, escapes[i][0]))
			i++;
		if (i < COUNT(escapes))
			out_str(o, escapes[i][1]);
		else
			out_bytes(o, text, size);
		text += size;
	}
}

static const char *made_safe(const char *text, struct arena *a)
{
	struct out safe = { 0 };

	out_safe(&safe, text);
	return out_take(&safe, a);
}

struct canvas {
	struct out *o;
	const char *unit;
	double total;
	size_t rows;
};

static double pixels(const struct canvas *c, double weight)
{
	return c->total > 0 ? weight / c->total * (WIDTH - 2 * MARGIN) : 0;
}

static size_t count_rows(const struct canvas *c, const struct calltree_node *node)
{
	size_t above = 0;

	if (pixels(c, node->weight) < NARROWEST)
		return 0;
	for (size_t i = 0; i < node->children.n; i++) {
		size_t rows = count_rows(c, node->children.at[i]);

		above = MAX(above, rows);
	}
	return above + 1;
}

static void put_label(struct out *o, const char *name, double width)
{
	size_t room = (size_t)(MAX(width - 2 * LABEL_INSET, 0) / CHAR_WIDTH), length = 0;

	for (const char *c = name; *c; c++)
		length += (*c & 0xc0) != 0x80;
	if (length <= room) {
		put_xml(o, name, length);
	} else if (room >= 3) {
		put_xml(o, name, room - 1);
		out_str(o, "&#x2026;");
	}
}

static void put_colour(struct out *o, enum kind kind, const char *name)
{
	uint64_t hash = 0;

	while (*name)
		hash = (hash + (uint8_t)*name++) * 0x9e3779b97f4a7c15;
	out_printf(o, " fill=\"hsl(%u,%u%%,%u%%)\"/>",
		   kinds[kind].hue + (unsigned)(hash >> 40) % kinds[kind].hue_range,
		   kinds[kind].saturation, 68 + (unsigned)(hash >> 56) % 10);
}

/* `before` is the weight to the left of the node. */
static void draw(const struct canvas *c, struct calltree_node *node, double before, size_t depth)
{
	double x = MARGIN + pixels(c, before), width = pixels(c, node->weight);
	size_t y = HEAD + (c->rows - 1 - depth) * ROW;
	struct out *o = c->o;

	if (width < NARROWEST)
		return;
	out_printf(o, "<g class=\"frame\" data-x=\"%.9g\" data-w=\"%.9g\"><title>",
		   before / c->total, node->weight / c->total);
	put_xml(o, node->name, SIZE_MAX);
	out_char(o, '\n');
	profile_print_weight(o, node->weight);
	out_char(o, ' ');
	put_xml(o, c->unit, SIZE_MAX);
	out_printf(o, ", %.2f%%</title><rect x=\"%.2f\" y=\"%zu\" width=\"%.2f\" height=\"%d\"",
		   100 * node->weight / c->total, x, y, width, ROW - 1);
	put_colour(o, node->kind, node->name);
	out_printf(o, "<text x=\"%.2f\" y=\"%zu\">", x + LABEL_INSET, y + 13);
	put_label(o, node->name, width);
	out_str(o, "</text></g>\n");
	calltree_sort_by_name(node);
	for (size_t i = 0; i < node->children.n; i++) {
		draw(c, node->children.at[i], before, depth + 1);
		before += node->children.at[i]->weight;
	}
}

static void put_legend(struct out *o)
{
	for (int kind = KIND_FUNCTION, x = MARGIN; kind <= KIND_KERNEL; kind++, x += 95) {
		out_printf(o, "<rect x=\"%d\" y=\"35\" width=\"11\" height=\"11\"", x);
		put_colour(o, kind, kinds[kind].name);
		out_printf(o, "<text x=\"%d\" y=\"45\">%s</text>\n", x + 16, kinds[kind].name);
	}
}

struct calltree_node *flame_add_function(struct calltree *t, struct calltree_node *parent,
					 const char *name, double weight)
{
	return descend(t, parent, name, weight, KIND_FUNCTION);
}

void flame_print_tree(struct out *o, struct calltree *t, const struct flame_style *style)
{
	struct canvas c = {
		.o = o,
		.unit = made_safe(style->weight_name ? style->weight_name : "samples", &t->arena),
		.total = t->root.weight,
	};

	t->root.name = "all";
	c.rows = count_rows(&c, &t->root);

	size_t height = HEAD + c.rows * ROW + FOOT;
	out_printf(o,
		   "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%zu\" "
		   "viewBox=\"0 0 %d %zu\">\n<style>\n",
		   WIDTH, height, WIDTH, height);
	out_str(o, style_sheet);
	out_printf(o,
		   "</style>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		   "<text id=\"title\" x=\"%d\" y=\"24\">",
		   MARGIN);
	put_xml(o, made_safe(style->title, &t->arena), SIZE_MAX);
	out_printf(
		o,
		"</text>\n<text id=\"search\" x=\"%d\" y=\"45\" text-anchor=\"end\">Search</text>\n"
		"<text id=\"detail\" x=\"%d\" y=\"%zu\">"
		"Click a frame to zoom in, and the lowest one to zoom out.</text>\n",
		WIDTH - MARGIN, MARGIN, height - 12);
	put_legend(o);
	draw(&c, &t->root, 0, 0);
	out_printf(o, "<script><![CDATA[\nconst MARGIN = %d, SPAN = %d, INSET = %d, CHAR = %.1f;\n",
		   MARGIN, WIDTH - 2 * MARGIN, LABEL_INSET, CHAR_WIDTH);
	out_str(o, script);
	out_str(o, "]]></script>\n</svg>\n");
}

void flame_print_svg(struct out *o, const struct profile *p, const struct flame_style *style)
{
	struct calltree t = { 0 };

	grow(&t, p, style);
	flame_print_tree(o, &t, style);
	calltree_free(&t);
}
