/* The results as one page of HTML, which needs no script, font or other file. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/bench/chart.h"
#include "cli/bench/link.h"

static const char head[] =
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'/>\n"
    "<meta name='viewport' content='width=device-width,initial-scale=1'/>\n"
    "<title>Latency and throughput: shoal bench</title><style>\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:#1b2430;background:#f5f7fa;max-width:1120px;"
    "margin:0 auto;padding:32px 24px}\n"
    "h1{font-size:30px;margin:0}h2{font-size:21px;margin:44px 0 4px}p{color:#566273;margin:4px 0}\n"
    "dl{display:flex;flex-wrap:wrap;gap:8px 36px;margin:20px 0}dd{margin:0}\n"
    "dt,th,small{color:#566273;font-size:13px;font-weight:400}small{display:block}\n"
    "figure,.card,.table{background:#fff;border:1px solid #e1e6ed;border-radius:8px;margin:0;"
    "padding:14px 16px}\n"
    ".cards,.charts{display:grid;gap:14px;margin:14px 0}\n"
    ".cards{grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}\n"
    ".charts{grid-template-columns:repeat(auto-fill,minmax(min(100%,440px),1fr))}\n"
    ".card{border-top:3px solid var(--c)}.card b{display:block;font-size:25px}\n"
    "figcaption{font-weight:600;margin-bottom:6px}svg{display:block;width:100%}\n"
    "text{font-size:12px;fill:#566273}.grid{stroke:#e8ecf1}circle{fill:var(--c)}\n"
    "polyline{fill:none;stroke:var(--c);stroke-width:2;stroke-linejoin:round;"
    "stroke-dasharray:var(--d)}\n"
    ".ring{--c:#1f62d6}.tensor{--c:#0b9b7a}.rendezvous{--c:#9448d0}\n"
    ".mailbox{--c:#475263}.pipe{--c:#e39312}.socket{--c:#d6453d}\n"
    ".mailbox,.pipe,.socket{--d:5 4;--s:dashed}\n"
    "i{display:inline-block;width:22px;border-top:3px var(--s,solid) var(--c);margin-right:7px;"
    "vertical-align:middle}.legend span{margin-right:20px;white-space:nowrap}\n"
    ".table{overflow-x:auto}table{width:100%;border-collapse:collapse;font-size:14px;"
    "font-variant-numeric:tabular-nums;white-space:nowrap}\n"
    "td,th{text-align:right;padding:2px "
    "8px}td:nth-child(-n+2),th:nth-child(-n+2){text-align:left}\n"
    "tbody{border-top:1px solid #e1e6ed}\n"
    "</style></head><body>\n<h1>Latency and throughput between two processes</h1>\n";

static void print_fact(FILE *out, const char *name, const char *text)
{
    fprintf(out, "<div><dt>%s</dt><dd>", name);
    for (; *text; text++) {
        if (strchr("<>&", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
    fputs("</dd></div>\n", out);
}

static void print_facts(FILE *out, const struct plan *plan, const struct results *results)
{
    const struct host *host = &results->host;
    char text[64];

    fprintf(out, "<p>Measured by <code>shoal bench</code> %s on %.10s at %.5s UTC</p>\n<dl>",
            shoal_version(), host->date, strchr(host->date, 'T') + 1);
    print_fact(out, "Processor", host->processor);
    snprintf(text, sizeof(text), "%d on %d NUMA node%s", host->cpus, host->nodes,
             host->nodes == 1 ? "" : "s");
    print_fact(out, "CPUs", text);
    print_fact(out, "System", host->system);
    snprintf(text, sizeof(text), "%.2f", host->load);
    print_fact(out, "Load average", text);
    if (results->group_count) {
        print_fact(out, "Path", cpus_text(plan, host).chars);
        print_fact(out, "Payloads", payload_text(plan));
        print_fact(out, "Round trips", pace_text(plan).chars);
    }
    if (*disturbance_text(host).chars)
        print_fact(out, "Warning", disturbance_text(host).chars);
    fputs("</dl>\n", out);
}

static void print_cards(FILE *out, const struct group *group)
{
    fprintf(out, "<p>The median round trip of %s</p><div class='cards'>\n",
            size_text(group->size).chars);
    for (int id = 0; id < TRANSPORTS; id++) {
        const struct result *result = &group->results[id];

        if (result->samples)
            fprintf(out, "<div class='card %s'>%s%s<b>%s</b><small>%s %s</small></div>\n",
                    transports[id].name, transports[id].is_shoal ? "Shoal " : "",
                    transports[id].name, html_time_text(result->percentiles[0]).chars,
                    percentiles[2].name, html_time_text(result->percentiles[2]).chars);
    }
    fputs("</div>\n", out);
}

static void print_legend(FILE *out, const struct group *group)
{
    fputs("<p class='legend'>", out);
    for (int id = 0; id < TRANSPORTS; id++)
        if (group->results[id].samples)
            fprintf(out, "<span class='%s'><i></i>%s</span> ", transports[id].name,
                    transports[id].name);
    fputs("</p>\n", out);
}

/* Each further nine takes the same width, so the tail has most of it. */
static void print_curves(FILE *out, const struct group *group)
{
    static const char *const labels[] = {"min",    "p90",     "p99",     "p99.9",
                                         "p99.99", "p99.999", "p99.9999"};
    struct chart chart = {.y_text = html_time_text};
    int last = 1;

    _Static_assert(sizeof(labels) / sizeof(*labels) == CURVE_POINTS / CURVE_STEPS + 1,
                   "a label each");
    snprintf(chart.title.chars, sizeof(chart.title), "Round trip of %.20s, by percentile",
             size_text(group->size).chars);
    for (int id = 0; id < TRANSPORTS; id++) {
        const struct result *result = &group->results[id];

        for (int i = 0; i < CURVE_POINTS && result->samples && !isnan(result->curve[i]); i++) {
            chart_add(&chart, id, (double)i / CURVE_STEPS, result->curve[i]);
            last = i > last ? i : last;
        }
    }
    for (int nines = 0; (nines - 1) * CURVE_STEPS < last; nines++) {
        struct tick *tick = &chart.ticks[chart.tick_count++];

        tick->x = nines;
        snprintf(tick->label.chars, sizeof(tick->label), "%s", labels[nines]);
    }
    chart_print(out, &chart);
}

