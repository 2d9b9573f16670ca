/* chart.h - histograms and sparklines made of characters. */
#pragma once

#include "stats/distribution.h"

#define CHART_SPARK_POINTS 20

struct chart_style {
	bool blocks;        /* Unicode block characters, in place of ASCII */
	bool durations;     /* the numbers are nanoseconds */
	const char *margin; /* starts each line */
};

/* Whether `o` is a terminal, in a UTF-8 locale. */
bool chart_can_use_blocks(const struct out *o);

void chart_histogram(struct out *o, const struct chart_style *style, const struct histogram *h);

/* [{"low":1,"high":2,"count":5}], without the empty bins; for durations, low_ns and high_ns. An
 * infinite edge is null. */
void chart_histogram_json(struct out *o, bool durations, const struct histogram *h);

/* The latest points of a series. Ready when zeroed. */
struct chart_spark {
	double points[CHART_SPARK_POINTS];
	size_t n;
};

/* A NaN leaves a gap. */
void chart_spark_add(struct chart_spark *spark, double point);

/* One character a point, scaled from the least to the greatest. */
void chart_sparkline(struct out *o, bool blocks, const struct chart_spark *spark);
