"""End-to-end tests of the report in Chromium."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import genecourse as gc
from genecourse.cli.main import program
from genecourse.plotting.labels import select_top_terms
from genecourse.plotting.tree_layout import TreeLayout

# Lists chart labels that overlap, and content that overflows its card or the window.
FIND_LAYOUT_ERRORS = """() => {
  const errors = [];
  const getBounds = (element) => element.getBoundingClientRect();
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) errors.push("horizontal page overflow");
  for (const card of document.querySelectorAll(".card")) {
    card.style.contentVisibility = "visible";
    if (card.scrollWidth > card.clientWidth) errors.push(`card overflow: ${card.textContent}`);
    const labels = [...card.querySelectorAll("text")].filter((label) => label.textContent);
    labels.forEach((label, index) => {
      const [a, cardBounds] = [getBounds(label), getBounds(card)];
      if (a.left < cardBounds.left || a.right > cardBounds.right) errors.push(label.textContent);
      for (const other of labels.slice(index + 1)) {
        const b = getBounds(other);
        const overlapX = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const overlapY = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (overlapX > 1.5 && overlapY > 1.5) {
          errors.push(`${label.textContent} overlaps ${other.textContent}`);
        }
      }
    });
  }
  return errors;
}"""
WAIT_FOR_FRAMES = """async () => {
  for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
}"""


def download_table(page, title):
    page.click("#downloads summary")
    with page.expect_download() as download_info:
        page.locator("#download-items button", has_text=title).first.click()
    return download_info.value


def read_tsv(download):
    return pd.read_csv(download.path(), sep="\t", keep_default_na=False, na_values=[""])


def read_table_column(page, title):
    titles = page.locator("#gene-table th").all_text_contents()
    return page.locator(f"#gene-table td:nth-child({titles.index(title) + 1})").all_text_contents()


def locate_heatmap_point(page, x_fraction, y_fraction):
    """Scroll to the heat map, and convert fractions of its canvas to page coordinates."""
    page.evaluate("document.getElementById('heatmap').scrollIntoView()")
    bounds = page.locator("#heatmap-canvas").bounding_box()
    return bounds["x"] + x_fraction * bounds["width"], bounds["y"] + y_fraction * bounds["height"]


def read_viewport(page):
    """Return the 1-based first and last row of the heat map's viewport."""
    _, first, _, last, *_ = page.text_content("#heatmap-range").replace(",", "").split()
    return int(first), int(last)


@pytest.mark.parametrize("fixture_name", ["demo_result", "difference_result"])
def test_slider_matches_recut(request, fixture_name, open_report):
    result = request.getfixturevalue(fixture_name)
    page = open_report(result)
    for k in (2, 50, result.k):
        page.fill("#k", str(k))
        expected = gc.recut(result, k)
        genes = read_tsv(download_table(page, "Genes"))
        assert genes["gene"].tolist() == expected.genes["gene"].tolist()
        assert genes["cluster"].fillna(0).tolist() == expected.labels.tolist()
        assert ("confidence" in genes) == (k == result.k)
        assert page.text_content("#headline") == expected.format_summary()
        captions = page.locator("#cluster-cards .description").all_text_contents()
        assert [text.lower() for text in captions] == expected.clusters["description"].tolist()
        profiles = read_tsv(download_table(page, "Profiles"))
        pd.testing.assert_frame_equal(profiles, expected.profiles, check_dtype=False, atol=1e-4)
        terms = read_tsv(download_table(page, "Top gene sets"))
        actual_p, expected_p = (
            table.set_index(["cluster", "term"])["adjusted_p"].sort_index()
            for table in (terms, expected.enrichment.query("adjusted_p <= 0.05"))
        )
        pd.testing.assert_series_equal(actual_p, expected_p[actual_p.index], atol=0)
        groups = [expected.labels == cluster for cluster in range(1, k + 1)]
        top_terms = [term.name for group in select_top_terms(expected, groups) for term in group]
        assert terms["term"].tolist() == top_terms


