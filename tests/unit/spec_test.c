#include "check.h"

#include "base/out.h"
#include "spec/spec.h"

struct row {
	const char *text, *want;
};

static void put_part(struct out *o, const char *label, const char *text)
{
	if (text)
		out_printf(o, " %s[%s]", label, text);
}

static void put_expr(struct out *o, const struct expr *x)
{
	static const char *const kinds[] = {
		"",       "dot",    "arrow",  "index", "deref", "addr",   "cast",  "arg",
		"retval", "params", "vars",   "comm",  "reg",   "mem",    "stack", "slot",
		"abs",    "rel",    "int",    "real",  "str",   "typed",  "range", "list",
		"after",  "len",    "sizeof", "",      "",      "choice",
	};
	static const char *const operators[] = {
		"",    "or",  "and",  "not",   "eq",  "ne",   "lt",     "le",
		"gt",  "ge",  "glob", "bitor", "xor", "bits", "bitnot", "shl",
		"shr", "add", "sub",  "mul",   "div", "mod",  "neg",    "plus",
	};

	out_printf(o, "%s%s%s", kinds[x->kind], operators[x->op], x->is_negative ? "<->" : "");
	if (x->name)
		out_printf(o, x->kind == EXPR_NAME ? "%s" : "<%s>", x->name);
	if (x->number || x->kind == EXPR_INTEGER)
		out_printf(o, "#%lld", (long long)x->number);
	if (x->kind == EXPR_REAL)
		out_printf(o, "#%g", x->real);
	if (!x->of)
		return;
	out_char(o, '(');
	put_expr(o, x->of);
	if (x->index) {
		out_char(o, ',');
		put_expr(o, x->index);
	}
	if (x->end) {
		out_char(o, ',');
		put_expr(o, x->end);
	}
	out_char(o, ')');
}

static void put_value(struct out *o, const struct spec_value *v)
{
	const struct spec_type *type = &v->type;

	if (v->alias)
		out_printf(o, "%s=", v->alias);
	put_expr(o, v->expr);
	if (type->text)
		out_printf(o, ":%c%u", "-usxfcthb"[type->kind], type -> size);
	if (type->bit_width)
		out_printf(o, "/%u@%u", type->bit_width, type->bit_shift);
	if (type->count)
		out_printf(o, "*%u", type->count);
}

/* The parts of a spec, each after a space. */
static void put_spec(struct out *o, const struct spec *s)
{
	put_part(o, "group", s->group);
	put_part(o, "event", s->event);
	put_part(o, "f", s->function);
	put_part(o, "version", s->version);
	put_part(o, "src", s->source);
	put_part(o, "provider", s->provider);
	put_part(o, "marker", s->marker);
	put_part(o, "pattern", s->place == SPEC_PATTERN ? s->pattern : NULL);
	if (s->place == SPEC_LINE)
		out_printf(o, " line%u", s->line);
	if (s->offset)
		out_printf(o, " %c%llx", s->place == SPEC_OFFSET ? '+' : '@',
			   (unsigned long long)s->offset);
	if (s->place == SPEC_RETURN)
		out_str(o, " return");
	for (size_t i = 0; i < s->values.n; i++) {
		out_char(o, ' ');
		put_value(o, &s->values.at[i]);
	}
	if (s->condition) {
		out_char(o, ' ');
		put_expr(o, s->condition);
	}
}

static void check_rows(struct test *t, const char *prefix, const struct row *rows, size_t n)
{
	for (size_t i = 0; i < n; i++) {
		const char *text = arena_printf(&t->arena, "%s%s", prefix, rows[i].text);
		struct out o = { 0 };
		struct spec spec;
		struct err e;

		if (spec_parse(text, &t->arena, &spec, &e))
			put_spec(&o, &spec);
		else
			out_printf(&o, "      %s", e.cause);
		CHECK_STR(t, text, out_take(&o, &t->arena) + strlen(*prefix ? " f[f] " : " "),
			  rows[i].want);
	}
}

