"""Integration tests that open the page in Firefox and the workbooks in LibreOffice."""

import json
import shutil
import subprocess
import threading

import pandas as pd
import pytest

import genecourse as gc

TIMEOUT_SECONDS = 180
FIREFOX_PREFERENCES = """
user_pref("browser.dom.window.dump.enabled", true);
user_pref("network.manage-offline-status", false);
"""
# Uses each section of the page, and prints what it shows to Firefox's stdout.
FIREFOX_DRIVER = """<script>
const report = (content) => dump(`REPORT ${JSON.stringify(content)}\\n`);
addEventListener("error", (event) => report({error: event.message}));
new MutationObserver(() => {
  const find = (selector) => document.querySelector(selector);
  const count = (selector) => document.querySelectorAll(selector).length;
  const clusterCount = count("#cluster-cards .card");
  find("#k-increment").click();
  find("#contrast").dispatchEvent(new Event("input"));
  find("[name=heatmap-view][value=samples]").click();
  find("#rhythm-differences button").click();
  find("#gene-table tbody button").click();
  const canvas = find("#heatmap-canvas");
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  report({
    clusterCounts: [clusterCount, count("#cluster-cards .card")],
    contrastCount: count("#responder-cards [role=button]"),
    geneTableCount: count("#drawer table"),
    hasHeatmap: new Set(new Uint32Array(data.buffer)).size > 100,
    hasVolcano: find("#volcano .dots").getBBox().width > 0,
  });
}).observe(document.body, {attributeFilter: ["data-ready"]});
</script>"""


def find_program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    pytest.skip(f"this test needs {names[0]} on PATH")


def test_firefox_draws_every_section(rhythm_result, tmp_path):
    firefox = find_program("firefox-esr", "firefox")
    path = gc.write_report(rhythm_result, tmp_path / "report.html")
    path.write_text(path.read_text().replace("<body>", f"<body>{FIREFOX_DRIVER}", 1))
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(FIREFOX_PREFERENCES)
    command = [
        firefox,
        "--headless",
        "--offline",
        "--no-remote",
        "--profile",
        profile,
        path.as_uri(),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(TIMEOUT_SECONDS, process.terminate)
        timer.start()
        line = next((line for line in process.stdout if line.startswith("REPORT ")), "null")
        timer.cancel()
        process.terminate()
    assert json.loads(line.removeprefix("REPORT ")) == {
        "clusterCounts": [2, 3],
        "contrastCount": len(rhythm_result.contrast_matrices.definitions),
        "geneTableCount": 4,
        "hasHeatmap": True,
        "hasVolcano": True,
    }


def test_libreoffice_reads_both_workbooks_with_ids_as_text(special_names_result, request, tmp_path):
    soffice, result = find_program("soffice"), special_names_result
    gc.export(result, tmp_path / "exported.xlsx")
    page = request.getfixturevalue("open_report")(result)
    page.click("#downloads summary")
    with page.expect_download() as download_info:
        page.locator("#download-items button", has_text="Excel").click()
    download_info.value.save_as(tmp_path / "downloaded.xlsx")
    # Comma, double quote and UTF-8; the final -1 writes a file per sheet.
    csv_filter = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false,false,false,-1"
    subprocess.run(
        [
            *(soffice, f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"),
            *("--convert-to", csv_filter, "exported.xlsx", "downloaded.xlsx"),
        ],
        cwd=tmp_path,
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    for name in ("exported", "downloaded"):
        (path,) = tmp_path.glob(f"{name}-genes.csv", case_sensitive=False)
        genes = pd.read_csv(path).set_index("gene")
        assert genes["cluster"].to_dict() == dict(
            zip(result.genes["gene"], result.labels, strict=True)
        )