@pytest.mark.parametrize("linkage", ["ward.D2", "centroid"])
def test_copied_recut_command_saves_selected_cut(
    data_directory, open_report, tmp_path, monkeypatch, linkage
):
    result = gc.cluster(
        gc.read(data_directory / "small_gaps.tsv"), 5, method="cgr", linkage=linkage
    )
    monkeypatch.chdir(tmp_path)
    page = open_report(result, folder=result.save("my results"))
    page.fill("#k", "16")
    page.click("#k-increment")
    page.click("#recut-copy")
    page.wait_for_selector("#recut-copy:text('Copied')")
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert CliRunner().invoke(program, [*command[1:], "--no-report"]).exit_code == 0
    saved = gc.load("my results-k17")
    assert read_tsv(download_table(page, "Genes"))["cluster"].tolist() == saved.labels.tolist()
    page.click("#k-reset")
    assert page.locator("#cluster-cards .card").count() == 5


def test_clicking_score_curve_moves_slider(demo_result, open_report):
    page = open_report(demo_result)
    assert page.locator("#score-cards h3").all_text_contents()[-2:] == ["VD1", "VD2"]
    page.locator("[data-score=vd2] text", has_text="30").last.click(force=True)
    assert page.input_value("#k") == "30"
    chart = page.locator("[data-score=vd2]")
    initial_y = chart.bounding_box()["y"]
    page.fill("#k", "3")
    assert chart.bounding_box()["y"] == pytest.approx(initial_y, abs=2)
    page.click("#k-candidates :text('Suggested')")
    assert page.input_value("#k") == str(demo_result.k)


def test_cluster_cards_show_stability_replicates_and_linear_time(demo_result, open_report):
    page = open_report(demo_result)
    card = page.locator("#cluster-cards .card").first
    assert f"Stability {demo_result.clusters['stability'][0]:.2f}" in card.text_content()

    def measure_tick_spacing():
        ticks = [card.locator(f"text:text-is('{time}')") for time in (60, 120, 180)]
        return np.diff([float(tick.get_attribute("x")) for tick in ticks])

    assert measure_tick_spacing()[0] == pytest.approx(measure_tick_spacing()[1])
    page.click("text=Even spacing")
    assert measure_tick_spacing()[0] == pytest.approx(2 * measure_tick_spacing()[1])
    assert card.locator(".line.replicate").count() == 0
    page.click("#clusters label:has-text('Replicates')")
    line_counts = [
        line.get_attribute("d").count("M") for line in card.locator(".line.replicate").all()
    ]
    assert line_counts == [3, 3]
    page.click("#clusters label:has-text('Genes')")
    page.check("#shared-y-axis")
    assert card.locator(".line.gene").count() > 10


def test_search_accepts_id_symbol_or_list(demo_result, open_report):
    page = open_report(demo_result)
    genes = demo_result.genes.set_index("symbol")
    page.fill("#search", "hsp1")
    assert read_table_column(page, "Symbol")[0] == "HSP1"
    assert all(name.startswith("HSP1") for name in read_table_column(page, "Symbol"))

    gene = genes.loc["RBG2"]
    page.fill("#search", f'"{gene["gene"].lower()}", ATG3\nORF5\tunknown;  ATG3\n')
    assert read_table_column(page, "Symbol") == ["RBG2", "ATG3", "ORF5"]
    assert "Not found: unknown" in page.text_content("#search-summary")
    card = page.locator("#match-cards .card").first
    assert (
        f"Cluster {gene['cluster']} · Confidence: {gene['confidence']:.2f}" in card.text_content()
    )
    assert card.locator(".chart").first.locator(".line.replicate").count() == 2
    card.get_by_text("Details").click()
    assert gene["gene"] in page.text_content("#drawer h3")
    page.keyboard.press("Escape")
    assert page.is_hidden("#drawer")
    page.click("text=Clear the search")
    assert page.text_content("#page-range") == "1 to 12 of 1,200"


def test_gene_table_sorts_filters_and_downloads(demo_result, open_report):
    page = open_report(demo_result)
    page.click("#summary [data-status=flat]")
    flat_genes = demo_result.genes.query("status == 'flat'")
    for _ in range(2):
        page.click("#gene-table th :text('Missing')")
    missing_counts = [int(text) for text in read_table_column(page, "Missing")]
    assert missing_counts == flat_genes["n_missing"].nlargest(12).tolist()
    page.click("#gene-table th :text-is('Gene')")
    page.click("#page-next")
    assert read_table_column(page, "Gene") == flat_genes["gene"][12:24].tolist()
    with page.expect_download() as download_info:
        page.click("#download-list")
    assert read_tsv(download_info.value)["gene"].tolist() == flat_genes["gene"].tolist()

    top_term = demo_result.enrichment.iloc[0]
    page.locator("#term-table").get_by_text(top_term["term"]).first.click()
    page.click("#copy-ids")
    page.wait_for_selector("#copy-ids:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()").split() == top_term["genes"].split(", ")