static const struct row points[] = {
	{ "  f  ", "f[f]" },
	{ "f.c:7", "src[f.c] line7" },
	{ "dir/f.cc:7", "src[dir/f.cc] line7" },
	{ "main.go:12", "src[main.go] line12" },
	{ "a.io/b@v2.0.1+incompatible/c.go:8", "src[a.io/b@v2.0.1+incompatible/c.go] line8" },
	{ "b.F@v2/c.go:8", "f[b.F] src[v2/c.go] line8" },
	{ "lib.rs:3", "src[lib.rs] line3" },
	{ "@f.c:7", "src[f.c] line7" },
	{ "c++/bits/vector:9", "src[c++/bits/vector] line9" },
	{ "'my file.c':2", "src[my file.c] line2" },
	{ "f.c;x=*", "src[f.c] pattern[x=*]" },
	{ "main.f", "f[main.f]" },
	{ "main.h%return", "f[main.h] return" },
	{ "main.f:2", "f[main.f] line2" },
	{ "gopkg.in/yaml%2ev3.Marshal%return", "f[gopkg.in/yaml%2ev3.Marshal] return" },
	{ "pkg.(*T).Method x", "f[pkg.(*T).Method] x" },
	{ "example.com/a/b.F:2", "f[example.com/a/b.F] line2" },
	{ "f.isra.0", "f[f.isra.0]" },
	{ "f.part.0+4", "f[f.part.0] +4" },
	{ "f@dir/a.c:3", "f[f] src[dir/a.c] line3" },
	{ "f:3@a.c", "f[f] src[a.c] line3" },
	{ "f@a.c%return", "f[f] src[a.c] return" },
	{ "f:0 x", "f[f] x" },
	{ "f+0x10", "f[f] +10" },
	{ "psm_*[a-c]?", "f[psm_*[a-c]?]" },
	{ "f;\"a = b*\" x", "f[f] pattern[a = b*] x" },
	{ "f;a\\ \\*\\ g(\"*", "f[f] pattern[a \\* g(\"*]" },
	{ "malloc@GLIBC_2.2.5", "f[malloc] version[GLIBC_2.2.5]" },
	{ "malloc@@GLIBC_2.2.5%return", "f[malloc] version[GLIBC_2.2.5] return" },
	{ "malloc\\@plt", "f[malloc@plt]" },
	{ "shop::Cart::add(char const*) const n", "f[shop::Cart::add(char const*) const] n" },
	{ "A::f() const &%return", "f[A::f() const &] return" },
	{ "A::f() &v", "f[A::f()] addr(v)" },
	{ "M<int, std::pair<a, b> >::get:2", "f[M<int, std::pair<a, b> >::get] line2" },
	{ "A::operator+= x", "f[A::operator+=] x" },
	{ "operator==", "f[operator==]" },
	{ "e=A::operator=%return", "event[e] f[A::operator=] return" },
	{ "A::operator()(int) x", "f[A::operator()(int)] x" },
	{ "A::operator< x", "f[A::operator<] x" },
	{ "operator< <int>", "f[operator< <int>]" },
	{ "A::operator->", "f[A::operator->]" },
	{ "A::operator/:2", "f[A::operator/] line2" },
	{ "A::operator%%return", "f[A::operator%] return" },
	{ "A::operator++4", "f[A::operator+] +4" },
	{ "operator new[] n", "f[operator new[]] n" },
	{ "A::operator unsigned long n", "f[A::operator unsigned long] n" },
	{ "operator x", "f[operator] x" },
	{ "A::~A", "f[A::~A]" },
	{ "f[abi:cxx11]", "f[f[abi:cxx11]]" },
	{ "(anonymous namespace)::f x", "f[(anonymous namespace)::f] x" },
	{ "<&'a T as Fn(u8) -> u8>::m", "f[<&'a T as Fn(u8) -> u8>::m]" },
	{ "a::{{closure}}", "f[a::{{closure}}]" },
	{ "\"odd name+1\"%return", "f[odd name+1] return" },
	{ "a\\:\\:b", "f[a::b]" },
	{ "grp:ev=ns::f", "group[grp] event[ev] f[ns::f]" },
	{ "0x1139", "@1139" },
	{ "0x1139%return", "@1139 return" },
	{ "%prov:name", "provider[prov] marker[name]" },
	{ "%sdt_prov:n* $arg1", "provider[prov] marker[n*] arg#1" },
	{ "sdt_prov:name", "provider[prov] marker[name]" },
	{ "sdt_open:3", "f[sdt_open] line3" },
};