static void print_by_size(FILE *out, const struct group *groups, size_t count)
{
    struct chart times = {{"Median round trip, by size"}, html_time_text, .dots = true};
    struct chart rates = {{"Messages in a one-way stream, by size"}, rate_text, .dots = true};

    for (size_t i = 0; i < count; i++) {
        double x = log2((double)groups[i].size);

        times.ticks[i] = rates.ticks[i] = (struct tick){x, size_text(groups[i].size)};
        for (int id = 0; id < TRANSPORTS; id++) {
            chart_add(&times, id, x, groups[i].results[id].percentiles[0]);
            chart_add(&rates, id, x, groups[i].results[id].messages_per_second);
        }
    }
    times.tick_count = rates.tick_count = count;
    chart_print(out, &times);
    chart_print(out, &rates);
}

static void print_row(FILE *out, const char *size, const char *name, const struct result *result)
{
    fprintf(out, "<tr><td>%s</td><td class='%s'><i></i>%s%s</td>", size, name, name,
            fell_behind(result) ? " (fell behind)" : "");
    for (size_t i = 0; i < PERCENTILES; i++)
        fprintf(out, "<td>%s</td>", html_time_text(result->percentiles[i]).chars);
    fprintf(out, "<td>%s</td><td>%" PRIu64 "</td><td>%s</td><td>%s</td></tr>\n",
            html_time_text(result->max).chars, result->samples,
            rate_text(result->messages_per_second).chars,
            bandwidth_text(result->bytes_per_second).chars);
}

static void print_table(FILE *out, const struct group *groups, size_t count)
{
    fputs("<div class='table'><table><tr><th>Size</th><th>Transport</th>", out);
    for (size_t i = 0; i < PERCENTILES; i++)
        fprintf(out, "<th>%s</th>", percentiles[i].name);
    fputs("<th>Max</th><th>Trips</th><th>Stream</th><th>Bytes</th></tr>\n", out);
    for (const struct group *group = groups; group < groups + count; group++) {
        struct text size = size_text(group->size);

        fputs("<tbody>", out);
        for (int id = 0; id < TRANSPORTS; id++) {
            if (group->results[id].samples) {
                print_row(out, size.chars, transports[id].name, &group->results[id]);
                size.chars[0] = '\0';
            }
        }
        fputs("</tbody>\n", out);
    }
    fputs("</table></div>\n", out);
}

static void print_section(FILE *out, const struct group *groups, size_t count)
{
    fprintf(out, "<h2>%s</h2>\n", wait_text(groups->wait));
    print_cards(out, groups);
    print_legend(out, groups);
    fputs("<div class='charts'>\n", out);
    if (count > 1)
        print_by_size(out, groups, count);
    for (size_t i = 0; i < count; i++)
        print_curves(out, &groups[i]);
    fputs("</div>\n", out);
    print_table(out, groups, count);
}

static void print_method(FILE *out, const struct plan *plan, const struct host *host)
{
    fputs("<h2>How it was measured</h2>\n", out);
    for (int id = 0; id < TRANSPORTS; id++)
        if (plan->transports[id])
            fprintf(out, "<p class='%s'><i></i><b>%s</b>: %s</p>\n", transports[id].name,
                    transports[id].name, transports[id].summary);
    fprintf(out,
            "<p style='margin-top:14px'>A round trip is one message each way, both of the size "
            "shown. Each row has %g s of them. Every one is counted, and includes %.0f ns for "
            "reading the clock. A percentile is left out where there were too few trips to tell, "
            "and a stream's bytes where nothing copied or read them. Vertical scales are "
            "logarithmic.</p>\n",
            plan->seconds, host->clock_cost);
}

void report_print(FILE *out, const struct plan *plan, const struct results *results)
{
    fputs(head, out);
    print_facts(out, plan, results);
    for (size_t i = 0; i < results->group_count; i += plan->size_count)
        print_section(out, &results->groups[i], plan->size_count);
    if (plan->cpu_count) {
        fputs("<h2>Core to core</h2>\n<p style='margin-bottom:14px'>The median round trip of a "
              "bare cache line between each two CPUs, in nanoseconds</p>\n",
              out);
        heat_map_print(out, plan->cpus, plan->cpu_count, results->matrix);
    }
    if (results->group_count)
        print_method(out, plan, &results->host);
    fputs("</body></html>\n", out);
}