def test_heatmap_tooltip_shows_gene_value_and_imputation(demo_result, open_report):
    page = open_report(demo_result)
    ordered_rows = TreeLayout(demo_result).rows
    position = int(np.flatnonzero(demo_result.filled[ordered_rows].any(axis=1))[0])
    row = ordered_rows[position]
    while page.is_enabled("#zoom-in"):
        page.click("#zoom-in")
    page.focus("#heatmap-canvas")
    while read_viewport(page)[0] > 1:
        page.keyboard.press("PageUp")
    assert read_viewport(page) == (1, 20)

    tooltips = page.evaluate(
        """(id) => {
          const canvas = document.getElementById("heatmap-canvas");
          const {left, top, width, bottom} = canvas.getBoundingClientRect();
          const readTooltip = (x, y) => {
            canvas.dispatchEvent(new PointerEvent("pointermove", {clientX: x, clientY: y}));
            return [...document.getElementById("tooltip").children].map((line) => line.textContent);
          };
          let y = top;
          while (!readTooltip(left + width / 2, y)[0]?.includes(id) && y < bottom) y += 4;
          return Array.from({length: width / 8}, (_, x) => readTooltip(left + 8 * x, y));
        }""",
        demo_result.genes["gene"][row],
    )
    tooltip_by_sample = {lines[3]: lines for lines in tooltips if len(lines) > 3}
    assert set(tooltip_by_sample) == set(demo_result.design.samples)
    for sample, value, is_imputed in zip(
        demo_result.design.samples,
        demo_result.gene_profiles.values[row],
        demo_result.filled[row],
        strict=True,
    ):
        displayed_value = float(tooltip_by_sample[sample][2].split("≈")[1].replace("−", "-"))
        assert displayed_value == pytest.approx(value, abs=0.02)
        assert ("Imputed, not measured" in tooltip_by_sample[sample]) == is_imputed

    page.mouse.move(*locate_heatmap_point(page, 0.5, 0.06))
    assert page.is_visible("#tooltip")
    assert demo_result.genes["gene"][ordered_rows[0]] in page.text_content("#tooltip")
    read_canvas = "document.getElementById('heatmap-canvas').toDataURL()"
    image_with_markers = page.evaluate(read_canvas)
    page.uncheck("#heatmap-imputed")
    assert page.evaluate(read_canvas) != image_with_markers


def test_heatmap_zooms_by_drag_cluster_and_branch_and_scrolls_by_wheel(demo_result, open_report):
    result = gc.recut(demo_result, 3)
    page = open_report(result)
    full_range_label = f"{len(result.rows)} genes"
    page.mouse.move(*locate_heatmap_point(page, 0.5, 0.3))
    page.mouse.down()
    page.mouse.move(*locate_heatmap_point(page, 0.5, 0.5), steps=3)
    page.mouse.up()
    first, last = read_viewport(page)
    assert (last - first) / len(result.rows) == pytest.approx(0.23, abs=0.03)
    page.mouse.wheel(0, 100)
    page.wait_for_selector(f"#heatmap-range:not(:has-text('Genes {first} '))")
    assert read_viewport(page)[0] > first
    page.click("#zoom-reset")
    assert page.text_content("#heatmap-range") == full_range_label

    page.mouse.click(*locate_heatmap_point(page, 0.138, 0.06))
    top_cluster = result.labels[TreeLayout(result).rows[0]]
    assert read_viewport(page) == (1, result.clusters["size"][top_cluster - 1])
    page.click("#zoom-reset")
    page.mouse.click(*locate_heatmap_point(page, 0.08, 0.06))
    assert page.text_content("#heatmap-range") != full_range_label
    page.click("#heatmap label:has-text('Means')")
    page.mouse.click(*locate_heatmap_point(page, 0.5, 0.5))
    assert page.is_visible("#drawer")
    page.keyboard.press("Escape")
    with page.expect_download() as download_info:
        page.click("#heatmap-download")
    assert download_info.value.path().read_bytes().startswith(b"\x89PNG")