static const struct row values[] = {
	{ "a->b.c[2]", "index(dot<c>(arrow<b>(a)),int#2)" },
	{ "a[i] a[-1] a[ p->n ]", "index(a,i) index(a,int<->#-1) index(a,arrow<n>(p))" },
	{ "**p &a->b (*p).x", "deref(deref(p)) addr(arrow<b>(a)) dot<x>(deref(p))" },
	{ "((struct s *)$arg1)->m", "arrow<m>(cast<struct s>#1(arg#1))" },
	{ "(const char *) p (unsigned long)q", "cast<char>#1(p) cast<unsigned long>(q)" },
	{ "*(ns::V<int, 2> **)%di", "deref(cast<ns::V<int, 2>>#2(reg<di>))" },
	{ "(int)x (y) z", "cast<int>(x) y z" },
	{ "$retval->x $params $vars $comm", "arrow<x>(retval) params vars comm" },
	{ "+8(-0x10(%si)):s32 +u0(%di)", "mem#8(mem#-16(reg<si>)):s4 mem(reg<di>)" },
	{ "$stack $stack2 \\5 \\-5 @0x10 @+16", "stack slot#2 int#5 int<->#-5 abs#16 rel#16" },
	{ "n=x:u32[4] x:string[2] x:x", "n=x:u4*4 x:t0*2 x:x0" },
	{ "end-start n=(a + b)*8 -x", "sub(end,start) n=mul(add(a,b),int#8) neg(x)" },
	{ "v[0..n]->p:string v[..2]:hex", "arrow<p>(range(v,int#0,n)):t0 range(v,int#0,int#2):h0" },
	{ "after(*p) len(s) len after", "after(deref(p)) len(s) len after" },
	{ "sizeof(long) sizeof(*p)", "sizeof<long> sizeof(deref(p))" },
	{ "p->Base::m a%b %di", "arrow<Base::m>(p) mod(a,b) reg<di>" },
	{ "x:b4@3/32 y:f32", "x:b4/4@3 y:f4" },
	{ "ns::v:u8 A<int>::v ::g t.0 iffy", "ns::v:u1 A<int>::v ::g dot<0>(t) iffy" },
};

static const struct row conditions[] = {
	{ "a||b&&!c", "or(a,and(b,not(c)))" },
	{ "(a||b)&&(c)", "and(or(a,b),c)" },
	{ "!(a == b)", "not(eq(a,b))" },
	{ "a:s32<0", "lt(typed(a),int#0)" },
	{ "a<-1&&p->n>=0x10", "and(lt(a,int<->#-1),ge(arrow<n>(p),int#16))" },
	{ "a<b&&c>d", "and(lt(a,b),gt(c,d))" },
	{ "(char)a == '\\n'", "eq(cast<char>(a),int#10)" },
	{ "(((s *)p)->x > -1.5e1)", "gt(arrow<x>(cast<s>#1(p)),real#-15)" },
	{ "(a)&4", "bits(a,int#4)" },
	{ "(a) -> b", "arrow<b>(a)" },
	{ "-8(%sp) != 010", "ne(mem#-8(reg<sp>),int#8)" },
	{ "s ~ \"a\\x41\\\"\\**\"", "glob(s,str<aA\"\\**>#6)" },
	{ "p != NULL && b == true", "and(ne(p,int#0),eq(b,int#1))" },
	{ "a == 0xffffffffffffffffULL", "eq(a,int#-1)" },
	{ "(a & m) == 0", "eq(bits(a,m),int#0)" },
	{ "(a & 7) == 5", "eq(bits(a,int#7),int#5)" },
	{ "t > 1.5ms || n < 64K", "or(gt(t,int#1500000),lt(n,int#65536))" },
	{ "a + b*c << 1 >= d", "ge(shl(add(a,mul(b,c)),int#1),d)" },
	{ "a ? b:c ? d : e", "choice(a,b,choice(c,d,e))" },
	{ "(a) - b == (int)-c", "eq(sub(a,b),cast<int>(neg(c)))" },
	{ "(a<<1>>b)", "shr(shl(a,int#1),b)" },
};

TEST(points)
{
	check_rows(t, "", points, COUNT(points));
}

TEST(values)
{
	check_rows(t, "f ", values, COUNT(values));
}

TEST(conditions)
{
	check_rows(t, "f if ", conditions, COUNT(conditions));
}

TEST(texts_are_as_typed)
{
	struct spec s;
	struct err e;

	if (!CHECK(t, "parse", spec_parse("e=f:2 n=(T *)p:x if p->a:s8 < 0 ", &t->arena, &s, &e)))
		return;
	CHECK_STR(t, "point", s.point, "f:2");
	CHECK_STR(t, "value", s.values.at[0].expr->text, "(T *)p");
	CHECK_STR(t, "condition", s.condition_text, "p->a:s8 < 0");
	CHECK_STR(t, "key", s.condition->of->text, "p->a:s8");
}