def test_special_names_are_not_parsed_as_markup(
    special_names_result, special_names, open_report, tmp_path
):
    page = open_report(special_names_result, folder="</script><b>")
    page.fill("#search", "\n".join(special_names))
    assert read_table_column(page, "Gene") == list(special_names)
    page.click("#gene-table tbody tr")
    page.mouse.move(*locate_heatmap_point(page, 0.3, 0.3))
    assert page.locator("b").count() == 0
    for selector in (
        "#clusters .legend",
        "#term-table",
        "#drawer",
        "#samples table",
        "#methods-text",
    ):
        assert "</script><b>" in page.text_content(selector)
    assert page.locator("#cluster-cards text:text-is('../a')").count() == 2

    table = download_table(page, "Genes")
    assert table.suggested_filename == "genes-k2.tsv"
    assert read_tsv(table)["gene"].tolist() == special_names_result.genes["gene"].tolist()
    download_table(page, "Excel").save_as(tmp_path / "book.xlsx")
    genes = pd.read_excel(tmp_path / "book.xlsx", "Genes", engine="openpyxl")
    assert genes["gene"].tolist() == special_names_result.genes["gene"].tolist()
    assert genes["cluster"].tolist() == special_names_result.labels.tolist()


@pytest.mark.parametrize("width", [1280, 360])
def test_layout_has_no_overlap_or_overflow(demo_result, open_report, width):
    page = open_report(demo_result, width)
    page.fill("#search", "HSP1 ORF1")
    for k in ("3", "40"):
        page.fill("#k", k)
        assert page.evaluate(FIND_LAYOUT_ERRORS) == []


def test_subsampled_page_shows_notice_and_full_cluster_sizes(demo_result, open_report, monkeypatch):
    monkeypatch.setattr("genecourse.report.payload._MAX_EMBEDDED_GENES", 120)
    page = open_report(demo_result)
    assert "of the 1,200 genes" in page.text_content("#subsample-notice")
    page.fill("#k", "30")
    expected = gc.recut(demo_result, 30)
    assert read_tsv(download_table(page, "Clusters"))["size"].equals(expected.clusters["size"])
    embedded_genes = read_tsv(download_table(page, "Genes on this page"))
    labels = embedded_genes.set_index("gene")["cluster"].dropna()
    assert set(labels) == set(range(1, 31))
    assert labels.tolist() == expected.genes.set_index("gene")["cluster"][labels.index].tolist()
    page.fill("#search", " ".join(demo_result.genes["gene"][:50]))
    assert "see genes.tsv" in page.text_content("#search-summary")


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.random.default_rng(0).normal(8, 0.2, (200, 6)), {}),
        ([[0, 1, 2, 0, 1, 2], [2, 1, 0, 2, 1, 0]], {"method": "cgr"}),
        (np.ones((5, 6)), {"method": "cgr", "k": 1}),
        ([[0, 1, np.nan, 0, 1, np.nan], [2, 1, np.nan, 2, 0, np.nan]] * 3, {"method": "cgr"}),
    ],
    ids=["no significant genes", "two genes", "constant genes", "all-missing time point"],
)
def test_degenerate_results_render_report_and_figures(open_report, tmp_path, values, options):
    result = gc.cluster(gc.TimeCourse(values, [0, 1, 2] * 2, "aaabbb"), **options)
    page = open_report(result)
    assert page.text_content("#headline") == result.format_summary()
    assert page.locator("#cluster-cards .card").count() == result.k
    assert "NaN" not in page.inner_html("main")
    assert len(gc.save_figures(result, tmp_path / "figures")) >= 3 * bool(result.k)


def test_difference_page_shows_profiles_and_checks_samples(difference_result, open_report):
    page = open_report(difference_result)
    assert "log2 fold change of heat against control" in page.text_content("#clusters-caption")
    assert page.locator("#cluster-cards .origin").count() == difference_result.k
    assert page.locator("[value=replicates], [name=column-mode]").count() == 0
    page.mouse.move(*locate_heatmap_point(page, 0.5, 0.06))
    assert not page.is_checked("#heatmap-centre")
    gene, _, cell, source, *_ = page.locator("#tooltip > *").all_text_contents()
    row = difference_result.genes["gene"].tolist().index(gene.split()[-1])
    profiles = difference_result.gene_profiles
    time_label, value = cell.split(": ≈")
    expected = profiles.values[row, profiles.design.samples.index(f"heat {time_label}")]
    assert float(value.replace("−", "-")) == pytest.approx(expected, abs=0.02)
    assert source == "log2 fold change of heat against control"
    assert page.locator("#missing-values rect").count() == len(difference_result.design)
    assert "control" in page.text_content("#components")


def test_gene_cards_show_profile_samples_and_each_test_once(difference_result, open_report):
    page = open_report(difference_result)
    card = page.locator("[data-examples=shared_response] .card").first
    assert card.locator(".chart").count() == 2
    assert "Adj. p, time" in card.text_content()
    card.get_by_text("Details").click()
    titles = page.locator("#drawer dt").all_text_contents()
    assert [title for title in titles if title.startswith(("Adj", "p", "P"))] == [
        "Adj. p, condition",
        "Adj. p, time",
        "Adj. p, interaction",
    ]
    assert page.text_content("#drawer .legend").startswith("controlheat")
    page.keyboard.press("Escape")
    assert set(read_tsv(download_table(page, "Genes"))) == set(difference_result.genes)


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize(
    "fixture_name", ["difference_result", "single_time_result", "irregular_result"]
)
def test_fitted_profiles_render_in_every_chart_mode(request, fixture_name, open_report, width):
    result = request.getfixturevalue(fixture_name)
    page = open_report(result, width)
    page.fill("#search", str(result.genes["gene"][result.rows[0]]))
    page.check("#shared-y-axis")
    switch = ["Each condition", "Genes", "Difference"] * (fixture_name != "irregular_result")
    for mode in ("Genes", "Mean ± SD", *switch):
        page.locator("#clusters .radio-group span", has_text=mode).click()
        assert page.evaluate(FIND_LAYOUT_ERRORS) == []
        assert page.locator("path[d*=NaN]").count() == 0
    profiles = read_tsv(download_table(page, "Profiles"))
    columns = ["cluster", "time", "mean", "sd"]
    np.testing.assert_allclose(profiles[columns], result.profiles[columns], atol=1e-4)


@pytest.mark.parametrize("name", ["format1", "format1_counts"])
def test_format_1_page_has_no_question(data_directory, open_report, name):
    result = gc.load(data_directory / name)
    page = open_report(result)
    assert page.locator("#cluster-cards .card").count() == result.k
    assert page.locator("#question, #responders, #rhythms, #repeat-command").count() == 0
    page.locator("#gene-table tbody button").first.click()
    assert page.locator("#drawer .chart").count() == 1


def test_examples_of_constant_differences_have_the_largest_offsets(open_report):
    values = np.random.default_rng(0).normal(8, 0.1, (300, 12))
    values[:8, 6:] += np.arange(1, 9)[:, None]
    result = gc.cluster(gc.TimeCourse(values, [0, 0, 0, 6, 6, 6] * 2, None, "aaaaaabbbbbb"))
    headings = open_report(result).locator("[data-examples=constant_difference] h3")
    expected = result.genes["gene"][[7, 6, 5, 4]].astype(str).tolist()
    assert [text.strip() for text in headings.all_text_contents()] == expected


def parse_number(text):
    return float(text.split()[-1].replace("−", "-").replace(",", ""))


def copy_listed_ids(page):
    page.click("#copy-ids")
    page.wait_for_selector("#copy-ids:text('Copied')")
    return page.evaluate("navigator.clipboard.readText()").split()


def read_rows(locator):
    return [row.locator("td").all_text_contents() for row in locator.locator("tbody tr").all()]