TEST(mistakes_get_a_caret)
{
	static const struct {
		const char *before, *after, *message;
	} rows[] = {
		{ "", "", "expected a function" },
		{ "my", "-event=f", "C identifier" },
		{ "f ", "1x=a", "C identifier" },
		{ "f a2345678901234567890123456789012", "3=a", "at most 32" },
		{ "f a=x ", "a=y", "earlier value" },
		{ "f.c", " x", "expected :LINE" },
		{ "f.c:", "0", "count from 1" },
		{ "f:", "x", "line number" },
		{ "f%", "ret", "'return'" },
		{ "f:2", "%return", "only one of" },
		{ "f", "(int x", "never closed" },
		{ "%prov", "", "marker's name" },
		{ "f é->", "", "member's name" },
		{ "f a[1", "", "']'" },
		{ "f a", ">1", "end of the value" },
		{ "f a[0", ":1]", "']'" },
		{ "f if t > 5", "min", "end of the number" },
		{ "f a:", "int", "a type" },
		{ "f a:b", "30@3/32", "more than the size" },
		{ "f $arg", "0", "from 1" },
		{ "f *", "$vars", "stand alone" },
		{ "f ", "+0x100000000(%di)", "32 bits" },
		{ "f if", "", "expected a value" },
		{ "f if a ", "= 1", "'=='" },
		{ "f if (a == 1", "", "')'" },
		{ "f if a & 4 ", "== 4", "another comparison" },
		{ "f if !a ", "== 4", "another comparison" },
		{ "f if a == ", "\"x", "never closed" },
		{ "f if a == ", "99999999999999999999", "64 bits" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *text = arena_printf(&t->arena, "%s%s", rows[i].before, rows[i].after);
		int column = (int)strlen(rows[i].before) - (strstr(text, "é") != NULL);
		struct spec spec;
		struct err e;

		if (!CHECK(t, text, !spec_parse(text, &t->arena, &spec, &e)))
			continue;
		CHECK_EQ(t, text, e.kind, ERR_USAGE);
		CHECK_HAS(t, text, e.cause, rows[i].message);
		CHECK_HAS(t, text, e.cause,
			  arena_printf(&t->arena, "%s\n  %*s^", text, column, ""));
	}
}

TEST(a_comparison_as_a_value_gets_advice)
{
	struct spec spec;
	struct err e;

	if (CHECK(t, "refused", !spec_parse("f b=a==1", &t->arena, &spec, &e)))
		CHECK_HAS(t, "remedy", e.remedy, "comparison in brackets");
}

TEST(depth_is_bounded)
{
	static const struct row rows[] = {
		{ "f", "<" },   { "f ", "*" },    { "f ", "(" },    { "f a", "->b" },
		{ "f ", "a[" }, { "f if ", "(" }, { "f if ", "!" }, { "f if a", "&&a" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct out o = { 0 };
		struct spec spec;
		struct err e = { 0 };

		out_str(&o, rows[i].text);
		for (int n = 0; n < 20000; n++)
			out_str(&o, rows[i].want);
		CHECK(t, rows[i].want, !spec_parse(out_take(&o, &t->arena), &t->arena, &spec, &e));
		CHECK_HAS(t, rows[i].want, e.cause, " too ");
		CHECK(t, rows[i].want, str_ends(e.cause, "^"));
	}
}

TEST(damaged_specs_parse_or_get_a_caret)
{
	static const char signs[] = "()<>[]{}:;@+-%=\\\"'&|!*$. 0x\xc3\033";

	for (int i = 0; i < 20000; i++) {
		struct arena a = { 0 };
		char *text = arena_printf(&a, "%s %s if %s", points[i % COUNT(points)].text,
					  values[i % COUNT(values)].text,
					  conditions[i % COUNT(conditions)].text);
		size_t n = strlen(text);
		struct spec spec;
		struct err e;

		for (int changes = i % 3; changes >= 0; changes--)
			text[test_random(t) % n] = signs[test_random(t) % sizeof(signs)];
		if (spec_parse(text, &a, &spec, &e))
			CHECK(t, text, *spec.point);
		else
			CHECK(t, text, str_ends(e.cause, "^") && !strchr(e.cause, '\033'));
		arena_free(&a);
	}
}