def test_responder_counts_and_volcano_plot_match_contrasts(difference_result, open_report):
    page, settings = open_report(difference_result), difference_result.settings
    table = difference_result.contrasts.query("versus == 'reference'")
    responders = table[
        (table["adjusted_p"] <= settings["fdr"])
        & (table["log2_fold_change"].abs() >= settings["min_change"])
    ]
    columns = page.locator("#responder-cards .card").first.locator("[role=button]").all()
    for column, time in zip(columns, table["time"].unique(), strict=True):
        changes = responders["log2_fold_change"][responders["time"] == time]
        expected = f"{sum(changes > 0)} up, {sum(changes < 0)} down"
        assert column.get_attribute("aria-label").endswith(f"against the reference: {expected}")

    columns[-2].press("Enter")
    time = table["time"].unique()[-2]
    assert page.input_value("#contrast").startswith(f"heat, {time:g} min")
    expected = responders.query("time == @time").set_index("gene")
    page.locator("#volcano").scroll_into_view_if_needed()
    page.fill("#search", top_gene := expected["adjusted_p"].idxmin())
    page.locator("#volcano .gene-markers path").click(force=True)
    assert top_gene in page.text_content("#drawer h3")
    page.keyboard.press("Escape")
    page.locator("#top-responders .actions button").first.click()
    assert set(copy_listed_ids(page)) == set(expected.query("log2_fold_change > 0").index)
    np.testing.assert_allclose(
        list(map(parse_number, read_table_column(page, "log2 FC"))),
        expected["log2_fold_change"][read_table_column(page, "Gene")],
        atol=0.006,
    )


def test_gene_card_lists_every_fold_change(difference_result, open_report):
    page = open_report(difference_result)
    gene = difference_result.genes["gene"][difference_result.rows[5]]
    page.fill("#search", gene)
    expected = difference_result.contrasts.query("gene == @gene")
    expected = expected.sort_values(
        "versus", ascending=False, key=lambda c: c.astype(str), kind="stable"
    )
    changes = expected.query("versus == 'reference'")["log2_fold_change"]
    largest = page.locator("#match-cards p", has_text="Largest").first.text_content()
    assert parse_number(largest.split(" (")[0]) == pytest.approx(max(changes, key=abs), abs=0.006)
    page.locator("#match-cards").get_by_text("Details").first.click()
    rows = np.array(
        [list(map(parse_number, row[1:])) for row in read_rows(page.locator("#drawer"))]
    )
    np.testing.assert_allclose(rows[:, 0], expected["log2_fold_change"], atol=0.006)
    np.testing.assert_allclose(rows[:, 1], expected["adjusted_p"], rtol=0.07)


def test_switch_shows_each_condition_in_cards_and_heatmap(difference_result, open_report):
    result, page = difference_result, open_report(difference_result)
    page.click("#clusters label:has-text('Each condition')")
    assert page.text_content("#cluster-legend") == "controlheat"
    page.focus("#heatmap-canvas")
    assert page.is_checked("[name=heatmap-view][value=samples]")
    chart = page.locator("#cluster-cards .chart").first
    chart.hover(position={"x": chart.bounding_box()["width"] - 8, "y": 50})
    design = result.design
    for line in page.locator("#tooltip > *").all_text_contents()[1:]:
        is_point = (np.array(design.conditions) == line.split(",")[0]) & (
            design.times == design.times.max()
        )
        expected = result.values[result.labels == 1][:, is_point].mean()
        assert parse_number(line.split(" ±")[0]) == pytest.approx(expected, abs=0.01)
    page.press("#heatmap-canvas", "ArrowDown")
    _, _, cell, sample, *_ = page.locator("#tooltip > *").all_text_contents()
    expected = result.values[TreeLayout(result).rows[0], design.samples.index(sample)]
    assert parse_number(cell) == pytest.approx(expected, abs=0.02)
    page.click("#heatmap label:has-text('Difference')")
    assert page.locator("#cluster-cards .origin").count() == result.k


@pytest.mark.parametrize("width", [1280, 360])
def test_rhythms_show_planted_phases(rhythm_result, open_report, width):
    page, planted = (
        open_report(rhythm_result, width, is_deferred=True),
        set(rhythm_result.genes["gene"][:40]),
    )
    page.locator("#responders").scroll_into_view_if_needed()
    page.wait_for_selector("#top-responders table")
    assert page.evaluate(FIND_LAYOUT_ERRORS) == []
    page.get_by_label("Peak from 18 to 20 h in mutant").click()
    table = rhythm_result.rhythms.query("condition == 'mutant' and adjusted_p <= 0.05")
    assert planted <= set(copy_listed_ids(page)) == set(table.query("18 <= phase < 20")["gene"])
    for title, phase in (("Peak, control", 7), ("Peak, mutant", 19)):
        np.testing.assert_allclose(list(map(float, read_table_column(page, title))), phase, atol=1)
    page.click("#rhythm-differences button")
    count = rhythm_result.rhythms.query("adjusted_p_difference <= 0.05")["gene"].nunique()
    assert page.text_content("#page-range") == f"1 to 12 of {count}"
    page.locator("#gene-table tbody button").first.click()
    peaks = [float(row[1].split()[0]) for row in read_rows(page.locator("#drawer table").first)[:2]]
    assert peaks == pytest.approx([7, 19], abs=1)


def test_shared_responses_can_be_browsed_to_the_end(difference_result, open_report):
    page, ids = open_report(difference_result), []
    next_button = page.locator("[data-pager=shared_response]").get_by_label("Next genes")
    while True:
        ids += page.locator("[data-examples=shared_response] h3 span").all_text_contents()
        if next_button.is_disabled():
            break
        next_button.dispatch_event("click")
    assert sorted(ids) == sorted(
        difference_result.genes.query("status == 'shared_response'")["gene"]
    )


@pytest.mark.parametrize("is_batched", [True, False])
def test_heatmap_tooltip_names_adjusted_and_normalised_values(open_report, is_batched):
    rng, times, batches = np.random.default_rng(0), np.tile([0, 1, 2], 4), np.repeat([0, 1], 6)
    values = rng.normal(8 + np.outer(np.repeat([1, -1, 0], [20, 20, 160]), times), 0.2)
    values += np.outer(rng.choice([-1, 1], 200), batches) * is_batched
    options = {"covariates": {"batch": batches.astype(str)}} if is_batched else {}
    result = gc.cluster(gc.TimeCourse(values, times, **options), 2, values="log")
    page, row = open_report(result), TreeLayout(result).rows[0]
    page.press("#heatmap-canvas", "ArrowDown")
    lines = page.locator("#tooltip > *").all_text_contents()
    assert parse_number(lines[2]) == pytest.approx(result.values[row, 0], abs=0.02)
    assert parse_number(lines[-1]) == pytest.approx(values[row, 0], abs=0.02)
    assert lines[-1].startswith("Normalised, before")
    assert lines[-2].startswith("Adjusted for") == is_batched
    assert "as given" not in page.text_content("#clusters-caption") or not is_batched


def test_symbol_of_unmeasured_gene_finds_its_card_and_reason(rhythm_result, open_report, tmp_path):
    lines = [
        f"DB\t{gene}\tsym-{row}x\t\tGO:0000001\tref\tIDA\t\tP\t\t\tgene\ttaxon:1\t20200101\tDB\n"
        for row, gene in enumerate(rhythm_result.genes["gene"])
    ]
    (path := tmp_path / "sets.gaf").write_text("".join(["!gaf-version: 2.2\n", *lines]))
    result = gc.enrich(rhythm_result, gc.read_gene_sets(path), ontology="none")
    page = open_report(gc.load(result.save(tmp_path / "result")))
    page.fill("#search", "sym-295x")
    assert "ID0295" in page.text_content("#match-cards h3")
    reason = page.text_content("#match-cards .reason")
    assert reason.startswith("Too few reads to test: its highest mean count is about ")
    assert 2 < parse_number(reason.split(", and")[0]) < result.settings["min_count"]
    flat = result.genes.query("status == 'flat' and adjusted_p > 0.1").iloc[0]
    page.fill("#search", flat["gene"])
    assert f"adjusted p {flat['adjusted_p']:.2g} is above" in page.text_content(
        "#match-cards .reason"
    )


def test_selecting_a_cluster_clears_the_search_and_follows_the_slider(demo_result, open_report):
    page, genes = open_report(demo_result), demo_result.genes
    page.fill("#search", genes.query("cluster == 1")["gene"].iloc[0])
    page.click("#cluster-cards .match-count")
    assert page.text_content("#page-range") == "1 to 1 of 1"
    page.locator("#cluster-cards").get_by_text("List genes").nth(1).click()
    members = set(genes.query("cluster == 2")["gene"])
    assert page.input_value("#search") == ""
    assert page.text_content("#page-range").endswith(f" of {len(members)}")
    for k in (2, 30, demo_result.k):
        page.fill("#k", str(k))
        labels = gc.recut(demo_result, k).labels
        overlaps = np.bincount(labels[demo_result.labels == 2])
        assert overlaps[int(page.input_value("#gene-filter").split()[1])] == overlaps.max()


@pytest.mark.parametrize(("width", "canvas_top"), [(1280, 200), (1280, 700), (360, 300)])
def test_heatmap_stays_in_position_as_k_changes(demo_result, open_report, width, canvas_top):
    page = open_report(demo_result, width)
    canvas = page.locator("#heatmap-canvas")
    for _ in range(2):
        page.evaluate(f"scrollBy(0, {canvas.bounding_box()['y'] - canvas_top})")
        page.evaluate(WAIT_FOR_FRAMES)
    initial_y = canvas.bounding_box()["y"]
    for k in (30, 3, 12):
        page.locator("#k").evaluate(
            "(slider, value) => Object.assign(slider, {value}).dispatchEvent(new Event('input'))", k
        )
        page.evaluate(WAIT_FOR_FRAMES)
        assert canvas.bounding_box()["y"] == pytest.approx(initial_y, abs=2)


def test_stability_has_a_scale_and_recut_command_names_its_directory(demo_result, open_report):
    clusters = demo_result.clusters.assign(stability=np.resize([0.59, 0.6, 0.75], demo_result.k))
    page = open_report(replace(demo_result, clusters=clusters), folder="/private/run 1")
    assert page.locator(".grade").all_text_contents()[:3] == ["low", "fair", "high"]
    assert "high from 0.75, fair from 0.6" in page.text_content("#stability-scale")
    assert page.locator("#recut-hint:visible").inner_text().endswith("that contains run 1:")
    page.click("#copy-command")
    page.wait_for_selector("#copy-command:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == demo_result.command


def test_pca_shows_excluded_sample_as_the_outlier(excluded_sample_result, open_report, tmp_path):
    page = open_report(gc.load(excluded_sample_result.save(tmp_path / "result")))
    markers = page.locator("#components .chart path[fill^=rgb]").all()
    assert len(markers) == 16
    x_values = np.array([marker.bounding_box()["x"] for marker in markers])
    markers[np.abs(x_values - np.median(x_values)).argmax()].hover(force=True)
    lines = page.locator("#tooltip > *").all_text_contents()
    assert lines[0] == "sample5"
    assert lines[-1].endswith("excluded")


def test_heatmap_and_gene_table_work_by_keyboard(demo_result, open_report):
    page, ids = (
        open_report(demo_result, is_deferred=True),
        demo_result.genes["gene"][TreeLayout(demo_result).rows],
    )
    page.focus("#heatmap-canvas")
    for key in ["ArrowDown", *"+" * 6, *["ArrowDown"] * 25, "ArrowRight"]:
        page.keyboard.press(key)
    assert read_viewport(page) == (7, 26)
    assert ids.iloc[25] in page.text_content("#heatmap-cell")
    page.keyboard.press("Enter")
    assert ids.iloc[25] in page.text_content("#drawer:focus h3")
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.id") == "heatmap-canvas"
    page.locator("#gene-table tbody button").first.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert ids.iloc[2] in page.text_content("#drawer:focus h3")
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == ids.iloc[2]


def test_heatmap_works_by_touch(demo_result, open_report):
    page = open_report(demo_result, 360, is_deferred=True)
    x, y = locate_heatmap_point(page, 0.5, 0.4)
    session = page.context.new_cdp_session(page)

    def drag_fingers(*paths):
        for step, y_values in enumerate(np.transpose([np.linspace(*path, 6) for path in paths])):
            points = [{"x": x, "y": y + value, "id": index} for index, value in enumerate(y_values)]
            event_type = "touchMove" if step else "touchStart"
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
            page.evaluate(WAIT_FOR_FRAMES)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    drag_fingers((-30, -120), (30, 120))
    first, last = read_viewport(page)
    assert last - first + 1 == pytest.approx(len(demo_result.rows) / 4, abs=2)
    drag_fingers((100, 0))
    assert read_viewport(page)[0] > first
    assert page.is_hidden("#drawer")
    page.touchscreen.tap(*locate_heatmap_point(page, 0.5, 0.2))
    page.wait_for_selector("#drawer:visible")
    assert page.text_content("#drawer h3 span") in page.text_content("#tooltip:visible")
